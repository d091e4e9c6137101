"""Column roles applied: the one reading of a value, whether it comes in a file, a message or a dict.

`cells.spell` gives any value one text. What the value means follows from that text and its column's role:

    id, entity    cells.read_name
    time          times.read_time
    amount        numbers.read_amount
    label         outcomes.read_label
    feature       numbers.read_feature

The functions that take a whole column are shortcuts of these, so no cell's reading depends on its neighbours.
"""

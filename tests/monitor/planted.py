"""Streams with segments, cards and merchants, in which an attack is planted. Their truth is known."""

import numpy as np

from stream_icll.durations import DAY
from stream_icll.hashing import hash_ids
from stream_icll.monitor.segments import Named
from tests.monitor.monitor_streams import Stream, between, days

RATE = 0.005
SIZES = {"country": 20, "channel": 3, "merchant": 300}
# The column, the ranks by traffic among which its victim is drawn, and the added frauds as a share of the usual.
ATTACKS = {
    "one merchant": ("merchant", range(10, 30), 1.5),
    "one country": ("country", range(1, 20), 1.5),
    "one channel": ("channel", range(1, 3), 1.5),
    "one amount band": ("amount", range(1), 1.5),
    "a small country, hidden": ("country", range(12, 20), 0.2),
    "a small merchant, hidden": ("merchant", range(100, 300), 0.1),
    "general, in proportion": (None, range(1), 1.5),
    "general, on all traffic": ("any", range(1), 1.5),
}


def planted(attack, seed, *, start=30, end=38, length=42):
    """Returns the stream, and the column and value to be named. Labels are of frauds alone, one to three days late.

    Usual frauds come two to a card, and are likelier in some values than in others.
    """
    rng = np.random.default_rng(seed)
    time = days(length)
    rows = len(time)
    values = {name: _by_rank(rng, size, rows) for name, size in SIZES.items()}
    risk = np.prod([rng.lognormal(0, 0.6, size)[values[name]] for name, size in SIZES.items()], axis=0)
    card = rng.integers(1, 20_000, rows)
    fraud = np.zeros(rows, bool)

    def steal(chance):
        first = np.flatnonzero(rng.random(rows - 100) < chance[:-100] / 2)
        second = first + rng.integers(1, 100, len(first))
        fraud[first] = fraud[second] = True
        for each in (card, *values.values()):
            each[second] = each[first]
        return np.append(first, second)

    steal(RATE * risk / risk.mean())
    truth = None
    added = np.empty(0, int)
    if attack:
        column, ranks, size = ATTACKS[attack]
        added = steal(size * RATE * between(time, start, end) * (1 if column else risk / risk.mean()))
        if column in SIZES:
            values[column][added] = victim = rng.choice(ranks)
            truth = (column, f"{column}{victim}")

    stream = Stream.of(
        time, None, seed=seed, fraud=fraud, delay=rng.uniform(DAY, 3 * DAY, rows), fraud_only=True
    )
    if attack == "one amount band":
        stream.amount[added] = rng.uniform(1, 3, len(added))
        truth = ("amount", "1 to 3")
    keys = {name: hash_ids(f"{name}{at}" for at in range(size)) for name, size in SIZES.items()}
    stream.names = [
        Named(key, name, f"{name}{at}") for name in SIZES for at, key in enumerate(keys[name].tolist())
    ]
    stream.scored.segments = np.column_stack([keys[name][values[name]] for name in SIZES])
    stream.scored.entities = np.column_stack([card.astype(np.uint64), keys["merchant"][values["merchant"]]])
    stream.attack_start = start * DAY
    return stream, truth


def rising_slowly(seed, rows_a_day):
    """The rate doubles from day 60 to day 150."""
    time = days(160, rows_a_day)
    rate = RATE * np.interp(time / DAY, [60, 150], [1, 2])
    return Stream.of(time, rate, seed=seed, delay=2 * DAY, fraud_only=True)


def _by_rank(rng, size, rows):
    share = 1 / np.arange(1, size + 1)
    return rng.choice(size, rows, p=share / share.sum())

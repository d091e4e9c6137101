"""What only a whole file can settle about a column: its decimal mark, and whether it can be stored as floats.

Neither changes what a cell means, except that the mark decides a number such as 1,234, which reads both ways.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import isnan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import FileBlock
from stream_icll.files.rejects import quoted
from stream_icll.schema.cells import respell, spell, spell_column
from stream_icll.schema.numbers import (
    BOOLEANS,
    LONG_CODE,
    NUMBER_OUTLINE,
    both_readings,
    is_numeric,
    parse_amounts,
    plain_numbers,
    read_feature,
    without_currency,
)

_PROBED_CELLS = 50  # of a block; nearly always enough to find one that can only have a decimal point


@dataclass
class ColumnSurvey:
    """What the cells of one column have shown so far."""

    name: str
    is_amount: bool = False
    is_entity: bool = False
    decimal: str | None = None  # from --decimal, or else from `settle`
    has_words: bool = False
    marks: set[str] = field(default_factory=set)  # those that some cell can only be read with
    doubt: tuple[str, str] | None = None  # a cell that reads both ways, and where it is

    @property
    def is_text(self) -> bool:
        return self.is_entity or self.has_words

    def take(self, block: FileBlock) -> pa.Array:
        """The block's cells: as floats if they are plainly that, else as text until the survey is settled."""
        if self.is_entity:
            return block.text(self.name)
        column = block.column(self.name)
        floats = None if self.has_words else self._as_floats(column)
        if floats is not None:
            return floats
        text = block.text(self.name)
        is_typed = is_numeric(column)
        floats = None if self.has_words or is_typed else self._as_floats(text)
        if floats is not None:
            return floats
        self._survey(block, text, is_typed=is_typed)
        # Typed numbers have no decimal mark to settle, so they stay apart from the text that has.
        return column if is_typed else text

    def settle(self, file_marks: Collection[str]) -> None:
        """Choose the decimal mark: by the column's own cells, or else by those of the other columns."""
        marks = self.marks or set(file_marks)
        if not self.decimal and len(marks) == 1:
            (self.decimal,) = marks
        if self.decimal or not self.doubt:
            return
        cell, where = self.doubt
        # A measurement of 1.234 is ordinary; money with three decimals is not.
        if not (self.is_amount or "," in marks or "," in cell):
            self.decimal = "."
        elif not self.is_text:
            raise UserError(
                f"{where}: {quoted(cell)} in {quoted(self.name)} could have a decimal or a thousands mark; "
                "pass --decimal . or --decimal ,"
            )

    def finish(self, column: pa.Array) -> pa.Array:
        """Cells from `take`, in the column's settled type, and no longer in need of its decimal mark."""
        if not self.is_text:
            if pa.types.is_float64(column.type):
                return column
            numbers = parse_amounts(column, self.decimal)
            return pa.array(numbers, mask=np.isnan(numbers))
        if is_numeric(column):
            return spell_column(column)
        return respell(column, self._without_doubt) if self.doubt else column

    def _without_doubt(self, cell: str) -> str:
        reading = read_feature(cell, self.decimal)
        return cell if reading == read_feature(cell) else spell(reading)

    def _as_floats(self, column: pa.Array) -> pa.Array | None:
        """A shortcut for a block in which every cell reads as the number that Arrow takes it for."""
        numbers = plain_numbers(column)
        if numbers is None:
            return None
        if not self.is_amount and (np.abs(numbers) >= LONG_CODE).any():
            return None
        if pa.types.is_string(column.type):
            if not self.is_amount and _has_leading_zero(column):
                return None
            if not self._has_plain_marks(column):
                return None
        return pa.array(numbers, mask=~np.isfinite(numbers))

    def _has_plain_marks(self, column: pa.Array) -> bool:
        """Whether every point in these plain numbers is sure to be a decimal point."""
        if "." not in self.marks or self.decimal == ",":
            if not pc.match_substring(column, ".").true_count:
                return True
            for cell in column.drop_null()[:_PROBED_CELLS].to_pylist():
                self._note_marks(cell)
        return self.marks == {"."} and self.decimal != ","

    def _survey(self, block: FileBlock, text: pa.Array, *, is_typed: bool) -> None:
        cells = text.drop_null().unique()
        if not self.is_amount and not self.has_words:
            self.has_words = any(map(_is_word, cells.to_pylist()))
        if is_typed:
            return
        if self.has_words:
            cells = cells.filter(pc.match_substring_regex(cells, r"[.,]"))
            cells = cells.filter(pc.match_substring_regex(cells, f"^{NUMBER_OUTLINE}$"))
        for cell in cells.to_pylist():
            if self.has_words and _is_word(cell):
                continue
            reads_both_ways = self._note_marks(cell)
            if reads_both_ways and not self.doubt:
                self.doubt = (cell, block.where(pc.index(text, cell).as_py()))

    def _note_marks(self, cell: str) -> bool:
        """Learn from one cell, and say whether it reads both ways."""
        point, comma = both_readings(without_currency(cell) if self.is_amount else cell)
        if isnan(point) != isnan(comma):
            self.marks.add("," if isnan(point) else ".")
        return not isnan(point) and not isnan(comma) and point != comma


def settle_all(surveys: Collection[ColumnSurvey]) -> None:
    # A column of text, with its version numbers and lists, is poor evidence for the others.
    file_marks = {mark for survey in surveys if not survey.is_text for mark in survey.marks}
    for survey in surveys:
        survey.settle(file_marks)


def _is_word(cell: str) -> bool:
    """Whether a float could not stand for it. Booleans are kept as words for the reasons that quote them."""
    return isinstance(read_feature(cell, "."), str) or cell.lower() in BOOLEANS


def _has_leading_zero(numbers: pa.Array) -> bool:
    """Whether any of these plain numbers starts like 007 or -007. A regex would double the time to read them."""
    if numbers.null_count == len(numbers):
        return False
    _, offset_buffer, text_buffer = numbers.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[numbers.offset :][: len(numbers) + 1]
    characters = np.frombuffer(text_buffer, np.uint8)
    starts = offsets[:-1]
    # + and - come before the point and the digits.
    is_signed = characters.take(starts, mode="clip") < ord(".")
    first_digit = starts + is_signed
    zero_first = (characters.take(first_digit, mode="clip") == ord("0")) & (first_digit + 1 < offsets[1:])
    return bool((characters[first_digit[zero_first] + 1] != ord(".")).any())

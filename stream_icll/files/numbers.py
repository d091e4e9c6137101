"""Which columns hold numbers, and with which decimal mark. Only the last row can settle that.

The mark is all that a file adds to the reading of a cell. It is applied here, so that `replay` sends numbers which
the service reads alike without knowing it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import isnan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import Block
from stream_icll.files.rejects import quoted
from stream_icll.schema.cells import respell, spell, spell_column
from stream_icll.schema.numbers import (
    LONG_CODE,
    NUMBER_OUTLINE,
    both_readings,
    is_numeric,
    parse_amounts,
    plain_numbers,
    read_feature,
    without_currency,
)

_PROBE = 50  # cells of a plain column, among which one nearly always shows that its points are decimal


@dataclass
class ColumnSurvey:
    """What the cells of one column have shown so far."""

    name: str
    decimal: str | None  # as the user gave it, until the survey is settled
    is_amount: bool = False
    is_entity: bool = False
    has_text: bool = False
    marks: set[str] = field(default_factory=set)  # those that some cell can only be read with
    doubt: tuple[str, str] | None = None  # a cell that reads both ways, and where it is

    def take(self, block: Block) -> pa.Array:
        """The block's cells: as floats if they are plainly that, else as text until the survey is settled."""
        if self.is_entity:
            return block.text(self.name)
        for view in (block.column, block.text):
            numbers = self._plain_numbers(view(self.name))
            if numbers is not None:
                return pa.array(numbers, mask=~np.isfinite(numbers))
        text = block.text(self.name)
        cells = text.drop_null().unique()
        if self.has_text:
            cells = _numbers_with_marks(cells)
        for cell in cells.to_pylist():
            if self._note(cell) and not self.doubt:
                self.doubt = (cell, block.where(pc.index(text, cell).as_py()))
        return text

    def settle(self, file_marks: Collection[str]) -> None:
        marks = self.marks or set(file_marks)
        if not self.decimal and len(marks) == 1:
            (self.decimal,) = marks
        if self.has_text or self.decimal or not self.doubt:
            return
        cell, where = self.doubt
        # A measurement of 1.234 is ordinary; money with three decimals is not.
        if self.is_amount or "," in marks or "," in cell:
            raise UserError(
                f"{where}: {quoted(cell)} in {quoted(self.name)} could have a decimal or a thousands mark; "
                "pass --decimal . or --decimal ,"
            )
        self.decimal = "."

    def finish(self, column: pa.Array) -> pa.Array:
        """What `take` gave, in the column's settled type."""
        is_text = self.is_entity or self.has_text
        if is_numeric(column):
            return spell_column(column) if is_text else column
        if is_text:
            return respell(column, self._without_doubt) if self.doubt else column
        numbers = parse_amounts(column, self.decimal)
        return pa.array(numbers, mask=np.isnan(numbers))

    def _without_doubt(self, cell: str) -> str:
        reading = read_feature(cell, self.decimal)
        return cell if reading == read_feature(cell) else spell(reading)

    def _plain_numbers(self, column: pa.Array) -> np.ndarray | None:
        """The column as floats, unless that would lose a code's digits or take a thousands mark for decimal."""
        numbers = plain_numbers(column)
        if numbers is None or pa.types.is_floating(column.type):
            return numbers
        if not self.is_amount and _has_codes(column, numbers):
            return None
        return numbers if is_numeric(column) or self._points_are_decimal(column) else None

    def _points_are_decimal(self, text: pa.Array) -> bool:
        if "." not in self.marks:
            if not pc.match_substring(text, ".").true_count:
                return True
            for cell in text.drop_null()[:_PROBE].to_pylist():
                self._note(cell)
        return self.marks == {"."} and self.decimal != ","

    def _note(self, cell: str) -> bool:
        """Learn from one cell, and say whether it reads both ways."""
        if self.is_amount:
            cell = without_currency(cell)
        elif not _is_number(cell):
            self.has_text = True
            return False
        point, comma = both_readings(cell)
        if isnan(point) != isnan(comma):
            self.marks.add("," if isnan(point) else ".")
        return abs(point - comma) > 0


def settle_all(surveys: Collection[ColumnSurvey]) -> None:
    file_marks = {mark for survey in surveys if not survey.has_text for mark in survey.marks}
    for survey in surveys:
        survey.settle(file_marks)


def _is_number(cell: str) -> bool:
    """Or missing, such as inf. A boolean stays text, so that it is shown as it was written."""
    reading = read_feature(cell, ".")
    return not isinstance(reading, str) and (isnan(reading) or not cell.isalpha())


def _numbers_with_marks(cells: pa.Array) -> pa.Array:
    marked = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
    return marked.filter(pc.match_substring_regex(marked, f"^(?:{NUMBER_OUTLINE})$"))


def _has_codes(column: pa.Array, numbers: np.ndarray) -> bool:
    """Whether any cell of a plain column is very long, or has leading zeros."""
    if (np.abs(numbers) >= LONG_CODE).any():
        return True
    if is_numeric(column):
        return False
    whole = numbers == np.floor(numbers)
    if not whole.any():
        return False
    # Signs and the zero sort before "1". This leaves few cells for the pattern, which is slow.
    suspects = column.filter(pc.and_(pc.less(column, "1"), whole)).unique()
    return bool(pc.match_substring_regex(suspects, r"^[-+]?0\d").true_count)

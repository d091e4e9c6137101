"""Which columns hold numbers, and with which decimal mark. Only the last row can settle that."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from math import isnan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import Block
from stream_icll.files.rejects import quoted
from stream_icll.schema.values import (
    as_numbers,
    as_text,
    is_numeric,
    parse_amounts,
    read_number,
    without_currency,
)

_CODE = re.compile(r"0\d+|-?\d{16,}")  # as a number it would lose its zeros or its last digits
_PROBE = 50


@dataclass
class Survey:
    """What the cells of one column have shown so far."""

    name: str
    is_amount: bool = False
    is_text: bool = False
    marks: set[str] = field(default_factory=set)  # those that some cell can only be read with
    doubt: tuple[str, str] | None = None  # a cell that reads both ways, and where it is
    decimal: str | None = None

    def take(self, block: Block) -> pa.Array:
        """The block's cells: as floats if they are plainly that, else as text until the survey is settled."""
        if self.is_text:
            return block.text(self.name)
        column = block.column(self.name)
        if (numbers := as_numbers(column)) is not None and self._is_plain(column, numbers):
            return pa.array(numbers, mask=~np.isfinite(numbers))
        text = block.text(self.name)
        if (numbers := as_numbers(text)) is not None and self._is_plain(text, numbers):
            return pa.array(numbers, mask=~np.isfinite(numbers))
        for cell in text.drop_null().unique().to_pylist():
            if self._note(cell) and not self.doubt:
                self.doubt = cell, block.where(pc.index(text, cell).as_py())
            if self.is_text:
                break
        return text

    def settle(self, flag: str | None, file_marks: Collection[str]) -> None:
        marks = self.marks or set(file_marks)
        self.decimal = flag or (next(iter(marks)) if len(marks) == 1 else None)
        if self.is_text or self.decimal or not self.doubt:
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
        if self.is_text:
            return as_text(column)
        if is_numeric(column):
            return column
        numbers = parse_amounts(column, self.decimal)
        return pa.array(numbers, mask=np.isnan(numbers))

    def _is_plain(self, column: pa.Array, numbers: np.ndarray) -> bool:
        if pa.types.is_floating(column.type):
            return True
        if not self.is_amount and (np.abs(numbers) >= 1e15).any():
            return False
        if not pa.types.is_string(column.type):
            return True
        if not self.is_amount and (numbers[_starts_with_zero(column)] >= 1).any():
            return False
        if "." not in self.marks:
            if not pc.match_substring(column, ".").true_count:
                return True
            for cell in column.drop_null()[:_PROBE].to_pylist():
                self._note(cell)
        return "." in self.marks and "," not in self.marks

    def _note(self, cell: str) -> bool:
        """Learn from one cell, and say whether it reads both ways."""
        bare = without_currency(cell) if self.is_amount else cell
        point, comma = read_number(bare, "."), read_number(bare, ",")
        if (isnan(point) and isnan(comma)) or _CODE.fullmatch(cell):
            self.is_text = not self.is_amount and cell.lower().lstrip("+-") not in ("inf", "infinity")
        elif isnan(point) or isnan(comma):
            self.marks.add("," if isnan(point) else ".")
        else:
            return point != comma
        return False


def settle_all(surveys: Collection[Survey], flag: str | None) -> None:
    file_marks = {mark for survey in surveys if not survey.is_text for mark in survey.marks}
    for survey in surveys:
        survey.settle(flag, file_marks)


def _starts_with_zero(text: pa.Array) -> np.ndarray:
    return pc.starts_with(text, "0").fill_null(False).to_numpy(zero_copy_only=False)

"""What every format is read into: blocks of named columns that remember their lines."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.files.rejects import Reject, quoted
from stream_icll.schema.cells import MISSING, spell_column
from stream_icll.schema.numbers import is_numeric, plain_numbers

MAX_FILE_COLUMNS = 2_000  # twice what the detector uses, which leaves room for ignored ones
BLOCK_CELLS = 300_000  # about as many as in a piece of CSV, so that memory does not depend on the format
HEAD_ROWS = 100  # the header is looked for among these
DESCRIBED = 1.5  # descriptions are at least this many times as long as names
_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")


@dataclass
class FileBlock:
    """Consecutive rows of one file, with the line of each, and the lines among them that were set aside."""

    file: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    rejects: list[Reject] = field(default_factory=list)
    # Of change events: when each updated its row, in seconds; NaN for a new row, and infinite if it does not say.
    updated_at: np.ndarray | None = None
    _text: dict[str, pa.Array] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, name: str) -> pa.Array:
        return self.columns[name] if name in self.columns else pa.nulls(len(self), pa.string())

    def text(self, name: str) -> pa.Array:
        """Each cell's spelling, or null if it is missing."""
        if name not in self._text:
            self._text[name] = spell_column(self.column(name))
        return self._text[name]

    def replace(self, name: str, text: pa.Array) -> None:
        self.columns[name] = text
        self._text[name] = text

    def value(self, name: str) -> pa.Array:
        """Spelled text, unless the format has typed the column itself."""
        return self.text(name) if pa.types.is_string(self.column(name).type) else self.column(name)

    def filled(self, name: str) -> np.ndarray:
        column = self.column(name)
        numbers = plain_numbers(column) if is_numeric(column) else None
        if numbers is not None:
            return ~np.isnan(numbers)
        return self.text(name).is_valid().to_numpy(zero_copy_only=False)

    def where(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"

    def reject(self, reasons: dict[int, str]) -> np.ndarray:
        """Record why these rows are unusable, and return a mask of the others."""
        self.rejects += [Reject(self.file, int(self.lines[row]), reason) for row, reason in reasons.items()]
        usable = np.ones(len(self), bool)
        usable[list(reasons)] = False
        return usable

    def keep(self, rows: np.ndarray) -> "FileBlock":
        if rows.all():
            return self
        columns = {name: column.filter(rows) for name, column in self.columns.items()}
        updated_at = None if self.updated_at is None else self.updated_at[rows]
        return FileBlock(self.file, columns, self.lines[rows], self.rejects, updated_at)

    def head(self, rows: int) -> "FileBlock":
        columns = {name: column[:rows] for name, column in self.columns.items()}
        updated_at = None if self.updated_at is None else self.updated_at[:rows]
        return FileBlock(self.file, columns, self.lines[:rows], updated_at=updated_at)

    def without_empty_rows(self) -> "FileBlock":
        filled = np.zeros(len(self), bool)
        for name in self.columns:
            if filled.all():
                break
            filled |= self.filled(name)
        return self.keep(filled)


def find_header(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The row of names, and the last row before the data.

    Titles are narrower than the table, and the header is wordier than the rows under it. It may have a row of
    descriptions above or below it.
    """
    filled = [[cell.strip(" '") for cell in row if cell.strip()] for row in rows]
    words = [sum(cell[:1].isalpha() and cell not in MISSING for cell in row) for row in filled]
    first_full = max(range(len(rows)), key=lambda row: len(filled[row]))
    at = max(range(first_full + 1), key=lambda row: (words[row], row == first_full))
    below = at + 1
    if below + 1 < len(rows):
        has_two = words[below] == len(set(filled[below])) == len(filled[at]) > max(words[below + 1 :]) + 1
        lengths = {row: len("".join(filled[row])) for row in (at, below)}
        if has_two and max(lengths.values()) > DESCRIBED * min(lengths.values()):
            return min(lengths, key=lengths.__getitem__), below
    return at, at


def column_names(file: str, header: Sequence[str]) -> dict[str, int]:
    """The position of each named column. An unnamed one is an index or a margin."""
    check_width(file, len(header))
    names = [unicodedata.normalize("NFC", " ".join(cell.split())).strip("'\ufeff") for cell in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise UserError(
                f"{file} has {count} columns named {quoted(name)}; give it a header of unique names"
            )
    return {name: position for position, name in enumerate(names) if name and not _INDEX.fullmatch(name)}


def check_width(file: str, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise UserError(f"{file} has over {MAX_FILE_COLUMNS:,} columns; export fewer")

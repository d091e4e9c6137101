"""CSV and its relatives, with every cell as text."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stream_icll.files.blocks import HEAD_ROWS, FileBlock, column_names, find_header
from stream_icll.files.rejects import Reject
from stream_icll.files.text import read_line, read_piece
from stream_icll.schema.cells import MISSING

if TYPE_CHECKING:
    from _csv import Reader


class DelimitedFile:
    """Works out a file's delimiter, quote and header from its first piece, and then yields its blocks."""

    def __init__(self, file: str, piece: str, stream: TextIO) -> None:
        self.file = file
        self.stream = stream
        head = list(islice(io.StringIO(piece), HEAD_ROWS))
        dialects = [(delimiter, quote) for quote in "\"'" for delimiter in "\t;|,"]
        self.delimiter, self.quote = max(dialects, key=lambda dialect: _regularity(head, *dialect))
        reader = _reader(head, self.delimiter, self.quote)
        rows = []
        last_lines = []
        for row in reader:
            rows.append(row)
            last_lines.append(reader.line_num)
        at, last = find_header(rows)
        self.names = column_names(file, rows[at])
        self.width = _width(rows[at], [row for row in rows[last + 1 :] if row])
        self.line = last_lines[last]  # the last one read
        self.piece = piece[sum(map(len, head[: self.line])) :]
        self.unread = ""  # lines past the piece that were fetched in search of a closing quote

    def __iter__(self) -> Iterator[FileBlock]:
        if not self.piece:
            yield self._irregular_block()  # which has the names, and no rows
        while self.piece:
            block = self._regular_block()
            yield self._irregular_block() if block is None else block
            self.piece = self.unread + read_piece(self.file, self.stream, self.width)
            self.unread = ""

    def _regular_block(self) -> FileBlock | None:
        """Arrow is quick but does not count lines, so it gets the pieces in which each line is one row."""
        data = self.piece.encode()
        codes = np.frombuffer(data, np.uint8)
        if self.quote in self.piece and (
            np.count_nonzero(codes == ord(self.quote)) % 2 or f"{self.delimiter} {self.quote}" in self.piece
        ):
            return None
        positions = [str(position) for position in range(self.width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=positions, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=self.quote, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(positions, pa.string()),
                    null_values=list(MISSING),
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != np.count_nonzero(codes == ord("\n")):
            return None
        lines = self.line + 1 + np.arange(len(table))
        self.line += len(table)
        return FileBlock(self.file, {name: table[at].chunk(0) for name, at in self.names.items()}, lines)

    def _irregular_block(self) -> FileBlock:
        texts = list(io.StringIO(self.piece))
        count = len(texts)  # before `_record` adds any
        rows = []
        lines = []
        rejects = []
        at = 0
        while at < count:
            row, used = self._record(texts, at)
            line = self.line + at + 1
            at += used
            if row is None:
                rejects.append(Reject(self.file, line, "a quote is never closed; is it cut off?"))
            elif len(row) == self.width:
                rows.append(row)
                lines.append(line)
            elif any(cell.strip() for cell in row):
                cause = "cut off" if len(row) < self.width else f"shifted by an unquoted {self.delimiter!r}"
                reason = f"{len(row)} fields instead of {self.width}; is it {cause}?"
                rejects.append(Reject(self.file, line, reason))
        self.line += at
        self.unread = "".join(texts[at:])
        columns = {name: pa.array([row[at] for row in rows], pa.string()) for name, at in self.names.items()}
        return FileBlock(self.file, columns, np.array(lines, np.int64), rejects)

    def _record(self, texts: list[str], at: int) -> tuple[list[str] | None, int]:
        """The row that starts at a line, and its number of lines. A stray quote spoils only its own line."""
        reader = _reader(self._lines_from(texts, at), self.delimiter, self.quote, strict=True)
        with suppress(csv.Error):
            row = next(reader)
            inner = texts[at + 1 : at + reader.line_num - 1]
            if not any(text.count(self.delimiter) == self.width - 1 > 1 for text in inner):
                return row, reader.line_num
        row = next(_reader([texts[at]], self.delimiter, self.quote))
        return (None if row[-1].endswith("\n") else row), 1

    def _lines_from(self, texts: list[str], at: int) -> Iterator[str]:
        """A quoted cell may run on past the end of the piece."""
        yield from map(texts.__getitem__, range(at, len(texts)))
        while text := read_line(self.file, self.stream):
            texts.append(text)
            yield text


def _reader(lines: Iterable[str], delimiter: str, quote: str, *, strict: bool = False) -> "Reader":
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)


def _regularity(head: list[str], delimiter: str, quote: str) -> tuple[int, int]:
    """How many rows have the usual number of fields, and that number."""
    widths = Counter(len(row) for row in _reader(head, delimiter, quote) if row)
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return (count, width) if width > 1 else (0, int(delimiter == ","))


def _width(header: list[str], rows: list[list[str]]) -> int:
    """The header's width, unless only it or only the rows end in delimiters."""
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    overhang = header[usual:] + [cell for row in rows if len(row) == usual for cell in row[len(header) :]]
    return len(header) if any(overhang) else usual

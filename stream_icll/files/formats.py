"""Each supported format, known by its first bytes, as a run of blocks."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import TextIO

import numpy as np
import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.files.blocks import BLOCK_CELLS, FileBlock, check_width, column_names
from stream_icll.files.delimited import DelimitedFile
from stream_icll.files.rejects import Notify, Reject, quoted
from stream_icll.files.text import not_text, open_text, read_piece
from stream_icll.files.workbook import read_workbook
from stream_icll.schema.cells import flatten, follow_aliases, to_column
from stream_icll.schema.envelopes import Change, Row, may_be_wrapped, unwrap

MAX_EXPANSION = 200  # transactions compress about tenfold
SMALL_ARCHIVE = 10 << 20  # unpacked; harmless however well it compresses
MAX_WORKBOOK = 500 << 20  # unpacked; a sheet cannot be streamed
_DATA_SUFFIXES = {".csv", ".tsv", ".psv", ".gz", ".parquet", ".jsonl", ".ndjson", ".xlsx"}


@dataclass(frozen=True)
class Frame:
    """A table in memory, which is read as a Parquet file would be."""

    name: str
    table: pa.Table

    def __str__(self) -> str:
        return self.name


Source = Path | Frame


@dataclass(frozen=True)
class Reading:
    """Some sources, and what has to be said to read them. They can be read any number of times."""

    sources: Sequence[Source]
    encoding: str = "utf-8"
    sheets: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    def blocks(self, notify: Notify = lambda _: None) -> Iterator[FileBlock]:
        for source in self.sources:
            for block in (
                _frame(source) if isinstance(source, Frame) else _read(str(source), source, self, notify)
            ):
                follow_aliases(block.columns, self.aliases)
                yield block if isinstance(source, Frame) else block.without_empty_rows()


def _read(
    file: str, path: Path, reading: Reading, notify: Notify, *, packed: bool = False
) -> Iterator[FileBlock]:
    encoding = reading.encoding
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"{file} is a directory or a pipe; name the files to read")
        with path.open("rb") as stream:
            magic = stream.read(4)
        if magic == b"PAR1":
            yield from _parquet(file, path)
        elif magic == b"\xd0\xcf\x11\xe0":
            raise UserError(f"{file} is an old or password-protected workbook; save it as xlsx or CSV")
        elif magic in (b"PK\x03\x04", b"PK\x05\x06"):
            yield from _zip(file, path, reading, notify, packed=packed)
        else:
            with open_text(file, path, encoding, gzipped=magic[:2] == b"\x1f\x8b") as text:
                yield from _text(file, text, encoding, notify)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"{str(error).strip()}; is it complete and undamaged?"
        raise UserError(f"Cannot read {file}: {cause}") from None


def _text(file: str, stream: TextIO, encoding: str, notify: Notify) -> Iterator[FileBlock]:
    piece = read_piece(file, stream)
    start = piece[:1000].lstrip()
    if not piece.strip():
        raise UserError(f"{file} is empty")
    if start.count("\0") > len(start) / 10:
        raise not_text(file, encoding)
    if start[:1] == "[" and start[1:].lstrip()[:1] == "{":
        raise UserError(f"{file} is one JSON array; write one object per line, as jq -c '.[]' does")
    is_json = start[:1] == "{" or re.match(r'.*\n\{"', start)
    yield from _json_lines(file, piece, stream, notify) if is_json else DelimitedFile(file, piece, stream)


def _json_lines(file: str, piece: str, stream: TextIO, notify: Notify) -> Iterator[FileBlock]:
    line = 0
    deletes = 0
    while piece:
        records = []
        lines = []
        updated_at = []
        rejects = []
        for text in io.StringIO(piece):
            line += 1
            if not text.strip():
                continue
            try:
                row = _json_row(text)
                if row.change is Change.DELETE:
                    deletes += 1
                    continue
                records.append(flatten(row.fields))
                lines.append(line)
                updated_at.append(_updated_at(row))
            except (ValueError, TypeError, AttributeError, RecursionError):
                rejects.append(Reject(file, line, "not one whole JSON object; write one per line"))
        keys = list({key: None for record in records for key in record})
        columns = {
            name: to_column([record.get(keys[at]) for record in records])
            for name, at in column_names(file, keys).items()
        }
        yield FileBlock(file, columns, np.array(lines, np.int64), rejects, np.array(updated_at))
        piece = read_piece(file, stream)
    if deletes:
        notify(f"Passed over {deletes:,} delete events and tombstones in {file}")


def _json_row(text: str) -> Row:
    fields = json.loads(text)
    if fields is None:
        return Row({}, Change.DELETE)
    return unwrap(fields) if may_be_wrapped(fields) else Row(fields)


def _updated_at(row: Row) -> float:
    if row.change is Change.NEW:
        return np.nan
    return row.changed_at / 1000 if type(row.changed_at) is int else np.inf


def _parquet(file: str, path: Path) -> Iterator[FileBlock]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as source:
        width = source.metadata.num_columns
        check_width(file, width)
        yield from _batches(file, source.iter_batches(BLOCK_CELLS // max(width, 1), use_threads=False))


def _frame(frame: Frame) -> Iterator[FileBlock]:
    return _batches(frame.name, frame.table.to_batches(BLOCK_CELLS // max(frame.table.num_columns, 1)))


def _batches(file: str, batches: Iterable[pa.RecordBatch]) -> Iterator[FileBlock]:
    row = 1
    for batch in batches:
        table = pa.table(batch)
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        names = column_names(file, table.column_names)
        columns = {name: _decoded(table[at].combine_chunks()) for name, at in names.items()}
        yield FileBlock(file, columns, row + np.arange(len(table)))
        row += len(table)


def _decoded(column: pa.Array) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def _zip(file: str, path: Path, reading: Reading, notify: Notify, *, packed: bool) -> Iterator[FileBlock]:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > max(MAX_EXPANSION * path.stat().st_size, SMALL_ARCHIVE):
            raise UserError(f"{file} unpacks to over {MAX_EXPANSION} times its size; unpack it yourself")
        if "xl/workbook.xml" in archive.namelist():
            if size > MAX_WORKBOOK:
                raise UserError(f"{file} unpacks to over {MAX_WORKBOOK >> 20} MB; save it as CSV")
            yield from read_workbook(file, path, reading.sheets, notify)
            return
        if packed:
            raise UserError(f"{file} is an archive in an archive; unpack it")
        for name in _members(file, archive, notify):
            with TemporaryDirectory(prefix="stream-icll-") as folder:
                unpacked = Path(folder, "member")
                try:
                    with archive.open(name) as source, unpacked.open("wb") as target:
                        copyfileobj(source, target)
                except RuntimeError:
                    raise UserError(f"{file} is encrypted or unusually compressed; unpack it") from None
                yield from _read(f"{file}/{name}", unpacked, reading, notify, packed=True)


def _members(file: str, archive: zipfile.ZipFile, notify: Notify) -> list[str]:
    # Folders and hidden files, such as the ._ twins that macOS adds, are no data.
    names = sorted(name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name))
    data = [name for name in names if PurePosixPath(name).suffix.lower() in _DATA_SUFFIXES] or names
    for name in names:
        if name not in data:
            notify(f"Skipped {quoted(name)} in {file}")
    return data

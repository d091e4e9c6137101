"""Each supported format, known by its first bytes, as a run of blocks."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import TextIO

import numpy as np
import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.files.blocks import HEAD_ROWS, FileBlock, check_width, column_names, find_header
from stream_icll.files.delimited import DelimitedFile
from stream_icll.files.rejects import Notify, Reject, quoted
from stream_icll.files.text import not_text, open_text, read_piece
from stream_icll.schema.cells import flatten, follow_aliases, to_column

BLOCK_CELLS = 300_000  # about as many as in a piece of CSV, so that memory does not depend on the format
MAX_EXPANSION = 200  # transactions compress about tenfold
SMALL_ARCHIVE = 10 << 20  # unpacked; harmless however well it compresses
MAX_WORKBOOK = 500 << 20  # unpacked; a sheet cannot be streamed
_DATA_SUFFIXES = {".csv", ".tsv", ".psv", ".gz", ".parquet", ".jsonl", ".ndjson", ".xlsx"}


def read_blocks(
    paths: Sequence[Path], encoding: str, aliases: Mapping[str, str], notify: Notify
) -> Iterator[FileBlock]:
    for path in paths:
        for block in _read(str(path), path, encoding, notify):
            follow_aliases(block.columns, aliases)
            yield block.without_empty_rows()


def _read(
    file: str, path: Path, encoding: str, notify: Notify, *, packed: bool = False
) -> Iterator[FileBlock]:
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
            yield from _zip(file, path, encoding, notify, packed=packed)
        else:
            with open_text(file, path, encoding, gzipped=magic[:2] == b"\x1f\x8b") as text:
                yield from _text(file, text, encoding)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"{str(error).strip()}; is it complete and undamaged?"
        raise UserError(f"Cannot read {file}: {cause}") from None


def _text(file: str, stream: TextIO, encoding: str) -> Iterator[FileBlock]:
    piece = read_piece(file, stream)
    start = piece[:1000].lstrip()
    if not piece.strip():
        raise UserError(f"{file} is empty")
    if start.count("\0") > len(start) / 10:
        raise not_text(file, encoding)
    if start[:1] == "[" and start[1:].lstrip()[:1] == "{":
        raise UserError(f"{file} is one JSON array; write one object per line, as jq -c '.[]' does")
    is_json = start[:1] == "{" or re.match(r'.*\n\{"', start)
    yield from _json_lines(file, piece, stream) if is_json else DelimitedFile(file, piece, stream)


def _json_lines(file: str, piece: str, stream: TextIO) -> Iterator[FileBlock]:
    line = 0
    while piece:
        records = []
        lines = []
        rejects = []
        for text in io.StringIO(piece):
            line += 1
            try:
                if text.strip():
                    records.append(flatten(json.loads(text)))
                    lines.append(line)
            except (ValueError, AttributeError, RecursionError):
                rejects.append(Reject(file, line, "not one whole JSON object; write one per line"))
        keys = list({key: None for record in records for key in record})
        columns = {
            name: to_column([record.get(keys[at]) for record in records])
            for name, at in column_names(file, keys).items()
        }
        yield FileBlock(file, columns, np.array(lines, np.int64), rejects)
        piece = read_piece(file, stream)


def _parquet(file: str, path: Path) -> Iterator[FileBlock]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as source:
        width = source.metadata.num_columns
        check_width(file, width)
        row = 1
        for batch in source.iter_batches(BLOCK_CELLS // max(width, 1), use_threads=False):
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


def _zip(file: str, path: Path, encoding: str, notify: Notify, *, packed: bool) -> Iterator[FileBlock]:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > max(MAX_EXPANSION * path.stat().st_size, SMALL_ARCHIVE):
            raise UserError(f"{file} unpacks to over {MAX_EXPANSION} times its size; unpack it yourself")
        if "xl/workbook.xml" in archive.namelist():
            if size > MAX_WORKBOOK:
                raise UserError(f"{file} unpacks to over {MAX_WORKBOOK >> 20} MB; save it as CSV")
            yield from _workbook(file, path, notify)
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
                yield from _read(f"{file}/{name}", unpacked, encoding, notify, packed=True)


def _members(file: str, archive: zipfile.ZipFile, notify: Notify) -> list[str]:
    # Folders and hidden files, such as the ._ twins that macOS adds, are no data.
    names = sorted(name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name))
    data = [name for name in names if PurePosixPath(name).suffix.lower() in _DATA_SUFFIXES] or names
    for name in names:
        if name not in data:
            notify(f"Skipped {quoted(name)} in {file}")
    return data


def _workbook(file: str, path: Path, notify: Notify) -> Iterator[FileBlock]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            read = partial(workbook.get_sheet_by_name, load_merged_cells=False)
            sheets = [sheet for sheet in map(read, workbook.sheet_names) if sheet.height]
    except CalamineError as error:
        raise UserError(f"Cannot read {file}: {error}; save it again, or as CSV") from None
    if not sheets:
        raise UserError(f"{file} is empty")
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if len(sheets) > 1:
        notify(f"Reading only {quoted(sheet.name)}, the largest of {len(sheets)} sheets in {file}")
    head = [[str(cell) for cell in row] for row in islice(sheet.iter_rows(), HEAD_ROWS)]
    line = find_header(head) + 1
    names = column_names(file, head[line - 1])
    rest = islice(sheet.iter_rows(), line, None)
    while rows := list(islice(rest, BLOCK_CELLS // sheet.width)):
        columns = {
            name: to_column([None if row[at] == "" else row[at] for row in rows])
            for name, at in names.items()
        }
        yield FileBlock(file, columns, line + 1 + np.arange(len(rows)))
        line += len(rows)

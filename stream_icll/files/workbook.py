"""The sheets of an xlsx workbook."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stream_icll.errors import UserError
from stream_icll.files.blocks import BLOCK_CELLS, HEAD_ROWS, FileBlock, column_names, find_header
from stream_icll.files.rejects import Notify, listed, quoted
from stream_icll.schema.cells import to_column

# A sheet with at most this share of the largest one's rows, and with other columns, holds notes or a summary.
NOTES_SHARE = 0.25


def read_workbook(file: str, path: Path, wanted: Sequence[str], notify: Notify) -> Iterator[FileBlock]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            for name in wanted:
                if name not in workbook.sheet_names:
                    raise UserError(
                        f"--sheet: {file} has no {quoted(name)}; it has {listed(workbook.sheet_names)}"
                    )
            read = partial(workbook.get_sheet_by_name, load_merged_cells=False)
            sheets = [
                sheet for sheet in map(read, dict.fromkeys(wanted or workbook.sheet_names)) if sheet.height
            ]
    except CalamineError as error:
        raise UserError(f"Cannot read {file}: {error}; save it again, or as CSV") from None
    if not sheets:
        raise UserError(f"{file} is empty")
    if not wanted and len(sheets) > 1:
        sheets = [_only_table(file, sheets, notify)]
    for sheet in sheets:
        yield from _blocks(f"{file}/{sheet.name}" if len(sheets) > 1 else file, sheet)


def _only_table(file: str, sheets: list[Any], notify: Notify) -> Any:
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    names, _ = _header(largest)
    tables = [
        each for each in sheets if each.height > NOTES_SHARE * largest.height or _header(each)[0] == names
    ]
    if len(tables) > 1:
        raise UserError(
            f"{file} has the sheets {listed(each.name for each in tables)};"
            " choose with --sheet NAME, or give it for each to read several as one"
        )
    notify(f"Reading only {quoted(largest.name)}, the largest of {len(sheets)} sheets in {file}")
    return largest


def _header(sheet: Any) -> tuple[list[str], int]:
    """The names, and the number of lines before the data."""
    head = [[str(cell) for cell in row] for row in islice(sheet.iter_rows(), HEAD_ROWS)]
    at, last = find_header(head)
    return head[at], last + 1


def _blocks(file: str, sheet: Any) -> Iterator[FileBlock]:
    header, line = _header(sheet)
    names = column_names(file, header)
    rest = islice(sheet.iter_rows(), line, None)
    while rows := list(islice(rest, BLOCK_CELLS // sheet.width)):
        columns = {
            name: to_column([None if row[at] == "" else row[at] for row in rows])
            for name, at in names.items()
        }
        yield FileBlock(file, columns, line + 1 + np.arange(len(rows)))
        line += len(rows)

"""The CSV file of scores."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_icll.errors import UserError

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_NEGATIVE_NUMBER = r"^-\d+(\.\d+)?$"


class ScoresFile:
    """Appears under its name only once it is complete, so a failed run leaves an earlier file as it was."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Renaming would replace a device or a pipe, such as /dev/stdout, with a plain file.
        self._direct = path.exists() and not path.is_file()
        self._target = path if self._direct else path.resolve()
        self._draft = path if self._direct else self._target.with_name(f".{path.name}.{os.getpid()}.part")
        self._has_header = False

    def __enter__(self) -> Self:
        with self._explained():
            self._file = self._draft.open("wb")
        return self

    def write(self, table: pa.Table) -> None:
        with self._explained():
            if not self._has_header:
                header = io.StringIO()
                csv.writer(header, lineterminator="\n").writerow(
                    _defused(pa.array(table.column_names)).to_pylist()
                )
                self._file.write(header.getvalue().encode())
                self._has_header = True
            safe = pa.table([_defused(column) for column in table.columns], table.column_names)
            pyarrow.csv.write_csv(
                safe, self._file, pyarrow.csv.WriteOptions(include_header=False, batch_size=16_384)
            )

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            with suppress(OSError) if failure else self._explained():
                self._file.close()
                if not failure and not self._direct:
                    self._draft.replace(self._target)
        finally:
            if not self._direct:
                self._draft.unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror or error}") from None


def _defused(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """An apostrophe in front makes a spreadsheet show a formula as text."""
    if column.type not in (pa.string(), pa.large_string()) and not pa.types.is_dictionary(column.type):
        return column
    text = column.cast(pa.string())
    # Most columns are cleared by their first characters alone, which is far quicker than a regex.
    starts = pc.unique(pc.utf8_slice_codeunits(text, 0, 1)).drop_null().to_pylist()
    if not any(start in "-=+@" or start.isspace() for start in starts if start):
        return text
    risky = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NEGATIVE_NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)

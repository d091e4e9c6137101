"""The one pass over the files: each row gets its id, time and label, or is set aside."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import FileBlock, check_width
from stream_icll.files.labels import LabelColumn
from stream_icll.files.rejects import FEW, Notify, Rejects, listed, quoted
from stream_icll.files.survey import ColumnSurvey
from stream_icll.files.times import read_times, why_unreadable
from stream_icll.schema.cells import ROUNDED_DIGITS
from stream_icll.schema.numbers import BASE64_ADVICE, is_base64, parse_amounts
from stream_icll.schema.outcomes import BLANK
from stream_icll.settings import Roles

# The user's columns follow these, named by their positions.
FIXED_COLUMNS = ("id", "time", "fraud", "known", "row", "updated_at")
MOST_ROUNDED = 0.05  # share of a column; up to this, they are the odd ids that happen to look like numbers


@dataclass
class FileOrder:
    """The rows of one file, and which way their times go."""

    file: str
    first_row: int
    last_row: int
    last_time: float
    rises: bool = False
    falls: bool = False


class RowLoader:
    """Turns blocks into tables of usable rows, and gathers what only all of them can settle."""

    def __init__(
        self, roles: Roles, decimal: str | None, label_time: str | None, notify: Notify, *, with_labels: bool
    ) -> None:
        self.roles = roles
        self.notify = notify
        self.decimal = decimal
        self.label_time = label_time if with_labels else None
        self.labels = LabelColumn(roles.label, roles) if roles.label and with_labels else None
        self.dropped = {*roles.time, roles.id, roles.label, label_time} - roles.entity_columns
        self.surveys: dict[str, ColumnSurvey] = {}
        self.rejects = Rejects()
        self.orders: list[FileOrder] = []
        self.in_order = True
        self.has_updates = False
        self.seen = 0
        self.kept = 0
        self.earliest = np.inf
        self.latest = -np.inf

    def read(self, blocks: Iterable[FileBlock]) -> Iterator[pa.Table]:
        for block in blocks:
            # A broken row keeps its number, so that mending it changes no other row's id.
            broken = np.searchsorted([reject.line for reject in block.rejects], block.lines)
            rows = self.seen + np.arange(len(block)) + broken
            self.seen += len(block) + len(block.rejects)
            if len(block):
                yield self._table(block, rows)
            self.rejects.add(block.rejects)

    def finish(self, table: pa.Table) -> pa.Table:
        """Give a table from `read` every column, in its settled type."""
        stored = {
            name: column.chunk(0) for name, column in zip(table.column_names, table.columns, strict=True)
        }
        columns = {name: stored[name] for name in FIXED_COLUMNS}
        for position, survey in enumerate(self.surveys.values()):
            key = str(position)
            cells = stored[key] if key in stored else pa.nulls(len(table), pa.float64())
            columns[key] = survey.finish(cells)
        return pa.table(columns)

    def _table(self, block: FileBlock, rows: np.ndarray) -> pa.Table:
        roles = self.roles
        if not self.orders or self.orders[-1].file != block.file:
            self._check_columns(block)
        time = read_times(block, roles.time, roles) if roles.time else rows.astype(np.float64)
        known = (
            read_times(block, [self.label_time], roles) if self.label_time else np.full(len(block), np.nan)
        )
        # Before the survey: a totals row or a repeated header must not turn numbers into text.
        usable = block.reject(self._reasons(block, time, known))
        block = block.keep(usable)
        rows = rows[usable]
        time = time[usable]
        known = known[usable]
        if len(block):
            self._note_order(block.file, rows, time)
            self._blank_rounded(block)
        updated_at = np.full(len(block), np.nan) if block.updated_at is None else block.updated_at
        self.has_updates |= not np.isnan(updated_at).all()
        for name in block.columns:
            if name not in self.surveys and name not in self.dropped and not roles.is_unused(name):
                self.surveys[name] = ColumnSurvey(
                    name,
                    is_amount=name == roles.amount,
                    is_entity=name in roles.entity_columns,
                    decimal=self.decimal,
                )
        check_width(block.file, len(self.surveys))
        ids = block.text(roles.id) if roles.id else pa.array(rows).cast(pa.string())
        fraud = self.labels.read(block) if self.labels else np.full(len(block), BLANK, np.int8)
        fixed = dict(zip(FIXED_COLUMNS, (ids, time, fraud, known, rows, updated_at), strict=True))
        return pa.table(
            fixed | {str(at): survey.take(block) for at, survey in enumerate(self.surveys.values())}
        )

    def _check_columns(self, block: FileBlock) -> None:
        roles = self.roles
        entities = [
            part for name in roles.entity for part in ([name] if name in block.columns else name.split("+"))
        ]
        for name in filter(None, (*roles.time, roles.id, roles.amount, roles.currency, *entities)):
            if name not in block.columns:
                raise UserError(
                    f"{block.file} has no column {quoted(name)}; name it alike in all files, or give --alias NEW=OLD"
                )
        absent = [name for name in (*self.surveys, roles.label) if name and name not in block.columns]
        if absent:
            self.notify(f"{block.file} lacks {listed(absent)}, taken as missing there")

    def _blank_rounded(self, block: FileBlock) -> None:
        """Cards that a spreadsheet has rounded would all be taken for one. An id is kept, since the row needs one."""
        for name in block.columns.keys() & {self.roles.id, *self.roles.entity_columns}:
            text = block.text(name)
            if not pc.match_substring(text, "+").true_count:
                continue
            is_rounded = pc.match_substring_regex(text, ROUNDED_DIGITS).fill_null(False)
            rows = np.flatnonzero(is_rounded.to_numpy(zero_copy_only=False)).tolist()
            for row in rows:
                cell = f"{quoted(text[row])} in {quoted(name)}"
                damage = f"{block.where(row)}: {cell} has lost digits by being saved as a number"
                if len(rows) > max(MOST_ROUNDED * len(block), min(FEW, self.kept // 10)):
                    raise UserError(f"{damage}; export the column as text")
                self.notify(damage if name == self.roles.id else f"{damage}, and is taken as missing")
            if name != self.roles.id:
                block.replace(name, pc.if_else(is_rounded, None, text))

    def _reasons(self, block: FileBlock, time: np.ndarray, known: np.ndarray) -> dict[int, str]:
        """Why each unusable row is so. Of several reasons, the last one found is given."""
        roles = self.roles
        reasons = {}
        if roles.amount:
            for row in np.flatnonzero(np.isnan(parse_amounts(block.column(roles.amount), "."))).tolist():
                cell = block.text(roles.amount)[row].as_py()
                if cell is not None:
                    reasons[row] = f"cannot read the amount {quoted(cell)} in {quoted(roles.amount)}"
                    if is_base64(cell):
                        reasons[row] += f": {BASE64_ADVICE}"
        if self.label_time:
            for row in np.flatnonzero(np.isnan(known) & block.filled(self.label_time)).tolist():
                reasons[row] = why_unreadable(block, [self.label_time], row, roles)
        if roles.id:
            for row in np.flatnonzero(~block.filled(roles.id)).tolist():
                reasons[row] = f"no id in {quoted(roles.id)}"
        for row in np.flatnonzero(np.isnan(time)).tolist():
            reasons[row] = why_unreadable(block, roles.time, row, roles)
        return reasons

    def _note_order(self, file: str, rows: np.ndarray, time: np.ndarray) -> None:
        if not self.orders or self.orders[-1].file != file:
            self.orders.append(FileOrder(file, int(rows[0]), int(rows[0]), time[0]))
        order = self.orders[-1]
        steps = np.diff(time, prepend=order.last_time)
        order.rises |= bool((steps > 0).any())
        order.falls |= bool((steps < 0).any())
        order.last_row = int(rows[-1])
        order.last_time = time[-1]
        self.in_order &= not order.falls and bool(time[0] >= self.latest)
        self.earliest = min(self.earliest, time.min())
        self.latest = max(self.latest, time.max())
        self.kept += len(rows)

"""The one pass over the files: each row gets its id, time and label, or is set aside."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import Block, check_width
from stream_icll.files.labels import LabelColumn
from stream_icll.files.numbers import ColumnSurvey
from stream_icll.files.rejects import Notify, Rejects, listed, quoted
from stream_icll.files.times import read_times, why_unreadable
from stream_icll.schema.numbers import parse_amounts
from stream_icll.schema.outcomes import BLANK
from stream_icll.settings import FileSettings, Roles

OWN = ("id", "time", "fraud", "known", "row")  # the user's columns follow, named by their positions


@dataclass
class Run:
    """The rows of one file, and which way their times go."""

    file: str
    first_row: int
    last_row: int
    last_time: float
    rises: bool = False
    falls: bool = False


class Intake:
    """Turns blocks into tables, and gathers what only the whole history can settle."""

    def __init__(self, roles: Roles, label_time: str | None, settings: FileSettings, notify: Notify) -> None:
        with_labels = not settings.labels_file
        self.roles = roles
        self.notify = notify
        self.decimal = settings.decimal
        self.label_time = label_time if with_labels else None
        self.labels = LabelColumn(roles.label, roles.fraud_value) if roles.label and with_labels else None
        self.dropped = {*roles.time, roles.id, roles.label, label_time, *roles.ignore} - {*roles.entity}
        self.surveys: dict[str, ColumnSurvey] = {}
        self.rejects = Rejects()
        self.runs: list[Run] = []
        self.in_order = True
        self.seen = self.kept = 0
        self.earliest = np.inf
        self.latest = -np.inf

    def read(self, blocks: Iterable[Block]) -> Iterator[pa.Table]:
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
        columns = {name: stored[name] for name in OWN}
        for position, survey in enumerate(self.surveys.values()):
            key = str(position)
            cells = stored[key] if key in stored else pa.nulls(len(table), pa.float64())
            columns[key] = survey.finish(cells)
        return pa.table(columns)

    def _table(self, block: Block, rows: np.ndarray) -> pa.Table:
        roles = self.roles
        if not self.runs or self.runs[-1].file != block.file:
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
            self._follow(block.file, rows, time)
        for name in block.columns:
            if name not in self.dropped and name not in self.surveys:
                self.surveys[name] = ColumnSurvey(
                    name, self.decimal, name == roles.amount, name in roles.entity
                )
        check_width(block.file, len(self.surveys))
        ids = block.text(roles.id) if roles.id else pa.array(rows).cast(pa.string())
        fraud = self.labels.read(block) if self.labels else np.full(len(block), BLANK, np.int8)
        own = dict(zip(OWN, (ids, time, fraud, known, rows), strict=True))
        return pa.table(
            own | {str(at): survey.take(block) for at, survey in enumerate(self.surveys.values())}
        )

    def _check_columns(self, block: Block) -> None:
        roles = self.roles
        for name in filter(None, (*roles.time, roles.id, roles.amount, *roles.entity)):
            if name not in block.columns:
                raise UserError(f"{block.file} has no column {quoted(name)}; name it alike in all files")
        if absent := [name for name in (*self.surveys, roles.label) if name and name not in block.columns]:
            self.notify(f"{block.file} lacks {listed(absent)}, taken as missing there")
        for name in filter(None, (roles.id, *roles.entity)):
            text = block.head(1000).text(name)
            if (row := pc.index(pc.match_substring_regex(text, r"^\d\.\d+[eE]\+\d\d$"), True).as_py()) >= 0:
                raise UserError(
                    f"{block.where(row)}: {quoted(text[row])} in {quoted(name)} has lost digits by being "
                    "saved as a number; export the column as text"
                )

    def _reasons(self, block: Block, time: np.ndarray, known: np.ndarray) -> dict[int, str]:
        roles = self.roles
        reasons = {}
        if name := roles.amount:
            for row in np.flatnonzero(np.isnan(parse_amounts(block.column(name), "."))).tolist():
                if (cell := block.text(name)[row].as_py()) is not None:
                    reasons[row] = f"cannot read the amount {quoted(cell)} in {quoted(name)}"
        if name := self.label_time:
            for row in np.flatnonzero(np.isnan(known) & block.filled(name)).tolist():
                reasons[row] = why_unreadable(block, [name], row, roles)
        if name := roles.id:
            reasons |= dict.fromkeys(np.flatnonzero(~block.filled(name)).tolist(), f"no id in {quoted(name)}")
        for row in np.flatnonzero(np.isnan(time)).tolist():
            reasons[row] = why_unreadable(block, roles.time, row, roles)
        return reasons

    def _follow(self, file: str, rows: np.ndarray, time: np.ndarray) -> None:
        if not self.runs or self.runs[-1].file != file:
            self.runs.append(Run(file, int(rows[0]), int(rows[0]), time[0]))
        run = self.runs[-1]
        steps = np.diff(time, prepend=run.last_time)
        run.rises |= bool((steps > 0).any())
        run.falls |= bool((steps < 0).any())
        run.last_row = int(rows[-1])
        run.last_time = time[-1]
        self.in_order &= not run.falls and bool(time[0] >= self.latest)
        self.earliest = min(self.earliest, time.min())
        self.latest = max(self.latest, time.max())
        self.kept += len(rows)

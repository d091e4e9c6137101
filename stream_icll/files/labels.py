"""Labels, in the history's own column or in a file of their own."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.durations import DAY
from stream_icll.errors import UserError
from stream_icll.files import names
from stream_icll.files.blocks import FileBlock
from stream_icll.files.formats import Reading
from stream_icll.files.rejects import Notify, Reject, Rejects, listed, quoted
from stream_icll.files.roles import find_column, holds_dates
from stream_icll.files.times import could_be_serial, read_times, settle_day_order, why_unreadable
from stream_icll.schema.numbers import parse_amounts
from stream_icll.schema.outcomes import BLANK, UNKNOWN, UNREADABLE, label_word, parse_labels
from stream_icll.settings import FileSettings, Roles

_REMEMBERED_VALUES = 100  # of a block; enough to show that a column is no label
_SORTED = 0.05  # of the turns that a random order has; bursts of fraud leave far more
_IMPLAUSIBLE_DELAY = 20 * 365 * DAY  # as between an epoch and a count from the start of the file


class LabelColumn:
    """Reads labels block by block, and holds them to two values and an unknown one."""

    def __init__(self, name: str, roles: Roles) -> None:
        self.name = name
        self.fraud_value = roles.fraud_value
        self.unknown_value = roles.unknown_value
        self.seen: dict[str, str] = {}  # each value, and how it was first written

    def read(self, block: FileBlock) -> np.ndarray:
        text = block.text(self.name)
        labels = parse_labels(text, self.fraud_value, self.unknown_value)
        cells = text.filter(labels != UNKNOWN).drop_null().unique()[:_REMEMBERED_VALUES].to_pylist()
        for cell in cells:
            self.seen.setdefault(label_word(cell), cell)
        if self.fraud_value is None:
            unreadable = labels == UNREADABLE
            if unreadable.any():
                raise self._error(block, int(unreadable.argmax()))
        else:
            others = [word for word in self.seen if word != label_word(self.fraud_value)]
            if len(others) > 1:
                raise self._error(block, pc.index(text, self.seen[others[1]]).as_py())
        return labels

    def _error(self, block: FileBlock, row: int) -> UserError:
        cell = block.text(self.name)[row].as_py()
        if len(self.seen) == 3 and self.unknown_value is None:
            value = "VALUE" if self.fraud_value else shlex.quote(cell[:40])
            fix = f"if one means that the outcome is not known, give it, as in --unknown-value {value}"
        elif len(self.seen) > 2:
            fix = "keep one value for fraud and one for legitimate, and leave the rest blank"
        elif self.fraud_value is None:
            fix = "say which means fraud with --fraud-value VALUE"
        else:
            fix = f"none of them is --fraud-value {quoted(self.fraud_value)}"
        values = listed(self.seen.values(), 6)
        return UserError(
            f"{block.where(row)}: unknown label {quoted(cell)}. {quoted(self.name)} holds {values}; {fix}"
        )


@dataclass
class LabelTally:
    """Counts the history's labels, and notices label times that cannot be right."""

    rows: int = 0
    frauds: int = 0
    legitimate: int = 0
    unknown: int = 0
    first_labelled: int | None = None  # its position in time
    last_labelled: int = -1
    turns: int = 0  # from fraud to anything else, or back
    timed: int = 0
    early: int = 0
    decades_off: int = 0

    def covers_history(self, *, is_list: bool) -> bool:
        """Whether a row without a label is one that was not looked at, rather than one with nothing to report.

        A list is of exceptions unless it clears most rows of its period. A column's blanks are more likely gaps.
        """
        period = self.last_labelled + 1 - (self.first_labelled or 0) - self.unknown
        return self.legitimate > (period / 2 if is_list else min(period / 2, self.frauds))

    def count(self, table: pa.Table) -> pa.Table:
        fraud = table["fraud"].to_numpy()
        delay = table["known"].to_numpy() - table["time"].to_numpy()
        labelled = (self.rows + np.flatnonzero(fraud != BLANK)).tolist()
        if labelled:
            self.first_labelled = labelled[0] if self.first_labelled is None else self.first_labelled
            self.last_labelled = labelled[-1]
        self.rows += len(fraud)
        self.frauds += int(np.count_nonzero(fraud == 1))
        self.legitimate += int(np.count_nonzero(fraud == 0))
        self.unknown += int(np.count_nonzero(fraud == UNKNOWN))
        self.turns += int(np.count_nonzero(np.diff(fraud == 1)))
        self.timed += int(np.count_nonzero(~np.isnan(delay)))
        self.early += int(np.count_nonzero(delay < 0))
        self.decades_off += int(np.count_nonzero(np.abs(delay) > _IMPLAUSIBLE_DELAY))
        return table

    def report(self, roles: Roles, notify: Notify) -> None:
        by_chance = 2 * self.frauds * (1 - self.frauds / self.rows)
        if not roles.time and self.turns < _SORTED * by_chance:
            raise UserError(
                "The rows are grouped by their label, so their order cannot be that of time, and there is no time"
                " column. Name one with --time; if there is none, ICLLClassifier suits a table that is no stream"
            )
        if self.decades_off > self.timed / 2:
            raise UserError(
                "Label times lie decades from their transactions; write both in the same form and unit"
            )
        if self.early:
            notify(f"{self.early:,} labels are dated before their transactions")
        if roles.fraud_value is not None and self.legitimate and not self.frauds:
            notify(f"No label is --fraud-value {quoted(roles.fraud_value)}")


def read_labels_file(
    reading: Reading, roles: Roles, settings: FileSettings, set_aside: list[Reject], notify: Notify
) -> Iterator[pa.Table]:
    """Tables of id, fraud, known and position, which is the label's place in the file."""
    (path,) = reading.sources
    again = reading.blocks
    sample = next(filter(len, again()), None)
    if sample is None:
        raise UserError(f"{path} holds no labels under a header; list at least one id")
    first, *others = sample.columns
    if not others and first != roles.id and any(map(str.isdigit, first)):
        # A bare list: what was taken for the header is its first id.
        id_ = first
        label = time = None
        yield pa.table({"id": [first], "fraud": np.ones(1, np.int8), "known": [np.nan], "position": [-1]})
    else:
        id_, label, time = _columns(sample, roles, settings.label_time)
    meaning = f"the label is {quoted(label)}" if label else "every listed id is a fraud"
    notify(f"In {path}, {meaning}" + (f", known at {quoted(time)}" if time else ""))
    if time and not roles.time_unit:
        numbers = parse_amounts(sample.text(time), ".")
        if could_be_serial(numbers[np.isfinite(numbers)]):
            raise UserError(
                f"{path}: {quoted(time)} holds a spreadsheet's day numbers; format that column as dates"
            )
    if time:
        roles = replace(roles, time_format=settle_day_order([time], sample, again, notify, roles.time_format))
    column = LabelColumn(label, roles) if label else None
    rejects = Rejects()
    kept = 0
    for block in reading.blocks(notify):
        known = read_times(block, [time], roles) if time else np.full(len(block), np.nan)
        reasons = dict.fromkeys(np.flatnonzero(~block.filled(id_)).tolist(), f"no id in {quoted(id_)}")
        if time:
            for row in np.flatnonzero(np.isnan(known) & block.filled(time)).tolist():
                reasons[row] = why_unreadable(block, [time], row, roles)
        usable = block.reject(reasons)
        rejects.add(block.rejects)
        block = block.keep(usable)
        fraud = column.read(block) if column else np.ones(len(block), np.int8)
        position = kept + np.arange(len(block))
        yield pa.table({"id": block.text(id_), "fraud": fraud, "known": known[usable], "position": position})
        kept += len(block)
    rejects.report(kept, notify)
    set_aside += rejects


def _columns(sample: FileBlock, roles: Roles, label_time: str | None) -> tuple[str, str | None, str | None]:
    """The names of a labels file's id, label and time."""
    free = list(sample.columns)

    def pick(role: str, own: str | None, candidates: list[str]) -> str | None:
        own = roles.label_fields.get(role, own)
        same = [name for name in free if own and names.words(name) == names.words(own)]
        found = same or [name for name in candidates if name in free]
        if len(found) > 1:
            fix = (
                "choose with --label-time COL" if role == "time" else f"choose with --label-field {role}=COL"
            )
            raise UserError(f"{sample.file}: the {role} could be any of {listed(found)}; {fix}")
        if found:
            free.remove(found[0])
        return found[0] if found else None

    id_ = pick("id", roles.id, names.named(names.ID, free))
    if not id_:
        raise UserError(
            f"{sample.file} has no id column among {listed(free)}; its header needs {roles.id or 'id'!r}"
        )
    is_fraud_list = roles.label_fields.get("label") == ""
    label = pick("label", roles.label, names.named(names.LABEL, free))
    times = [name for name in free if holds_dates(sample, name)]
    times = names.named(r".*\b(time|timestamp|date|known|at)\b.*", free) or times
    time = pick("time", label_time and find_column(sample, "--label-time", label_time), times)
    if is_fraud_list:
        return id_, None, time
    # Under a name that is not recognised, a label column would turn every legitimate row into a fraud.
    label = label or pick("label", None, [name for name in free if _is_two_valued(sample, name, roles)])
    return id_, label, time


def _is_two_valued(sample: FileBlock, name: str, roles: Roles) -> bool:
    labels = parse_labels(sample.text(name), None)
    if (labels >= 0).mean() > 0.5 or names.named(r".*\b(status|outcome|result|verdict|decision)", [name]):
        return True
    return roles.fraud_value is not None and 1 in parse_labels(sample.text(name), roles.fraud_value)

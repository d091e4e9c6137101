"""Noticing that a role has gone missing from the messages, as when a producer renames its field."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from stream_icll.durations import DAY
from stream_icll.engine.journal_entry import RoleCount
from stream_icll.model.selection import last_is_open
from stream_icll.monitor.incidents import Change
from stream_icll.monitor.series import WEEK
from stream_icll.serialization import StateDict

# A role is judged each time that so many values were due, which no chance run of gaps fills.
BLOCK_VALUES = 150
RAREST = 0.01  # share of the rows; a rarer role is judged as if it were this common

# A role is missing under this share of its usual presence. One that is often absent may come in waves.
NEARLY_ALWAYS = 0.9
LEAST_OF_CONSTANT = 0.7
LEAST_OF_OCCASIONAL = 0.1

SETTLE_TIME = 14 * DAY  # after which its absence is the new normal, and the model learns to do without


@dataclass
class Presence:
    """How often one role is there."""

    usual: float | None = None  # the lowest share of a recent block; None until it has been seen
    present: int = 0  # in the open block
    rows: int = 0
    began: float = 0.0  # that block
    previous_began: float = 0.0
    is_missing: bool = False

    def add(self, count: RoleCount, now: float) -> None:
        self.present += count.present
        self.rows += count.rows
        if self.rows * max(1.0 if self.usual is None else self.usual, RAREST) < BLOCK_VALUES:
            return
        share = self.present / self.rows
        if self.usual is None:
            self.is_missing = not share
            self.usual = share or None
        else:
            least = LEAST_OF_CONSTANT if self.usual >= NEARLY_ALWAYS else LEAST_OF_OCCASIONAL
            self.is_missing = share < least * self.usual
            if not self.is_missing:
                forgotten = min(max((now - self.began) / WEEK, 0), 1)
                self.usual = min(share, self.usual + (share - self.usual) * forgotten)
        self.present = 0
        self.rows = 0
        if not self.is_missing:
            self.previous_began = self.began
            self.began = now


@dataclass
class RoleWatch:
    """The signal `role_missing`. `spans` has the periods whose transactions lacked what the model knows them by."""

    roles: dict[str, Presence] = field(default_factory=dict)
    spans: list[float] = field(default_factory=list)
    change: Change | None = None  # the one under way

    def check(self, counts: Mapping[str, RoleCount], before: float, now: float) -> Change | None:
        """Count a step that took the clock from `before` to `now`. Returns a change that began, grew or ended."""
        for name, count in counts.items():
            if name not in self.roles:
                self.roles[name] = Presence(began=before, previous_began=before)
            self.roles[name].add(count, now)
        missing = {name: role for name, role in self.roles.items() if role.is_missing}
        if not missing and not self.change:
            return None

        change = self.change or Change("role_missing", start=before, observed_until=now)
        settled = bool(missing) and now - change.start >= SETTLE_TIME
        if settled or not missing:
            return self._end(replace(change, observed_until=now, end=now, settled=settled))

        spoilt_since = [
            role.previous_began
            for name, role in missing.items()
            if role.usual and name in counts and counts[name].is_feature
        ]
        if spoilt_since and not last_is_open(self.spans):
            self.spans.append(max([min(spoilt_since), *self.spans[-1:]]))
        columns = tuple(dict.fromkeys([*change.columns, *missing]))
        if columns == change.columns:
            return None
        self.change = replace(change, columns=columns)
        return self.change

    def _end(self, change: Change) -> Change:
        for role in self.roles.values():
            if role.is_missing:
                role.is_missing = False
                role.usual = 0.0
        if last_is_open(self.spans):
            self.spans.append(max(change.observed_until, self.spans[-1]))
        self.change = None
        return change

    def state(self) -> StateDict:
        roles = [{"name": name, **vars(role)} for name, role in self.roles.items()]
        return {"roles": roles, "spans": list(self.spans), "change": self.change and self.change.state()}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        roles = {
            each["name"]: Presence(**{name: each[name] for name in vars(Presence())})
            for each in state["roles"]
        }
        return cls(roles, list(state["spans"]), state["change"] and Change.restore(state["change"]))

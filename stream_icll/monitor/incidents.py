"""Incidents: the changes that the signals see, joined so that one cause pages once."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from stream_icll.serialization import StateDict

Kind = Literal[
    "role_missing",
    "stray_times",
    "labels_stopped",
    "alerts_unconfirmed",
    "fraud_rise",
    "fraud_fall",
    "expected_rise",
    "segment_rise",
    "precision_fall",
    "input_shift",
]
# By priority: an incident is named after the first of its signals in this order.
HEADLINES: dict[Kind, str] = {
    "role_missing": "Messages lack a readable value for",
    "stray_times": "Transactions are dated far from the rest, so a producer's clock may be wrong",
    "labels_stopped": "Labels stopped arriving",
    "alerts_unconfirmed": "Alerts get no chargebacks, so they are probably being declined without saying so",
    "fraud_rise": "Confirmed fraud rate rose",
    "fraud_fall": "Confirmed fraud rate fell",
    "expected_rise": "Expected fraud rate rose",
    "segment_rise": "Confirmed fraud rate rose",
    "precision_fall": "Precision fell",
    "input_shift": "Inputs shifted",
}
KINDS = list(HEADLINES)
RISES: tuple[Kind, ...] = ("fraud_rise", "expected_rise")  # of the overall rate
ABOUT_FRAUD = {"alerts_unconfirmed", *RISES, "segment_rise", "fraud_fall", "precision_fall"}
STANDALONE = {"role_missing", "stray_times"}  # each has its own remedy, and so its own incident
# Pairs of signals that are not taken to share a cause, however they overlap.
UNRELATED_KINDS = [
    {"fraud_fall", "fraud_rise"},
    {"fraud_fall", "expected_rise"},
    {"alerts_unconfirmed", "labels_stopped"},
    {"alerts_unconfirmed", "fraud_rise"},
    {"alerts_unconfirmed", "expected_rise"},
    {"alerts_unconfirmed", "input_shift"},
    {"labels_stopped", "fraud_rise"},
    {"labels_stopped", "expected_rise"},
    {"labels_stopped", "input_shift"},
    {"segment_rise", "fraud_fall"},
    {"segment_rise", "labels_stopped"},
    {"segment_rise", "alerts_unconfirmed"},
]
MAX_INCIDENTS = 100  # bounds the state; the oldest that has ended is dropped
MAX_NAMED_COLUMNS = 5  # keeps a summary to one line
MAX_NAMED_DRIVERS = 3
CONCENTRATED = 0.2  # share of a rise, from which one entity's is worth a summary's words


class Driver(NamedTuple):
    """A segment value or an amount band, and its share of a rise. Those of different columns overlap."""

    column: str
    value: str
    share: float


class Concentration(NamedTuple):
    """How few of one kind of entity a rise comes from."""

    entity: str
    top_share: float  # of the one that accounts for most
    for_half: int  # how many it takes to account for half


@dataclass(frozen=True)
class Change:
    """What one signal sees. Its kind and start identify it."""

    kind: Kind
    start: float
    observed_until: float  # the time of the latest transactions that the signal can speak for
    end: float | None = None
    before: float | None = None  # the rate, for a signal that watches one
    after: float | None = None
    columns: tuple[str, ...] = ()  # the inputs that shifted, or the roles that are missing
    settled: bool = False  # it ended by becoming the new normal
    eased_at: float | None = None  # since when the rate has been on its way back
    is_gradual: bool = False
    drivers: tuple[Driver, ...] = ()
    concentration: tuple[Concentration, ...] = ()
    explained_for: float | None = None  # how long it had lasted when those two were worked out

    def is_stage_of(self, other: "Change") -> bool:
        """Whether both are the same change, perhaps at different times."""
        same_place = self.kind != "segment_rise" or self.drivers == other.drivers
        return (self.kind, self.start) == (other.kind, other.start) and same_place

    def state(self) -> StateDict:
        return {
            "kind": self.kind,
            "start": self.start,
            "seen": self.observed_until,
            "end": self.end,
            "before": self.before,
            "after": self.after,
            "columns": self.columns,
            "settled": self.settled,
            "eased_at": self.eased_at,
            "is_gradual": self.is_gradual,
            "drivers": self.drivers,
            "concentration": self.concentration,
            "explained_for": self.explained_for,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(
            kind=state["kind"],
            start=state["start"],
            observed_until=state["seen"],
            end=state["end"],
            before=state["before"],
            after=state["after"],
            columns=tuple(state["columns"]),
            settled=state["settled"],
            eased_at=state["eased_at"],
            is_gradual=state["is_gradual"],
            drivers=tuple(Driver(*each) for each in state["drivers"]),
            concentration=tuple(Concentration(*each) for each in state["concentration"]),
            explained_for=state["explained_for"],
        )


@dataclass(frozen=True)
class Incident:
    """A message on the drift topic. Times are seconds on the stream's clock."""

    id: str
    kind: Kind
    signals: list[Kind]
    start: float
    detected: float
    end: float | None
    settled: bool
    before: float | None
    after: float | None
    columns: list[str]
    about_fraud: bool
    summary: str
    easing: bool
    drivers: list[dict[str, Any]]
    concentration: list[dict[str, Any]]


@dataclass
class ChangeGroup:
    """The changes behind one incident: the latest from each signal."""

    id: str
    detected: float
    changes: dict[Kind, Change]
    end: float | None = None

    @property
    def primary(self) -> Change:
        """The change of the highest priority, which gives the incident its kind, start and rates."""
        return self.changes[min(self.changes, key=KINDS.index)]

    @property
    def is_open(self) -> bool:
        return self.end is None

    @property
    def explained(self) -> Change:
        """The change that says most of where a rise comes from."""
        changes = [self.changes[kind] for kind in KINDS if kind in self.changes]
        return next((each for each in changes if each.drivers), self.primary)

    @property
    def is_easing(self) -> bool:
        """Its rate is on the way back, or is back while a lesser signal lingers. Scores show that before labels do."""
        watched = [self.changes[kind] for kind in RISES if kind in self.changes] or [self.primary]
        has_turned = any(
            each.eased_at is not None or (each.end is not None and not each.settled) for each in watched
        )
        return self.is_open and has_turned and self.primary.after is not None

    def contains(self, change: Change) -> bool:
        """Whether this is a change of the group's, perhaps at a later stage."""
        member = self.changes.get(change.kind)
        return member is not None and member.is_stage_of(change)

    def accepts(self, change: Change, now: float) -> bool:
        """Whether a new change probably has the same cause."""
        if not STANDALONE.isdisjoint({*self.changes, change.kind}):
            return False
        if any({kind, change.kind} in UNRELATED_KINDS for kind in self.changes):
            return False
        if change.kind == "segment_rise" or (self.primary.kind == "segment_rise" and not self.is_open):
            return False
        if change.kind in self.changes:  # a lesser signal may come and go while the incident lasts
            return self.is_open and change.kind != self.primary.kind
        if self.end is not None and change.start > self.end:
            return False
        # Lost labels leave a hole among transactions from well before the silence.
        if "labels_stopped" in self.changes:
            return True
        # The first labels of a wave speak for later transactions than the bulk of labels does.
        change_reaches = max(change.observed_until, (change.start + now) / 2)
        return self.primary.start <= change_reaches

    def update(self, change: Change) -> None:
        """Add or replace a signal's change. The group ends when all of its changes have."""
        self.changes[change.kind] = change
        ends = [member.end for member in self.changes.values() if member.end is not None]
        if len(ends) == len(self.changes):
            self.end = max(ends)
        elif self.end is not None and change.end is None:
            # Late labels that confirm a past wave do not reopen it, unless they show that it went on.
            twice_as_long = 2 * self.end - self.primary.start
            if change.observed_until > twice_as_long:
                self.end = None

    def incident(self, shift: float) -> Incident:
        """With `shift` added to its times."""
        primary = self.primary
        columns = [name for change in self.changes.values() for name in change.columns]
        return Incident(
            id=self.id,
            kind=primary.kind,
            signals=list(self.changes),
            start=primary.start + shift,
            detected=self.detected + shift,
            end=None if self.end is None else self.end + shift,
            settled=primary.settled,
            before=primary.before,
            after=primary.after,
            columns=columns,
            about_fraud=primary.kind in ABOUT_FRAUD,
            summary=self._summary(columns),
            easing=self.is_easing,
            drivers=[each._asdict() for each in self.explained.drivers],
            concentration=[each._asdict() for each in self.explained.concentration],
        )

    def state(self) -> StateDict:
        return {
            "id": self.id,
            "detected": self.detected,
            "changes": {kind: change.state() for kind, change in self.changes.items()},
            "end": self.end,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        changes = {kind: Change.restore(change) for kind, change in state["changes"].items() if kind in KINDS}
        return cls(id=state["id"], detected=state["detected"], changes=changes, end=state["end"])

    def _summary(self, columns: list[str]) -> str:
        primary = self.primary
        summary = HEADLINES[primary.kind]
        if primary.kind == "segment_rise":
            summary += f" in {_one_line(primary.drivers[0])}"
        if primary.is_gradual:
            summary += " gradually"
        if primary.before is not None:
            summary += f" from {100 * primary.before:.3g}%"
        if primary.after is not None:
            summary += f" to {100 * primary.after:.3g}%"
        if primary.kind in RISES:
            summary += _list_drivers(self.explained)
        if columns:
            summary += {"input_shift": ": ", "role_missing": " "}.get(primary.kind, "; inputs shifted: ")
            summary += _list_columns(columns)
        if not self.is_open:
            summary += " (now the normal level)" if primary.settled else " (over)"
        elif self.is_easing:
            summary += " (easing)"
        return summary


def _one_line(driver: Driver) -> str:
    return " ".join(f"{driver.column} {driver.value}".split())


def _list_drivers(change: Change) -> str:
    named = {each.column for each in change.drivers}
    parts = [f"{_one_line(each)} ({each.share:.0%})" for each in change.drivers[:MAX_NAMED_DRIVERS]]
    parts += [
        f"one {each.entity} ({each.top_share:.0%})"
        for each in change.concentration
        if each.top_share >= CONCENTRATED and each.entity not in named
    ]
    return f"; driven by {', '.join(parts)}" if parts else ""


def _list_columns(columns: list[str]) -> str:
    """The first few names on one line, whatever white space they hold."""
    named = ", ".join(" ".join(name.split()) for name in columns[:MAX_NAMED_COLUMNS])
    unnamed = len(columns) - MAX_NAMED_COLUMNS
    return f"{named} and {unnamed} more" if unnamed > 0 else named


@dataclass
class IncidentTracker:
    """Groups the signals' changes into incidents, and decides when one is worth a message."""

    groups: list[ChangeGroup] = field(default_factory=list)  # oldest first
    opened: int = 0  # ever, including those since dropped

    def record(self, changes: list[Change], now: float) -> list[ChangeGroup]:
        """Return those that opened, ended, named another role or driver, or were confirmed by a higher signal."""
        to_announce: dict[str, ChangeGroup] = {}
        for change in changes:
            if group := self._group_of(change, now):
                previous_kind = group.primary.kind
                was_open = group.is_open
                was_driven_by = [each[:2] for each in group.explained.drivers[:1]]
                group.update(change)
                if (
                    group.primary.kind != previous_kind
                    or group.is_open != was_open
                    or [each[:2] for each in group.explained.drivers[:1]] not in ([], was_driven_by)
                    or change.kind in STANDALONE
                ):
                    to_announce[group.id] = group
            else:
                group = self._open(change, now)
                to_announce[group.id] = group
        if len(self.groups) > MAX_INCIDENTS:
            self.groups.remove(next(group for group in self.groups if not group.is_open))
        return list(to_announce.values())

    def state(self) -> StateDict:
        return {"cases": [group.state() for group in self.groups], "opened": self.opened}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        groups = [ChangeGroup.restore(group) for group in state["cases"]]
        # A group is left empty if all of its signals are of unknown kinds.
        return cls(groups=[group for group in groups if group.changes], opened=state["opened"])

    def _group_of(self, change: Change, now: float) -> ChangeGroup | None:
        for group in reversed(self.groups):
            if group.contains(change):
                return group
        for group in reversed(self.groups):
            if group.accepts(change, now):
                return group
        return None

    def _open(self, change: Change, now: float) -> ChangeGroup:
        self.opened += 1
        group = ChangeGroup(
            id=f"{change.start:.0f}-{self.opened}",
            detected=now,
            changes={change.kind: change},
            end=change.end,
        )
        self.groups.append(group)
        return group

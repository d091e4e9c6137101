"""Incidents: the changes that the signals see, joined so that one cause pages once."""

from dataclasses import dataclass, field
from typing import Literal

# From the most telling to the least: an incident is named after the first of its signals in this order.
Kind = Literal["labels_stopped", "fraud_rise", "fraud_fall", "expected_rise", "precision_fall", "input_shift"]
HEADLINES: dict[Kind, str] = {
    "labels_stopped": "Labels stopped arriving",
    "fraud_rise": "Confirmed fraud rate rose",
    "fraud_fall": "Confirmed fraud rate fell",
    "expected_rise": "Expected fraud rate rose",
    "precision_fall": "Precision fell",
    "input_shift": "Inputs shifted",
}
KINDS = list(HEADLINES)
ABOUT_FRAUD = {"fraud_rise", "fraud_fall", "expected_rise", "precision_fall"}
MOST_INCIDENTS = 100
_UNRELATED = [
    {"fraud_fall", "fraud_rise"},
    {"fraud_fall", "expected_rise"},
    {"labels_stopped", "fraud_rise"},
    {"labels_stopped", "expected_rise"},
    {"labels_stopped", "input_shift"},
]


@dataclass(frozen=True)
class Change:
    """What one signal sees. Its kind and start identify it."""

    kind: Kind
    start: float
    seen: float  # the latest transactions that the signal can speak for
    end: float | None = None
    before: float | None = None
    after: float | None = None
    columns: tuple[str, ...] = ()
    settled: bool = False  # it ended by becoming the new normal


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


@dataclass
class Case:
    """The changes behind one incident."""

    id: str
    detected: float
    changes: dict[Kind, Change]
    end: float | None = None

    @property
    def lead(self) -> Change:
        return self.changes[min(self.changes, key=KINDS.index)]

    def explains(self, change: Change, now: float) -> bool:
        if any({kind, change.kind} in _UNRELATED for kind in self.changes):
            return False
        if change.kind in self.changes:  # a lesser signal may come and go while the incident lasts
            return self.end is None and change.kind != self.lead.kind
        # The first labels of a wave speak for later transactions than the bulk of labels does.
        reach = max(change.seen, (change.start + now) / 2)
        # Lost labels leave a hole among transactions from well before the silence.
        began = self.lead.start <= reach or "labels_stopped" in self.changes
        return began and (self.end is None or change.start <= self.end)

    def update(self, change: Change) -> None:
        self.changes[change.kind] = change
        ends = [each.end for each in self.changes.values() if each.end is not None]
        if len(ends) == len(self.changes):
            self.end = max(ends)
        elif self.end is not None and change.end is None and change.seen > 2 * self.end - self.lead.start:
            # Late labels that confirm a past wave do not reopen it, unless they show that it went on.
            self.end = None

    def incident(self) -> Incident:
        lead = self.lead
        columns = [name for change in self.changes.values() for name in change.columns]
        summary = HEADLINES[lead.kind]
        if lead.before is not None and lead.after is not None:
            summary += f" from {100 * lead.before:.3g}% to {100 * lead.after:.3g}%"
        if columns:
            summary += ": " if lead.kind == "input_shift" else "; inputs shifted: "
            summary += ", ".join(" ".join(name.split()) for name in columns[:5])
            summary += f" and {len(columns) - 5} more" if len(columns) > 5 else ""
        if self.end is not None:
            summary += " (now the normal level)" if lead.settled else " (over)"
        return Incident(
            id=self.id,
            kind=lead.kind,
            signals=list(self.changes),
            start=lead.start,
            detected=self.detected,
            end=self.end,
            settled=lead.settled,
            before=lead.before,
            after=lead.after,
            columns=columns,
            about_fraud=lead.kind in ABOUT_FRAUD,
            summary=summary,
        )


@dataclass
class Casebook:
    cases: list[Case] = field(default_factory=list)
    opened: int = 0

    def record(self, changes: list[Change], now: float) -> list[Incident]:
        """Return the incidents that opened, ended, or were confirmed by a more telling signal."""
        news: dict[str, Case] = {}
        for change in changes:
            if case := self._case_of(change, now):
                was = case.lead.kind, case.end is None
                case.update(change)
                if was == (case.lead.kind, case.end is None):
                    continue
            else:
                self.opened += 1
                case = Case(f"{change.start:.0f}-{self.opened}", now, {change.kind: change}, change.end)
                self.cases.append(case)
            news[case.id] = case
        if len(self.cases) > MOST_INCIDENTS:
            self.cases.remove(next(case for case in self.cases if case.end is not None))
        return [case.incident() for case in news.values()]

    def _case_of(self, change: Change, now: float) -> Case | None:
        for case in reversed(self.cases):
            if (known := case.changes.get(change.kind)) and known.start == change.start:
                return case
        return next((case for case in reversed(self.cases) if case.explains(change, now)), None)

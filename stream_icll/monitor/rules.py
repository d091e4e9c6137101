"""Each rule's hits, precision and money."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from stream_icll.model.delays import Delays
from stream_icll.rules.tally import RuleCounts, Tally
from stream_icll.serialization import StateDict

MAX_RULES = 500  # that are remembered; the one that was hit longest ago goes first
MAX_PERIODS = 256
MIN_REPORTED = 0.1  # share of a rule's frauds, under which its precision is mostly guesswork


@dataclass
class RuleRecord:
    """Its totals, and when its knowable hits were, which says how many of their labels can have come."""

    totals: RuleCounts = field(default_factory=RuleCounts)
    times: list[float] = field(default_factory=list)
    knowable: list[int] = field(default_factory=list)

    def add(self, counts: RuleCounts, now: float) -> None:
        for name, value in vars(counts).items():
            setattr(self.totals, name, getattr(self.totals, name) + value)
        if counts.knowable:
            self.times.append(now)
            self.knowable.append(counts.knowable)
        if len(self.times) > MAX_PERIODS:
            self._coarsen()

    def _coarsen(self) -> None:
        """Into half as many periods, which are longer the older they are."""
        times = np.array(self.times)
        ages = np.log1p(times.max() - times)
        _, period = np.unique((ages / (ages.max() + 1e-9) * MAX_PERIODS / 2).astype(int), return_inverse=True)
        knowable = np.bincount(period, self.knowable)
        self.times = (np.bincount(period, times * self.knowable) / knowable).tolist()
        self.knowable = knowable.astype(int).tolist()

    def precision(self, delays: Delays, heard: float | None) -> float | None:
        """Allowing for the labels still to come. None while too few can have."""
        reported = (
            0.0 if heard is None else float(delays.reported(heard - np.array(self.times)) @ self.knowable)
        )
        if reported <= MIN_REPORTED * self.totals.knowable:
            return None
        return min(max(self.totals.frauds / reported, 0.0), 1.0)


@dataclass
class RuleRecords:
    """By name, since a rule was first hit."""

    records: dict[str, RuleRecord] = field(default_factory=dict)

    def add(self, tally: Tally, now: float) -> None:
        for name, counts in tally.items():
            record = self.records.pop(name, None) or RuleRecord()
            record.add(counts, now)
            self.records[name] = record
        while len(self.records) > MAX_RULES:
            del self.records[next(iter(self.records))]

    def figures(self, delays: Delays, heard: float | None) -> list[dict[str, Any]]:
        return [
            {"name": name, **asdict(record.totals), "precision": record.precision(delays, heard)}
            for name, record in sorted(self.records.items())
        ]

    def state(self) -> list[StateDict]:
        return [
            {
                "name": name,
                "totals": asdict(each.totals),
                "times": list(each.times),
                "knowable": list(each.knowable),
            }
            for name, each in self.records.items()
        ]

    @classmethod
    def restore(cls, state: list[StateDict]) -> Self:
        def record(stored: StateDict) -> RuleRecord:
            totals = RuleCounts(**{name: stored["totals"][name] for name in vars(RuleCounts())})
            return RuleRecord(totals, list(stored["times"]), list(stored["knowable"]))

        return cls({each["name"]: record(each) for each in state})

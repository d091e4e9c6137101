"""The signal `segment_rise`: fraud that surges in one segment value, too small to move the overall rate.

It watches each value's share of the frauds, in the order in which their labels come. So no delay can bias it.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stream_icll.monitor.incidents import Change, Driver
from stream_icll.monitor.rates import SETTLE_TIME
from stream_icll.monitor.samples import WHOLE, Sampled
from stream_icll.monitor.segments import Segments, clump_size, totals
from stream_icll.monitor.series import divergence
from stream_icll.serialization import StateDict

# Of the latest frauds. Each is set against at least twice as many before it.
WINDOWS = (25, 50, 100, 200, 400, 800)
CHECK_EVERY = 10  # frauds
LEAST_FRAUDS = 6
ORDINARY_RATIO = 1.5  # by which a value's share may move with the hours and the days
# As a log likelihood ratio, besides the log of the number of values. It leaves false alarms to the overall rate.
EVIDENCE = 4.5
TO_END = 15  # frauds that the value would have had, were it still surging
MOST_OPEN = 5


@dataclass
class Surge:
    """One under way. Its shares are of all frauds."""

    key: int
    change: Change
    usual_share: float
    share: float

    def state(self) -> StateDict:
        return {
            "key": self.key,
            "change": self.change.state(),
            "usual_share": self.usual_share,
            "share": self.share,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(state["key"], Change.restore(state["change"]), state["usual_share"], state["share"])


@dataclass
class SurgeWatch:
    """Positions are those of the sample of frauds."""

    surges: list[Surge] = field(default_factory=list)
    checked_at: float = 0.0
    free_from: float = 0.0  # earlier frauds belong to a rise that has been reported

    def check(self, segments: Segments, normal_rate: float, *, is_rising: bool) -> list[Change]:
        """Returns the surges that began or ended. None begins while the overall rate `is_rising`."""
        sample = segments.frauds
        if is_rising:
            self.free_from = sample.total
        if sample.total - self.checked_at < CHECK_EVERY or not segments.names:
            return []
        self.checked_at = sample.total
        frauds = sample.rows[sample.rows.position >= sample.total - WHOLE]
        changes = [
            ended for surge in list(self.surges) if (ended := self._follow(surge, frauds, sample.total))
        ]
        # What is open would show again in every value that goes with it.
        open_keys = np.array([each.key for each in self.surges], np.uint64)
        others = frauds[~np.isin(frauds.segments, open_keys).any(axis=1)]
        if len(self.surges) < MOST_OPEN and (surge := self._strongest(segments, others, normal_rate)):
            self.surges.append(surge)
            changes.append(surge.change)
        return changes

    def give_up(self, change: Change) -> Change:
        """An overall rise has taken this one over."""
        self.surges = [each for each in self.surges if not each.change.is_stage_of(change)]
        return replace(change, end=change.start)

    def _follow(self, surge: Surge, frauds: Sampled, total: float) -> Change | None:
        latest = frauds[frauds.position >= total - TO_END / surge.share]
        if not len(latest):
            return None
        share = latest.weight @ (latest.segments == surge.key).any(axis=1) / latest.weight.sum()
        reached = float(np.median(latest.time))
        is_over = share < min(np.sqrt(surge.share * surge.usual_share), surge.share / 3)
        if not is_over and reached - surge.change.observed_until < SETTLE_TIME:
            return None
        self.surges.remove(surge)
        self.free_from = total
        end = max(float(np.quantile(latest.time, 0.1)) if is_over else reached, surge.change.start)
        return replace(surge.change, observed_until=reached, end=end, settled=not is_over)

    def _strongest(self, segments: Segments, frauds: Sampled, normal_rate: float) -> Surge | None:
        if not len(frauds):
            return None
        keys = np.unique(frauds.segments)
        overall = totals(frauds.segments, frauds.weight, keys)
        bar = EVIDENCE + np.log(len(keys) + 1)
        best: tuple[float, Surge | None] = (bar, None)
        for window in WINDOWS:
            first = len(frauds) - window
            if first < 2 * window or frauds.position[first] < self.free_from:
                break
            recent = totals(frauds.segments[first:], frauds.weight[first:], keys)
            odds = ORDINARY_RATIO * frauds.weight[first:].sum() / frauds.weight[:first].sum()
            # What follows can only excuse a surge, so a steady stream seldom pays for it.
            evidence = _evidence(recent, overall, odds) * (recent >= LEAST_FRAUDS) * (keys != 0)
            for candidate in np.flatnonzero(evidence > bar).tolist():
                found = _judged(segments, int(keys[candidate]), frauds[:first], frauds[first:], normal_rate)
                best = max(best, found, key=lambda each: each[0])
        return best[1]

    def state(self) -> StateDict:
        surges = [each.state() for each in self.surges]
        return {"surges": surges, "checked_at": self.checked_at, "free_from": self.free_from}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(list(map(Surge.restore, state["surges"])), state["checked_at"], state["free_from"])


def _evidence(recent: np.ndarray, overall: np.ndarray, odds: float) -> np.ndarray:
    """Given a value's frauds, against each falling in the window at these odds."""
    share = (recent / np.maximum(overall, 1e-9)).clip(0, 1)
    ordinary = odds / (1 + odds)
    return overall * divergence(share, ordinary) * (share > ordinary)


def _judged(
    segments: Segments, key: int, earlier: Sampled, recent: Sampled, normal_rate: float
) -> tuple[float, Surge | None]:
    """The evidence once the value's own traffic and clumps are allowed for, and the surge that it would be."""
    name = segments.name_of(key)
    keys = np.array([key], np.uint64)
    own = recent[(recent.segments == key).any(axis=1)]
    start, end = np.quantile(recent.time, [0.05, 1])
    traffic = segments.traffic.rows
    periods = (traffic.between(earlier.time.min(), start), traffic.between(start, np.nextafter(end, np.inf)))
    if name is None or not len(periods[1]):
        return 0.0, None
    was_busy, is_busy = (
        (totals(rows.segments, rows.weight, keys)[0] + 0.5) / (rows.weight.sum() + 1) for rows in periods
    )

    frauds = float(own.weight.sum())
    share = frauds / float(recent.weight.sum())
    earlier_frauds = float(totals(earlier.segments, earlier.weight, keys)[0])
    usual_share = (earlier_frauds + 0.5) / float(earlier.weight.sum())
    # A busier segment has more frauds, though no more than a new one would at the overall rate.
    grown = max(usual_share * min(max(is_busy / was_busy, 1), 1 + earlier_frauds), is_busy) / usual_share
    odds = ORDINARY_RATIO * grown * recent.weight.sum() / earlier.weight.sum()
    kinds = [kind for kind, entity in enumerate(segments.entity_names) if entity != name.column]
    evidence = _evidence(np.array(frauds), np.array(frauds + earlier_frauds), odds)
    evidence /= clump_size(own, earlier, kinds)

    change = Change(
        "segment_rise",
        start=float(np.quantile(own.time, 0.1)),
        observed_until=float(end),
        before=min(float(normal_rate * usual_share / was_busy), 1.0) if earlier_frauds else None,
        after=min(float(normal_rate * share / max(1 - share, 0.5) / is_busy), 1.0),
        drivers=(Driver(name.column, name.value, 1.0),),
    )
    return float(evidence), Surge(key, change, usual_share * float(grown), share)

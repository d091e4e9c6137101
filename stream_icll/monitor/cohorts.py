"""The stream's history as sums over cohorts: runs of transactions that are close in time."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY, HOUR
from stream_icll.monitor.observations import Scored, StatusChanges
from stream_icll.schema.labels import Status

COHORT_ROWS = 256
MOST_COHORTS = 1_280


@dataclass
class Cohorts(Columns):
    """Only `start` decides which cohort a time falls in, so a label finds its transaction's."""

    start: np.ndarray
    end: np.ndarray
    rows: np.ndarray
    trusted: np.ndarray  # rows scored after the warm-up
    score: np.ndarray  # summed over the trusted rows
    alerts: np.ndarray
    void: np.ndarray
    void_alerts: np.ndarray
    frauds: np.ndarray
    caught: np.ndarray
    fraud_amount: np.ndarray
    caught_amount: np.ndarray

    @classmethod
    def starting(cls, starts: list[float]) -> Self:
        cohorts = cls(*np.zeros((len(fields(cls)), len(starts))))
        cohorts.start[:] = cohorts.end[:] = starts
        return cohorts

    def with_scored(self, scored: Scored, now: float) -> Self:
        """Count transactions, in place where no new cohort is needed."""
        believed = np.sort(scored.time[scored.time <= now])
        starts = self._new_starts(believed)
        grown = self.concat([self, self.starting(starts)]) if starts else self
        if len(grown):
            np.maximum.at(grown.end, grown._find(believed), believed)
            trusted = ~scored.warming_up.astype(bool)
            score = np.where(trusted & np.isfinite(scored.score), scored.score, 0)
            grown._add(scored.time, rows=None, trusted=trusted, score=score, alerts=scored.alert)
        return grown._thinned() if len(grown) > MOST_COHORTS else grown

    def settle(self, outcomes: StatusChanges) -> None:
        """Count changes of status. A reversal takes back what the earlier label added."""
        fraud, void = (
            (outcomes.status == status).astype(np.int8) - (outcomes.previous == status)
            for status in (Status.FRAUD, Status.VOID)
        )
        changed = np.flatnonzero(fraud | void)
        if not len(self) or not len(changed):
            return
        fraud, void, alert = fraud[changed], void[changed], outcomes.alert[changed]
        # An absurd amount would swallow the others in its sum, and keep them when it is reversed.
        amount = outcomes.amount[changed]
        amount = fraud * np.where(np.abs(amount) < 1e15, amount, 0)
        self._add(
            outcomes.time[changed],
            void=void,
            void_alerts=void * alert,
            frauds=fraud,
            caught=fraud * alert,
            fraud_amount=amount,
            caught_amount=amount * alert,
        )

    def merged(self, firsts: np.ndarray) -> Self:
        """Join each cohort in `firsts` with those that follow it, up to the next."""
        sums = {name: np.add.reduceat(column, firsts) for name, column in vars(self).items()}
        return type(self)(
            **sums | {"start": self.start[firsts], "end": np.maximum.reduceat(self.end, firsts)}
        )

    def _find(self, time: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.start[1:], time, "right")

    def _add(self, time: np.ndarray, **weights: np.ndarray | None) -> None:
        cohort = self._find(time)
        for name, weight in weights.items():
            sums = np.bincount(cohort, weight)
            getattr(self, name)[: len(sums)] += sums

    def _new_starts(self, times: np.ndarray) -> list[float]:
        """Cut sorted times wherever a cohort is full or a day old, but never between equal times."""
        start, end, rows = (
            (self.start[-1], self.end[-1], self.rows[-1]) if len(self) else (-np.inf,) * 2 + (0,)
        )
        starts: list[float] = []
        first = 0
        while True:
            full = first + max(COHORT_ROWS - int(rows), 0)
            if first < full <= len(times):
                end = max(end, times[full - 1])
            first = int(min(times.searchsorted(start + DAY), max(full, times.searchsorted(end, "right"))))
            first = max(first, int(times.searchsorted(self.end[-1], "right")) if len(self) else 0)
            if first >= len(times) or times[first] <= start:
                return starts
            start, end, rows = times[first], times[first], 0
            starts.append(start)

    def _thinned(self) -> Self:
        """Merge the neighbours whose detail matters least.

        The latest minutes stay fine, to date a change; two weeks stay near hourly, to know the rhythm;
        and all the rest stays fine enough to draw.
        """
        cohorts = self
        while len(cohorts) > MOST_COHORTS:
            pairs = np.arange(0, len(cohorts) - 1, 2)
            age = cohorts.end[-1] - cohorts.start[pairs]
            old = np.clip(HOUR * (age / (14 * DAY)) ** 2, HOUR, max(np.quantile(age, 0.98) / 200, HOUR))
            loss = (cohorts.end[pairs + 1] - cohorts.start[pairs]) / np.minimum(age / 16, old)
            absorbed = pairs[np.argsort(loss, kind="stable")[: len(pairs) // 4]] + 1
            cohorts = cohorts.merged(np.delete(np.arange(len(cohorts)), absorbed))
        return cohorts

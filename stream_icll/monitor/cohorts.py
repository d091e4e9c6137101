"""The stream's history as sums over cohorts: groups of transactions that are close in time."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY, HOUR
from stream_icll.monitor.observations import Scored, StatusChanges
from stream_icll.schema.actions import Action, first_status
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict

COHORT_ROWS = 256  # a change is dated to a cohort, so they are small
COHORT_TIME = DAY  # so that a slow stream still has a cohort a day
MAX_COHORTS = 1_280  # bounds the state, and the cost of a check, which reads every cohort
# An absurd amount would swallow the others in a floating-point sum, and keep them when it is reversed.
MAX_AMOUNT = 1e15

# How wide a cohort may grow as it ages. These only rank the candidates for merging.
WIDTH_PER_AGE = 1 / 16  # the latest minutes stay fine, to date a change
HOURLY_AGE = 14 * DAY  # two weeks stay near hourly, to know the daily and weekly seasonality
CHART_COHORTS = 200  # over the whole history, which then stays fine enough to draw
HISTORY_QUANTILE = 0.98  # of the ages, taken as the history's length so that stray dates do not stretch it
MERGED_SHARE = 1 / 4  # of the pairs at once, so that merging is seldom needed

_STORED_AS = {"warm_rows": "trusted", "score_sum": "score"}  # the others are stored under their own names


def plausible_amounts(amounts: np.ndarray) -> np.ndarray:
    """The amounts, with zero for those that are missing or absurd."""
    return np.where(np.abs(amounts) < MAX_AMOUNT, amounts, 0)


@dataclass
class Cohorts(Columns):
    """One row of sums for each cohort, oldest first.

    Only `start` decides which cohort a time falls in, so a late label finds its transaction's.
    """

    start: np.ndarray
    end: np.ndarray
    rows: np.ndarray
    warm_rows: np.ndarray  # scored after the model's warm-up
    score_sum: np.ndarray  # over the warm rows
    alerts: np.ndarray
    void: np.ndarray  # rows whose outcome will never be known
    void_alerts: np.ndarray
    frauds: np.ndarray
    caught: np.ndarray  # frauds that raised an alert
    fraud_amount: np.ndarray
    caught_amount: np.ndarray
    promised: np.ndarray  # summed scores of the alerts that have been, or could yet be, confirmed as fraud
    blocked: np.ndarray  # and not since approved or labelled
    blocked_score: np.ndarray
    blocked_amount: np.ndarray
    held: np.ndarray  # held-out rows whose outcome can be known
    held_amount: np.ndarray
    held_frauds: np.ndarray
    held_fraud_amount: np.ndarray

    @classmethod
    def starting_at(cls, starts: list[float]) -> Self:
        """Cohorts in which nothing has been counted yet."""
        cohorts = cls(*np.zeros((len(fields(cls)), len(starts))))
        cohorts.start[:] = starts
        cohorts.end[:] = starts
        return cohorts

    def with_scored(self, scored: Scored, now: float) -> Self:
        """Count transactions, in place where no new cohort is needed."""
        # A transaction dated in the future is counted, but neither starts nor extends a cohort.
        past_times = np.sort(scored.time[scored.time <= now])
        starts = self._new_starts(past_times)
        cohorts = self.concat([self, self.starting_at(starts)]) if starts else self
        if len(cohorts):
            np.maximum.at(cohorts.end, cohorts._index_of(past_times), past_times)
            cohorts._count_scored(scored)
        while len(cohorts) > MAX_COHORTS:
            cohorts = cohorts._coarsened()
        return cohorts

    def count_status_changes(self, changes: StatusChanges) -> None:
        """Count labels, in place. A reversal takes back what the earlier label added."""
        fraud = _net_change(changes, Status.FRAUD)
        was_void = _is_void(changes.previous, changes.action)
        void = _is_void(changes.status, changes.action).astype(np.int8) - was_void
        relevant = np.flatnonzero(fraud | void | changes.alert)
        if not len(self) or not len(relevant):
            return
        fraud = fraud[relevant]
        void = void[relevant]
        alert = changes.alert[relevant]
        amount = fraud * plausible_amounts(changes.amount[relevant])
        index = self._index_of(changes.time[relevant])
        _add_at(self.void, index, void)
        _add_at(self.void_alerts, index, void * alert)
        _add_at(self.frauds, index, fraud)
        _add_at(self.caught, index, fraud * alert)
        _add_at(self.fraud_amount, index, amount)
        _add_at(self.caught_amount, index, amount * alert)
        alerts = changes[relevant[alert]]
        for status, sign in [(alerts.previous, -1), (alerts.status, 1)]:
            self._count_alerts(index[alert], alerts.action, alerts.score, alerts.amount, status, sign)

    def merged(self, firsts: np.ndarray) -> Self:
        """Join each cohort in `firsts` with those that follow it, up to the next."""
        merged = self.summed(firsts)
        merged.start = self.start[firsts]
        merged.end = np.maximum.reduceat(self.end, firsts)
        return merged

    def state(self) -> StateDict:
        return {_STORED_AS.get(name, name): sums.copy() for name, sums in vars(self).items()}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(*(state[_STORED_AS.get(each.name, each.name)].copy() for each in fields(cls)))

    def _index_of(self, times: np.ndarray) -> np.ndarray:
        """The cohort of each time. A time before the first cohort falls in it."""
        return np.searchsorted(self.start[1:], times, "right")

    def _count_scored(self, scored: Scored) -> None:
        warm = ~scored.warming_up.astype(bool)
        index = self._index_of(scored.time)
        _add_at(self.rows, index)
        _add_at(self.warm_rows, index, warm)
        _add_at(self.score_sum, index, np.where(warm & np.isfinite(scored.score), scored.score, 0))
        _add_at(self.alerts, index, scored.alert)
        alerts = np.flatnonzero(scored.alert)
        action = scored.action[alerts]
        status = first_status(action)
        self._count_alerts(index[alerts], action, scored.score[alerts], scored.amount[alerts], status, 1)

    def _count_alerts(
        self,
        index: np.ndarray,
        action: np.ndarray,
        score: np.ndarray,
        amount: np.ndarray,
        status: np.ndarray,
        sign: int,
    ) -> None:
        """Add alerts that have this status, or take them away."""
        confirmable = (status == Status.WAITING) | (status == Status.MATURED) | (status == Status.FRAUD)
        _add_at(self.promised, index, sign * confirmable * score)
        if (action == Action.REVIEW).all():
            return
        amount = np.abs(plausible_amounts(amount))
        blocked = sign * ((action == Action.BLOCK) & (status == Status.DECLINED))
        _add_at(self.blocked, index, blocked)
        _add_at(self.blocked_score, index, blocked * score)
        _add_at(self.blocked_amount, index, blocked * amount)
        held = sign * ((action == Action.HOLD_OUT) & ~_is_void(status, action))
        _add_at(self.held, index, held)
        _add_at(self.held_amount, index, held * amount)
        held_fraud = held * (status == Status.FRAUD)
        _add_at(self.held_frauds, index, held_fraud)
        _add_at(self.held_fraud_amount, index, held_fraud * amount)

    def _new_starts(self, times: np.ndarray) -> list[float]:
        """Cut sorted times wherever a cohort is full or a day old, but never between equal times."""
        # `start`, `end` and `free_rows` describe the cohort being filled, from `times[cut]` on.
        if len(self):
            start = self.start[-1]
            end = self.end[-1]
            free_rows = max(COHORT_ROWS - int(self.rows[-1]), 0)
            # An earlier cut would part transactions that are already counted from their labels.
            earliest_cut = int(times.searchsorted(end, "right"))
        else:
            start = end = -np.inf
            free_rows = COHORT_ROWS
            earliest_cut = 0
        starts: list[float] = []
        cut = 0
        while True:
            full_at = cut + free_rows
            if cut < full_at <= len(times):
                end = max(end, times[full_at - 1])
            cut_by_size = max(full_at, int(times.searchsorted(end, "right")))
            cut_by_age = int(times.searchsorted(start + COHORT_TIME))
            cut = max(min(cut_by_size, cut_by_age), earliest_cut)
            if cut >= len(times) or times[cut] <= start:
                return starts
            start = end = times[cut]
            free_rows = COHORT_ROWS
            starts.append(start)

    def _coarsened(self) -> Self:
        """Merge the pairs of neighbours that are narrowest for their age."""
        left = np.arange(0, len(self) - 1, 2)
        width = self.end[left + 1] - self.start[left]
        age = self.end[-1] - self.start[left]
        narrowest_first = np.argsort(width / _tolerable_width(age), kind="stable")
        absorbed = left[narrowest_first[: int(len(left) * MERGED_SHARE)]] + 1
        return self.merged(np.delete(np.arange(len(self)), absorbed))


def _tolerable_width(age: np.ndarray) -> np.ndarray:
    drawable = max(np.quantile(age, HISTORY_QUANTILE) / CHART_COHORTS, HOUR)
    when_old = np.clip(HOUR * (age / HOURLY_AGE) ** 2, HOUR, drawable)
    return np.minimum(age * WIDTH_PER_AGE, when_old)


def _is_void(status: np.ndarray, action: np.ndarray) -> np.ndarray:
    """The outcome will never be known, and no hold-out stands for it."""
    return (status == Status.VOID) | ((status == Status.DECLINED) & (action != Action.BLOCK))


def _net_change(changes: StatusChanges, status: Status) -> np.ndarray:
    """1 where a transaction took this status, -1 where it lost it, and otherwise 0."""
    return (changes.status == status).astype(np.int8) - (changes.previous == status)


def _add_at(column: np.ndarray, index: np.ndarray, weights: np.ndarray | None = None) -> None:
    """Add each weight, or else 1, to the column at its index."""
    sums = np.bincount(index, weights)
    column[: len(sums)] += sums

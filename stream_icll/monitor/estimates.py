"""The rates that people are shown, estimated so as to allow for the labels still to come."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from stream_icll.columns import Columns
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.series import prefix_sums, suffix_sums

RECENT_FRAUDS = 100  # behind each headline rate, which is then good to about a fifth
MIN_REPORTED = 0.1  # with a smaller share of frauds reported, a rate is mostly guesswork
MAX_VOID_ALERTS = 0.5  # with a larger share of alerts that have no outcome, the rest cannot speak for them
MAX_POOLED_PERIODS = 5  # more would blur a change over too much of a chart

RATES_FROM_LABELS = ("confirmed", "low", "high", "precision", "recall")
RATES_FROM_SCORES = ("expected", "alert_rate")


@dataclass
class RateCounts(Columns):
    """The numerators and denominators of the rates, by period. Every column can be summed over periods."""

    rows: np.ndarray
    warm_rows: np.ndarray
    score_sum: np.ndarray
    alerts: np.ndarray
    frauds: np.ndarray
    caught: np.ndarray
    doubt: np.ndarray  # the margin of error of the frauds that the hold-out stands for
    void_alerts: np.ndarray
    knowable_rows: np.ndarray  # all but those whose outcome will never be known
    # The knowable rows and alerts, scaled down to the share of frauds reported so far.
    reported_rows: np.ndarray
    reported_alerts: np.ndarray

    @classmethod
    def by_cohort(cls, monitor: Monitor) -> Self:
        completed = monitor.completed()
        cohorts = completed.cohorts
        reported_share = monitor.reported()
        knowable_rows = cohorts.rows - cohorts.void
        return cls(
            rows=cohorts.rows,
            warm_rows=cohorts.warm_rows,
            score_sum=cohorts.score_sum,
            alerts=cohorts.alerts,
            frauds=cohorts.frauds,
            caught=cohorts.caught,
            doubt=completed.doubt,
            void_alerts=cohorts.void_alerts,
            knowable_rows=knowable_rows,
            reported_rows=reported_share * knowable_rows,
            reported_alerts=reported_share * (cohorts.alerts - cohorts.void_alerts),
        )

    def pooled(self) -> Self:
        """Add a few earlier periods to each that has few frauds, whose ratios would be mostly noise."""
        stop = np.arange(1, len(self) + 1)
        frauds_before = prefix_sums(self.frauds)
        with_enough_frauds = frauds_before.searchsorted(frauds_before[stop] - RECENT_FRAUDS) - 1
        first = np.clip(with_enough_frauds, stop - MAX_POOLED_PERIODS, stop - 1).clip(min=0)
        sums = {name: prefix_sums(column) for name, column in vars(self).items()}
        return type(self)(**{name: before[stop] - before[first] for name, before in sums.items()})

    def rates(self) -> dict[str, np.ndarray]:
        """Each rate by period; NaN where it is unknown."""
        labelled = self.reported_rows > MIN_REPORTED * self.knowable_rows
        exposure = np.where(labelled, self.reported_rows, 0)
        frauds = np.maximum(self.frauds, 0)
        low, high = _poisson_interval(frauds)
        # A model that is warming up raises no alerts, so it has no precision or recall.
        measurable = (exposure > 0) & (self.warm_rows > 0)
        measurable &= self.void_alerts <= MAX_VOID_ALERTS * self.alerts
        return {
            "confirmed": _share(frauds, exposure),
            "low": _share(low - self.doubt, exposure),
            "high": _share(high + self.doubt, exposure),
            "expected": _share(self.score_sum, self.warm_rows),
            "alert_rate": _share(self.alerts, self.rows),
            "precision": _share(self.caught, np.where(measurable, self.reported_alerts, 0)),
            "recall": _share(self.caught, np.where(measurable, frauds, 0)),
        }


def recent_rates(monitor: Monitor) -> dict[str, float]:
    """The rates over the latest transactions that hold enough frauds to tell; NaN where unknown."""
    counts = RateCounts.by_cohort(monitor)
    if not len(counts):
        return dict.fromkeys(RATES_FROM_LABELS + RATES_FROM_SCORES, np.nan)
    by_scores = counts[_first_recent(counts.score_sum) :]
    by_labels = counts[_first_recent(counts.frauds) :]
    # Leave out the newest rows, which labels cannot speak for yet.
    labelled = np.count_nonzero(by_labels.reported_rows > MIN_REPORTED * by_labels.rows)
    by_labels = by_labels[: max(labelled, 1)]
    return _overall_rates(by_labels, RATES_FROM_LABELS) | _overall_rates(by_scores, RATES_FROM_SCORES)


def _first_recent(frauds: np.ndarray) -> int:
    """The last period from which on there are `RECENT_FRAUDS`, or else the first."""
    return max(int(np.count_nonzero(suffix_sums(frauds) >= RECENT_FRAUDS)) - 1, 0)


def _overall_rates(counts: RateCounts, names: tuple[str, ...]) -> dict[str, float]:
    rates = counts.summed(np.array([0])).rates()
    return {name: float(rates[name][0]) for name in names}


def _poisson_interval(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% Jeffreys interval for the mean of each Poisson count."""
    low = np.where(counts > 0, gammaincinv(counts + 0.5, 0.025), 0)
    high = gammaincinv(counts + 0.5, 0.975)
    return low, high


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.clip(part / np.where(whole > 0, whole, np.nan), 0, 1)

"""The rates that people are shown, estimated so as to allow for the labels still to come."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaincinv

from stream_icll.columns import Columns
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.series import RateSeries, prefix_sums, suffix_sums
from stream_icll.monitor.unseen import Completed

FRAUDS_PER_POINT = 15  # of a chart, for a standard error of about a quarter
RECENT_FRAUDS = 100  # behind each headline rate, which is then good to about a fifth
MIN_REPORTED = 0.1  # with a smaller share of frauds reported, a rate is mostly guesswork
MIN_CHARTED = 0.5  # and a period's earliest rows would speak for all of it
UNREPORTED_DOUBT = 0.5  # by which the rate of the part that is not reported yet may differ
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
    # The rows again, by the lowest and the highest share that may have been reported.
    least_reported_rows: np.ndarray
    most_reported_rows: np.ndarray

    @classmethod
    def by_cohort(cls, monitor: Monitor, completed: Completed) -> Self:
        return cls.within_bounds(completed, *monitor.feed.reported_bounds(monitor.cohorts, monitor.delays))

    @classmethod
    def within_bounds(cls, completed: Completed, least: np.ndarray, most: np.ndarray) -> Self:
        """Given bounds on the share of each cohort's frauds that have been reported."""
        cohorts = completed.cohorts
        reported_share = (least + most) / 2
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
            least_reported_rows=least * knowable_rows,
            most_reported_rows=most * knowable_rows,
        )

    def pooled(self) -> Self:
        """Add a few earlier periods to each that has few frauds, whose ratios would be mostly noise."""
        stop = np.arange(1, len(self) + 1)
        frauds_before = prefix_sums(self.frauds)
        with_enough_frauds = frauds_before.searchsorted(frauds_before[stop] - RECENT_FRAUDS) - 1
        first = np.clip(with_enough_frauds, stop - MAX_POOLED_PERIODS, stop - 1).clip(min=0)
        sums = {name: prefix_sums(column) for name, column in vars(self).items()}
        return type(self)(**{name: before[stop] - before[first] for name, before in sums.items()})

    def rates(self, dispersion: float = 1.0, min_reported: float = MIN_REPORTED) -> dict[str, np.ndarray]:
        """Each rate by period; NaN where it is unknown. The band allows for frauds that come `dispersion` at a time."""
        labelled = self.reported_rows > min_reported * self.knowable_rows
        exposure = np.where(labelled, self.reported_rows, 0)
        frauds = np.maximum(self.frauds, 0)
        low, high = dispersion * np.array(poisson_interval(frauds / dispersion))
        unreported = UNREPORTED_DOUBT * (1 - _share(exposure, self.knowable_rows))
        # A model that is warming up raises no alerts, so it has no precision or recall.
        measurable = (exposure > 0) & (self.warm_rows > 0)
        measurable &= self.void_alerts <= MAX_VOID_ALERTS * self.alerts
        return {
            "confirmed": _share(frauds, exposure),
            "low": _share((low - self.doubt) * (1 - unreported), self.most_reported_rows * labelled),
            "high": _share(
                (high + self.doubt) * (1 + unreported),
                np.maximum(self.least_reported_rows, exposure / 4) * labelled,
            ),
            "expected": _share(self.score_sum, self.warm_rows),
            "alert_rate": _share(self.alerts, self.rows),
            "precision": _share(self.caught, np.where(measurable, self.reported_alerts, 0)),
            "recall": _share(self.caught, np.where(measurable, frauds, 0)),
        }


class Headlines(NamedTuple):
    """Rates, and the periods that they are of; NaN where unknown."""

    rates: dict[str, float]
    labels_from: float
    labels_until: float
    scores_from: float


def dispersion_of(counts: RateCounts, cohorts: Cohorts) -> float:
    """The variance of a count of frauds, as a multiple of a Poisson count's."""
    known = np.flatnonzero(counts.reported_rows > 0)
    if not len(known) or counts.frauds.sum() <= 0:
        return 1.0
    whole = np.ones(len(cohorts))
    series = RateSeries(
        cohorts.start, cohorts.end, counts.rows, counts.frauds, counts.reported_rows, whole, whole
    )
    return series[known].dispersion(FRAUDS_PER_POINT)


def headlines(
    counts: RateCounts, cohorts: Cohorts, dispersion: float = 1.0, *, recent: bool = True
) -> Headlines:
    """Of these cohorts or, if `recent`, of the latest of them that hold enough frauds to tell."""
    if not len(counts):
        return Headlines(dict.fromkeys(RATES_FROM_LABELS + RATES_FROM_SCORES, np.nan), np.nan, np.nan, np.nan)
    scores_from = _first_recent(counts.score_sum) if recent else 0
    labels_from = _first_recent(counts.frauds) if recent else 0
    # Leave out the newest rows, which labels cannot speak for yet.
    labelled = np.flatnonzero(counts.reported_rows > MIN_REPORTED * counts.rows)
    last = max(labels_from, int(labelled.max(initial=0)))
    rates = _overall_rates(counts[labels_from : last + 1], RATES_FROM_LABELS, dispersion)
    rates |= _overall_rates(counts[scores_from:], RATES_FROM_SCORES, dispersion)
    return Headlines(rates, cohorts.start[labels_from], cohorts.end[last], cohorts.start[scores_from])


def recent_rates(monitor: Monitor) -> dict[str, float]:
    return headlines(RateCounts.by_cohort(monitor, monitor.completed()), monitor.cohorts).rates


def _first_recent(frauds: np.ndarray) -> int:
    """The last period from which on there are `RECENT_FRAUDS`, or else the first."""
    return max(int(np.count_nonzero(suffix_sums(frauds) >= RECENT_FRAUDS)) - 1, 0)


def _overall_rates(counts: RateCounts, names: tuple[str, ...], dispersion: float) -> dict[str, float]:
    rates = counts.summed(np.array([0])).rates(dispersion)
    return {name: float(rates[name][0]) for name in names}


def poisson_interval(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% Jeffreys interval for the mean of each Poisson count."""
    low = np.where(counts > 0, gammaincinv(counts + 0.5, 0.025), 0)
    high = gammaincinv(counts + 0.5, 0.975)
    return low, high


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.clip(part / np.where(whole > 0, whole, np.nan), 0, 1)

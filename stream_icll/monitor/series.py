"""A rate by cohort, and what is ordinary for it: its overdispersion, and its daily and weekly seasonality."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import rel_entr

from stream_icll.columns import Columns
from stream_icll.durations import DAY

WEEK = 7 * DAY
EPSILON = 1e-9  # in place of a divisor of zero

# A direction is the sign of a move.
RISE = 1
FALL = -1

# Lower over upper bound: then they hide a fifth of the events at most, less than a halving.
TIGHT_BOUNDS = 0.8

MIN_BIN_EVENTS = 4.0  # expected in a bin, so that few bins are empty
MIN_BINS = 12  # wider bins would leave too few to measure a variance on
DISPERSION_Z = 3  # standard errors above 1, so that chance alone seldom raises a threshold

SEASONS = ((DAY, 7), (WEEK, 4))  # periods, and how many earlier ones are compared: a week's and a month's
SEASONAL_Z = 2.5  # standard deviations, so that noise in earlier periods seldom excuses a real change


def divergence(share: Any, expected: Any) -> Any:
    """Kullback and Leibler's, of one share from another: the log likelihood ratio for each event."""
    return rel_entr(share, expected) + rel_entr(np.maximum(1 - share, 0), 1 - expected)


def suffix_sums(values: np.ndarray) -> np.ndarray:
    """The sum from each position to the end.

    >>> suffix_sums(np.array([1, 2, 3]))
    array([6, 5, 3])
    """
    return values[::-1].cumsum()[::-1]


def prefix_sums(values: np.ndarray) -> np.ndarray:
    """The sum before each position, and then the total.

    >>> prefix_sums(np.array([1, 2, 3]))
    array([0, 1, 3, 6])
    """
    return np.append(0, values.cumsum())


@dataclass
class RateSeries(Columns):
    """`events` among `trials` by cohort, such as frauds among transactions, while labels are still coming."""

    start: np.ndarray
    end: np.ndarray
    rows: np.ndarray
    events: np.ndarray
    trials: np.ndarray
    # Bounds on the share of a cohort's events that have had time to be reported.
    min_reported: np.ndarray
    max_reported: np.ndarray

    def exposure(self) -> np.ndarray:
        """The trials, scaled by the best guess of the share reported."""
        return self.trials * (self.min_reported + self.max_reported) / 2

    def conservative_exposure(self, direction: int) -> np.ndarray:
        """The trials, scaled by the bound that makes a move in this direction look smallest."""
        return self.trials * (self.max_reported if direction == RISE else self.min_reported)

    def usable_for(self, direction: int) -> Self:
        """For a fall, leave out the youngest cohorts if their bounds are so wide that they could only hide it."""
        if direction == RISE:
            return self
        tight = np.flatnonzero(self.min_reported >= TIGHT_BOUNDS * self.max_reported)
        return self[: tight.max(initial=0) + 1]

    def rate(self) -> float:
        return float(self.events.sum() / max(self.exposure().sum(), EPSILON))

    def observed_until(self) -> float:
        """The end of the last cohort that may be at least half reported."""
        half_reported = int(np.count_nonzero(self.max_reported >= 0.5))
        return float(self.end[max(half_reported - 1, 0)])

    def dispersion(self, scale: float) -> float:
        """The variance of a count of about `scale` events, as a multiple of a Poisson count's; at least 1."""
        exposure = self.exposure()
        rate = self.rate()
        expected = rate * exposure
        expected_before = rate * (exposure.cumsum() - exposure)
        widest_bin = max(MIN_BIN_EVENTS, min(scale, expected_before[-1] / MIN_BINS))
        dispersion = 1.0
        for bin_events in {MIN_BIN_EVENTS, widest_bin}:
            firsts = np.flatnonzero(np.diff(expected_before // bin_events, prepend=-1))
            # The last bin is left out, since it is not full.
            binned_events = np.add.reduceat(self.events, firsts)[:-1]
            binned_expected = np.add.reduceat(expected, firsts)[:-1]
            dispersion = max(dispersion, _significant_dispersion(binned_events, binned_expected))
        return dispersion

    def seasonal_factor(self, starts: np.ndarray, direction: int, normal_rate: float = 1.0) -> np.ndarray:
        """The factor by which the rate ordinarily moves in `direction`, from each of `starts` to the end.

        The same hours of earlier days, and of earlier weeks, are set against all the time since them.
        """
        totals = _PeriodTotals(self)
        starts = starts[:, None]
        end = self.end[-1]
        if self.start[-1] == end:
            # Ties in time make a cohort an instant, which stands for the whole step up to the next.
            end += np.diff(self.start[-2:]).sum()
        factors = []
        for period, repeats in SEASONS:
            lags = period * (np.ceil((end - starts) / period) + np.arange(repeats))
            events, exposure = totals.between(starts - lags, end - lags)
            all_events, all_exposure = totals.between(starts - lags[:, -1:], starts)
            expected = exposure * all_events / np.maximum(all_exposure, EPSILON)
            if period == WEEK and direction == RISE:
                # A first weekend that passed for a wave is missing from the normal rate, but not from here.
                expected = np.minimum(expected, exposure * normal_rate)
            significant = direction * (events - expected) > SEASONAL_Z * np.sqrt(expected)
            factors.append(np.where(significant, (events + 1) / (expected + 1), 1.0))
        return np.max(factors, axis=0) if direction == RISE else np.min(factors, axis=0)


class _PeriodTotals:
    """A series' events and exposure over any periods, taking each cohort's as spread evenly in time."""

    def __init__(self, series: RateSeries) -> None:
        self._edges = np.append(series.start, np.nextafter(series.end[-1], np.inf))
        self._events = prefix_sums(series.events)
        self._exposure = prefix_sums(series.exposure())

    def between(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events and the exposure, each summed over a row of periods."""
        return self._sum(self._events, starts, ends), self._sum(self._exposure, starts, ends)

    def _sum(self, cumulative: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        by_period = np.interp(ends, self._edges, cumulative) - np.interp(starts, self._edges, cumulative)
        return by_period.sum(axis=1)


def _significant_dispersion(events: np.ndarray, expected: np.ndarray) -> float:
    """The dispersion of binned counts, or 1 if chance could explain it."""
    bins = len(events)
    if bins <= 2:
        return 1.0
    # Neighbours are compared with each other, so that a slow trend is not taken for overdispersion.
    poisson_variance = 1 / expected[1:] + 1 / expected[:-1]
    dispersion = np.mean(np.diff(events / expected) ** 2 / poisson_variance)
    standard_error = np.sqrt(3 / bins)  # of a mean of squared successive differences
    return float(dispersion) if dispersion > 1 + DISPERSION_Z * standard_error else 1.0

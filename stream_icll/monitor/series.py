"""A rate by cohort, and what is ordinary for it: its clumping and its daily and weekly rhythm."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY

WEEK = 7 * DAY


def tails(values: np.ndarray) -> np.ndarray:
    """
    >>> tails(np.array([1, 2, 3]))
    array([6, 5, 3])
    """
    return values[::-1].cumsum()[::-1]


@dataclass
class Series(Columns):
    """`events` among `trials`, of which a share between `least` and `most` has had time to show."""

    start: np.ndarray
    end: np.ndarray
    rows: np.ndarray
    events: np.ndarray
    trials: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def exposure(self, direction: int = 0) -> np.ndarray:
        """The trials that have shown: at best guess, or at the bound that makes a move look smallest."""
        if direction:
            return self.trials * (self.most if direction > 0 else self.least)
        return self.trials * (self.least + self.most) / 2

    def telling(self, direction: int) -> Self:
        """Leave out the youngest cohorts if their bounds are so wide that they could only hide a fall."""
        if direction > 0:
            return self
        return self[: np.flatnonzero(self.least >= 0.8 * self.most).max(initial=0) + 1]

    def rate(self) -> float:
        return float(self.events.sum() / max(self.exposure().sum(), 1e-9))

    def clumping(self, scale: float) -> float:
        """The variance of about `scale` events, as a multiple of that of independent ones; at least 1."""
        exposure, rate = self.exposure(), self.rate()
        expected = rate * (exposure.cumsum() - exposure)
        worst = 1.0
        for size in {4.0, max(4.0, min(scale, expected[-1] / 12))}:
            blocks = np.flatnonzero(np.diff(expected // size, prepend=-1))
            events, due = (np.add.reduceat(each, blocks)[:-1] for each in (self.events, rate * exposure))
            if len(events) > 2:
                # Neighbours are compared with each other, so that a slow trend is not taken for clumping.
                ratio = np.mean(np.diff(events / due) ** 2 / (1 / due[1:] + 1 / due[:-1]))
                if ratio > 1 + 3 * np.sqrt(3 / len(events)):
                    worst = max(worst, float(ratio))
        return worst

    def rhythm(self, starts: np.ndarray, direction: int, normal: float = 1.0) -> np.ndarray:
        """The factor by which the rate ordinarily moves in `direction` from each of `starts` to the end."""
        end = self.end[-1]
        edges = np.append(self.start, np.nextafter(end, np.inf))
        sums = [np.append(0.0, each.cumsum()) for each in (self.events, self.exposure())]
        starts = starts[:, None]

        def between(first: np.ndarray, last: np.ndarray) -> list[np.ndarray]:
            return [(np.interp(last, edges, s) - np.interp(first, edges, s)).sum(axis=1) for s in sums]

        # Ties in time make a cohort an instant, which stands for the whole step up to the next.
        end += np.diff(self.start[-2:]).sum() if self.start[-1] == end else 0
        usual = []
        for period, repeats in (DAY, 7), (WEEK, 4):
            lags = period * (np.ceil((end - starts) / period) + np.arange(repeats))
            events, exposure = between(starts - lags, end - lags)
            all_events, all_exposure = between(starts - lags[:, -1:], starts)
            due = exposure * all_events / np.maximum(all_exposure, 1e-9)
            if period == WEEK and direction > 0:
                # A first weekend that passed for a wave is missing from the normal rate, but not from here.
                due = np.minimum(due, exposure * normal)
            clear = direction * (events - due) > 2.5 * np.sqrt(due)
            usual.append(np.where(clear, (events + 1) / (due + 1), 1.0))
        return (np.maximum if direction > 0 else np.minimum)(*usual)

"""Watch one rate for a doubling or a halving.

The test is CUSUM's: the likelihood ratio of a change at the best cohort. It is worked out afresh from the
cohorts at every check, since late labels keep rewriting them, and the rate before is estimated with it.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import xlogy

from stream_icll.durations import DAY
from stream_icll.monitor.incidents import Change, Kind
from stream_icll.monitor.series import WEEK, Series, tails

DIRECTIONS: dict[Kind, int] = {"fraud_rise": 1, "fraud_fall": -1, "expected_rise": 1, "precision_fall": -1}
# Chance gets at most one false rise in this many rows or this much time, whichever is longer.
PATIENCE_ROWS, PATIENCE_TIME = 750_000, 7 * DAY
RARER = 3.0  # added to the threshold of the other signals, which leaves them a twentieth as many each
BASELINE_TIME, BASELINE_EVENTS, FEWEST_EVENTS = 35 * DAY, 500, 30
SETTLE_TIME = 14 * DAY


@dataclass
class RateWatch:
    kinds: list[Kind]
    change: Change | None = None
    normal: float = 0.0  # the rate outside changes
    suspicious: bool = False  # the evidence is halfway to an alarm
    normal_since: float = -np.inf
    past: list[tuple[float, float]] = field(default_factory=list)  # waves, kept out of the baseline
    free_from: float = -np.inf  # no new change can start earlier

    def check(self, series: Series, floor: float = 0.0) -> Change | None:
        """Return the change under way, or just ended. A rise counts from `floor` if that is the higher."""
        self.suspicious = False
        if len(series) < 2:
            return None
        if self.change:
            return self._follow(self.change, series)
        calm = self._calm(series)
        self.normal = calm.rate()
        if calm.events.sum() >= FEWEST_EVENTS:
            changes = (self._find(kind, calm, series, floor) for kind in self.kinds)
            self.change = next(filter(None, changes), None)
        return self.change

    def _calm(self, series: Series) -> Series:
        recent = min(
            series.start.searchsorted(series.end[-1] - BASELINE_TIME),
            max(np.count_nonzero(tails(series.events) > BASELINE_EVENTS) - 1, 0),
        )
        calm = series[max(recent, series.start.searchsorted(self.normal_since)) :]
        for start, end in self.past:
            if len(calm) and end > calm.start[0]:
                calm = calm[(calm.start < start) | (calm.start >= end)]
        return calm

    def _find(self, kind: Kind, calm: Series, whole: Series, floor: float) -> Change | None:
        direction = DIRECTIONS[kind]
        calm, whole = calm.telling(direction), whole.telling(direction)
        after, exposed = tails(calm.events), tails(calm.exposure(direction))
        before, earlier = after[0] - after, exposed[0] - exposed
        # The odds that an event falls after each cohort's start rather than before it, if nothing changed.
        odds = exposed / np.maximum(earlier, 1e-9)
        threshold = _threshold(calm) + RARER * (kind != "fraud_rise")

        def evidence(at: np.ndarray | slice, odds: np.ndarray) -> np.ndarray:
            gain = after[at] * direction * np.log(2)
            return gain - after[0] * np.log((1 + 2.0**direction * odds) / (1 + odds))

        allowed = (before >= FEWEST_EVENTS) & (odds <= 1) & (calm.start >= self.free_from)
        strength = allowed * evidence(slice(None), odds)
        self.suspicious |= bool(threshold / 2 < strength.max() <= threshold)
        at = np.flatnonzero(strength > threshold)
        if not len(at):
            return None

        # What follows can only excuse a change, so a steady stream never pays for it.
        usual = odds[at] * whole.rhythm(calm.start[at], direction, self.normal)
        usual *= np.maximum(floor * earlier[at] / before[at], 1) if direction > 0 else 1
        if whole.end[-1] - whole.start[0] < WEEK + DAY:
            # The rhythm is not known yet. Its commonest form is fraud going on while customers sleep,
            # so for now events per hour must have moved as well as events per transaction.
            hours = tails(np.diff(calm.start, append=calm.end[-1]).clip(max=DAY) * calm.most)
            by_time = hours[at] / np.maximum(hours[0] - hours[at], 1e-9)
            usual = np.maximum(usual, by_time) if direction > 0 else np.minimum(usual, by_time)
        strength = evidence(at, usual)
        # Left free, the size of the change dates it better than an assumed doubling does.
        fit = xlogy(after[at], after[at] * (1 + 1 / np.maximum(usual, 1e-9)))
        fit += xlogy(before[at], before[at] * (1 + usual))
        best = np.argmax(np.where(strength > threshold, fit, -np.inf))
        first = at[best]
        # Clumps have a heavier tail than their variance alone would give them, hence the power.
        if strength.max() <= threshold * calm[:first].clumping(before[first] * odds[first]) ** 1.15:
            return None
        self.normal, rate = (min(part.rate(), 1.0) for part in (calm[:first], calm[first:]))
        return Change(kind, float(calm.start[first]), _seen(calm), None, self.normal, rate)

    def _follow(self, change: Change, series: Series) -> Change | None:
        """End the change once the rate is back, or has stayed long enough to be the new normal."""
        since = series[series.end.searchsorted(change.start) :]
        if not len(since):
            return None
        seen, end = _seen(since), _return(change, series)
        during = since if end is None else since[: max(since.start.searchsorted(end), 1)]
        self.change = change = replace(change, seen=seen, after=min(during.rate(), 1.0))
        if end is not None:
            self.past = [*self.past[-15:], (change.start, end)]
            self.change, self.free_from = None, seen
            return replace(change, end=end)
        events = max(since.events.sum(), self.normal * since.exposure().sum())
        if seen - change.start >= SETTLE_TIME and events >= 3 * FEWEST_EVENTS:
            sure = since.telling(-1)
            lately = sure[tails(sure.rows) <= max(sure.rows.sum() / 8, sure.rows[-1])].rate()
            if abs(lately - during.rate()) < abs(lately - self.normal):
                self.change, self.normal_since, self.free_from = None, change.start, seen
                return replace(change, end=seen, settled=True)
        return change


def _return(change: Change, series: Series) -> float | None:
    """When the rate went back to what it was before the change, if it has."""
    direction = -DIRECTIONS[change.kind]
    series, first = series.telling(direction), int(series.end.searchsorted(change.start))
    since = series[first + 1 :]
    if not len(since) or not change.before or change.after is None:
        return None
    events, due = tails(since.events), change.before * tails(since.exposure(direction))
    # Set against less than the change, so that one that has merely eased does not flap; but a blip, back to
    # normal for most of its life, is dismissed as quickly as it was raised.
    size = max(change.after / change.before, 0.01) ** -direction
    blip = (due > due[0] / 2) & (direction * (events - 1.15**-direction * due) > 0)
    ratio = np.where(blip, 2, np.clip(size**0.6, 1.4, 2)) ** -direction
    threshold = _threshold(series)
    if np.max((ratio - 1) * due - events * np.log(ratio)) <= threshold:
        return None
    due *= series.rhythm(since.start, direction)
    evidence = (ratio - 1) * due - events * np.log(ratio)
    best = evidence.argmax()
    clear = evidence[best] > threshold * series[: first + 1].clumping(due[best])
    return float(since.start[best]) if clear else None


def _threshold(series: Series) -> float:
    """By chance, a CUSUM for a doubling passes h about once in exp(h) / (1 - log 2) events."""
    rows = max(float(series.rows @ series.most), 1.0)
    elapsed = max(series.end[-1] - series.start[0], 1.0)
    patience = max(PATIENCE_ROWS, PATIENCE_TIME * series.rows.sum() / elapsed)
    return float(np.log(max((1 - np.log(2)) * patience * series.events.sum() / rows, 200)))


def _seen(series: Series) -> float:
    """The end of the last cohort that is mostly reported."""
    return float(series.end[max(int(np.count_nonzero(series.most >= 0.5)) - 1, 0)])

"""Watch one rate: keep its baseline, and follow each change from its start to its end."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stream_icll.durations import DAY
from stream_icll.monitor.cusum import MIN_EVENTS, ChangePointTest, find_easing, find_recovery
from stream_icll.monitor.gradual import LONGEST_BASELINE, find_gradual_rise
from stream_icll.monitor.incidents import Change, Kind
from stream_icll.monitor.series import FALL, RateSeries, suffix_sums
from stream_icll.serialization import StateDict

# The baseline reaches back far enough for both.
BASELINE_TIME = 35 * DAY  # whole weeks, so that every weekday weighs the same
BASELINE_EVENTS = 500  # for a standard error of under 5% of the rate
MAX_PAST_CHANGES = 16  # bounds the state

# A change becomes the new normal once it has lasted for both.
SETTLE_TIME = 14 * DAY  # two weekly cycles, so that it is no passing wave
SETTLE_EVENTS = 3 * MIN_EVENTS  # so that the new baseline can be tested against at once
LATEST_SHARE = 1 / 8  # of a change's rows: they show whether it still holds, or is on its way back


@dataclass
class RateShiftDetector:
    """Finds changes of the given kinds in one rate, one at a time."""

    kinds: list[Kind]
    change: Change | None = None  # the one under way
    normal_rate: float = 0.0  # outside changes
    near_alarm: bool = False
    baseline_start: float = -np.inf  # the start of the last change that became the new normal
    past_changes: list[tuple[float, float]] = field(default_factory=list)  # periods left out of the baseline
    # Of a new change; while one is under way, how far the rate was known when it was found.
    earliest_start: float = -np.inf

    def check(self, series: RateSeries, floor: float = 0.0) -> Change | None:
        """Return the change under way, or just ended. A rise counts from `floor` if that is the higher."""
        self.near_alarm = False
        if len(series) < 2:
            return None
        if self.change:
            return self._follow(self.change, series)
        self.change = self._detect(series, floor)
        if self.change:
            self.earliest_start = self.change.observed_until
        return self.change

    def state(self) -> StateDict:
        return {
            "kinds": list(self.kinds),
            "change": self.change.state() if self.change else None,
            "normal": self.normal_rate,
            "suspicious": self.near_alarm,
            "normal_since": self.baseline_start,
            "past": list(self.past_changes),
            "free_from": self.earliest_start,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(
            kinds=list(state["kinds"]),
            change=Change.restore(state["change"]) if state["change"] else None,
            normal_rate=state["normal"],
            near_alarm=state["suspicious"],
            baseline_start=state["normal_since"],
            past_changes=[(start, end) for start, end in state["past"]],
            earliest_start=state["free_from"],
        )

    def _detect(self, series: RateSeries, floor: float) -> Change | None:
        baseline = self._baseline(series, BASELINE_TIME)
        self.normal_rate = baseline.rate()
        if baseline.events.sum() < MIN_EVENTS:
            return None
        for kind in self.kinds:
            test = ChangePointTest(kind, baseline, self.earliest_start)
            self.near_alarm |= test.is_near_alarm()
            if change := test.find_change(series, self.normal_rate, floor):
                assert change.before is not None
                self.normal_rate = change.before
                return change
        if "fraud_rise" in self.kinds:
            return find_gradual_rise(self._baseline(series, LONGEST_BASELINE), self.earliest_start)
        return None

    def _baseline(self, series: RateSeries, length: float) -> RateSeries:
        """The recent cohorts, up to the newest, without those of past changes."""
        first_by_time = int(series.start.searchsorted(series.end[-1] - length))
        first_by_events = max(int(np.count_nonzero(suffix_sums(series.events) > BASELINE_EVENTS)) - 1, 0)
        first_at_this_level = int(series.start.searchsorted(self.baseline_start))
        baseline = series[max(min(first_by_time, first_by_events), first_at_this_level) :]
        for start, end in self.past_changes:
            if len(baseline) and end > baseline.start[0]:
                baseline = baseline[(baseline.start < start) | (baseline.start >= end)]
        return baseline

    def _follow(self, change: Change, series: RateSeries) -> Change | None:
        """End the change once the rate is back, or has stayed long enough to be the new normal."""
        since = series[series.end.searchsorted(change.start) :]
        if not len(since):
            return None
        eased_at = find_easing(change, series)
        # Its size is that of the wave, which the days after it would water down.
        change = replace(change, eased_at=eased_at, after=_rate_until(since, eased_at))
        end = find_recovery(change, series)
        change = replace(change, observed_until=since.observed_until())
        if end is not None and eased_at is None:
            change = replace(change, after=_rate_until(since, end))
        if end is not None:
            self.past_changes = [*self.past_changes, (change.start, end)][-MAX_PAST_CHANGES:]
            return self._close(replace(change, end=end))
        if self._has_settled(change, since):
            self.baseline_start = change.start
            return self._close(replace(change, end=change.observed_until, settled=True))
        self.change = change
        return change

    def _has_settled(self, change: Change, since: RateSeries) -> bool:
        """Whether the change has lasted, and the latest rate is still nearer to it than to the normal one."""
        # After a fall, the events that did not come are evidence too.
        events = max(since.events.sum(), self.normal_rate * since.exposure().sum())
        began = self.earliest_start if change.is_gradual else change.start
        if change.observed_until - began < SETTLE_TIME or events < SETTLE_EVENTS:
            return False
        reported = since.usable_for(FALL)
        latest_rows = max(reported.rows.sum() * LATEST_SHARE, reported.rows[-1])
        latest_rate = reported[suffix_sums(reported.rows) <= latest_rows].rate()
        return abs(latest_rate - since.rate()) < abs(latest_rate - self.normal_rate)

    def _close(self, change: Change) -> Change:
        self.change = None
        self.earliest_start = change.observed_until
        return change


def _rate_until(since: RateSeries, end: float | None) -> float:
    during = since if end is None else since[: max(since.start.searchsorted(end), 1)]
    return min(during.rate(), 1.0)

"""Watch the label feed: how far it has got, how it comes in bursts, and whether it has stopped."""

from dataclasses import dataclass, field, replace
from statistics import median_low

import numpy as np

from stream_icll.durations import DAY, HOUR
from stream_icll.model.delays import Delays
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.incidents import Change
from stream_icll.monitor.series import WEEK

BEYOND_CHANCE = 25  # labels missing in a row


@dataclass
class Week:
    start: float
    labels: int = 0
    longest_gap: float = 0.0


@dataclass
class FeedWatch:
    latest: float | None = None  # when the newest label became known
    checked: float = -np.inf
    weeks: list[Week] = field(default_factory=list)
    silence: Change | None = None

    def arrived(self, known: np.ndarray, cohorts: Cohorts, now: float) -> None:
        if len(known):
            known = np.sort(np.fmin(known, now))
            latest = float(known[len(known) // 2]) if self.latest is None else min(self.latest, now)
            if not self.weeks or latest > self.weeks[-1].start + WEEK:
                self.weeks = [*self.weeks[-4:], Week(latest)]
            known = np.maximum(known, latest)
            week = self.weeks[-1]
            week.labels += len(known)
            gap = max(float(np.diff(known, prepend=latest).max()), self.checked - latest)
            # An outage is not a habit, though a young feed's first silence may be its first weekend.
            outage = self.silence is not None and len(self.weeks) > 2
            paused = gap > WEEK + DAY and np.diff(cohorts.start).max(initial=0) > gap / 2
            if not outage and not paused:
                week.longest_gap = max(week.longest_gap, gap)
            self.latest = float(known[-1])
        self.checked = now

    def running(self) -> float:
        return 0.0 if self.latest is None else self.latest - self.weeks[0].start

    def usual_gap(self) -> float:
        return median_low(week.longest_gap for week in self.weeks[:-1] or self.weeks)

    def reported(self, cohorts: Cohorts, delays: Delays) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on the share of each cohort's frauds that are known.

        Ages run to the newest label, not to the present, so that a stalled feed does not read as less fraud.
        A feed that comes as a daily file is up to a day ahead of its average delay, or behind it.
        """
        if self.latest is None:
            return np.zeros(len(cohorts)), np.zeros(len(cohorts))
        gap, labels = self.usual_gap(), sum(week.labels for week in self.weeks)
        slack = gap if gap * labels > BEYOND_CHANCE * self.running() else 0.0
        return (
            delays.reported(self.latest - slack - cohorts.end),
            delays.reported(self.latest + slack - cohorts.start),
        )

    def check(self, cohorts: Cohorts, delays: Delays, now: float) -> Change | None:
        if self.latest is None:
            return None
        if silence := self.silence:
            if self.latest <= silence.start:
                return None
            self.silence = None
            return replace(silence, seen=now, end=self.latest)
        if self.running() < HOUR or now - self.latest < max(HOUR, 2 * self.usual_gap()):
            return None
        # Counting the labels that are due excuses a pause in the traffic, and its echo one delay later.
        before, since = self.weeks[0].start, self.latest
        first, then = (cohorts.rows @ delays.reported(time - cohorts.start) for time in (before, since))
        due = cohorts.rows @ delays.reported(now - max(HOUR, self.usual_gap()) - cohorts.end) - then
        if due * sum(week.labels for week in self.weeks) > BEYOND_CHANCE * max(then - first, 1):
            self.silence = Change("labels_stopped", self.latest, now)
        return self.silence

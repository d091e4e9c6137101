"""Watch the label feed: how far it has got, how it comes in bursts, and whether it has stopped."""

from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Self

import numpy as np

from stream_icll.durations import DAY, HOUR
from stream_icll.model.delays import Delays
from stream_icll.model.selection import last_is_open
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.incidents import Change
from stream_icll.monitor.series import WEEK
from stream_icll.serialization import StateDict

# A Poisson feed leaves a gap in which this many labels were due with probability exp(-25): not by chance.
SIGNIFICANT_LABELS = 25
MIN_SILENCE = HOUR  # so that a short hitch in a busy feed is no outage
DAILY_GAP = 1.5 * DAY  # an outage is no incident before this, since any feed may turn out to be a daily file
MAX_OUTAGES = 20  # that are remembered
SILENCE_IN_GAPS = 2  # a silence must last this many usual gaps, so that a daily file may come late
KEPT_WEEKS = 5  # four whole ones, whose median ignores an odd week, and the current one
YOUNG_WEEKS = 2  # up to this many, a silence may be the feed's first weekend
MAX_ROUTINE_GAP = WEEK + DAY  # that of a weekly file, a day late


@dataclass
class FeedWeek:
    """How labels arrived during about one week."""

    start: float
    labels: int = 0
    longest_gap: float = 0.0

    def state(self) -> StateDict:
        return {"start": self.start, "labels": self.labels, "longest_gap": self.longest_gap}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(start=state["start"], labels=state["labels"], longest_gap=state["longest_gap"])


@dataclass
class LabelFeed:
    """The feed's progress and habits, which tell how complete each cohort's labels are and when it is silent."""

    watermark: float | None = None  # when the newest label became known
    updated_at: float = -np.inf
    weeks: list[FeedWeek] = field(default_factory=list)
    outages: list[float] = field(default_factory=list)  # their starts and ends; the last may have no end
    silence: Change | None = None  # the outage under way, once it is an incident
    excused_until: float = -np.inf  # an operator held back or withdrew the labels until then

    def update(self, label_times: np.ndarray, cohorts: Cohorts, now: float) -> None:
        """Take note of the labels that came since the last call, which may be none."""
        if len(label_times):
            self._record_arrivals(np.sort(np.fmin(label_times, now)), cohorts, now)
        self.updated_at = now

    def rewind(self, now: float) -> None:
        """The clock has been taken back to this time."""
        self.watermark = None if self.watermark is None else min(self.watermark, now)
        self.outages = [min(time, now) for time in self.outages]
        self.weeks = [replace(week, start=min(week.start, now)) for week in self.weeks]

    def observed_time(self) -> float:
        """How long a period the kept weeks cover."""
        return 0.0 if self.watermark is None else self.watermark - self.weeks[0].start

    def reported_bounds(self, cohorts: Cohorts, delays: Delays) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds on the share of each cohort's frauds that are known.

        Ages run to the newest label, not to the present, so that a stalled feed does not read as less fraud.
        A feed that comes as a daily file is up to a day ahead of its average delay, or behind it.
        """
        if self.watermark is None:
            return np.zeros(len(cohorts)), np.zeros(len(cohorts))
        gap = self._usual_gap()
        comes_in_bursts = gap * self.label_count() > SIGNIFICANT_LABELS * self.observed_time()
        slack = gap if comes_in_bursts else 0.0
        lower = delays.reported(self.watermark - slack - cohorts.end)
        upper = delays.reported(self.watermark + slack - cohorts.start)
        return lower, upper

    def check(self, cohorts: Cohorts, delays: Delays, now: float) -> Change | None:
        """Follow the outages. Returns one that has just become an incident, or has ceased to be."""
        if self.watermark is None:
            return None
        too_long = max(MIN_SILENCE, SILENCE_IN_GAPS * self._usual_gap())
        if last_is_open(self.outages) and now - self.watermark < too_long:
            self.outages = [*self.outages, now][-2 * MAX_OUTAGES :]
            silence = self.silence
            self.silence = None
            return silence and replace(silence, observed_until=now, end=self.watermark)

        if self.silence or self.observed_time() < MIN_SILENCE or now - self.watermark < too_long:
            return None
        if not last_is_open(self.outages):
            if not self._many_are_overdue(cohorts, delays, self.watermark, now):
                return None
            self.outages.append(max([self.watermark, *self.outages[-1:]]))
        if now - max(self.watermark, self.excused_until) >= max(too_long, DAILY_GAP):
            self.silence = Change("labels_stopped", start=self.watermark, observed_until=now)
        return self.silence

    def state(self) -> StateDict:
        return {
            "latest": self.watermark,
            "checked": self.updated_at,
            "weeks": [week.state() for week in self.weeks],
            "outages": list(self.outages),
            "excused": self.excused_until,
            "silence": self.silence.state() if self.silence else None,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(
            watermark=state["latest"],
            updated_at=state["checked"],
            weeks=[FeedWeek.restore(week) for week in state["weeks"]],
            outages=list(state["outages"]),
            excused_until=state["excused"],
            silence=Change.restore(state["silence"]) if state["silence"] else None,
        )

    def _record_arrivals(self, sorted_times: np.ndarray, cohorts: Cohorts, now: float) -> None:
        # A new feed starts from the median, which no stray date moves.
        median_time = float(sorted_times[len(sorted_times) // 2])
        previous = median_time if self.watermark is None else min(self.watermark, now)
        if not self.weeks or previous > self.weeks[-1].start + WEEK:
            self.weeks = [*self.weeks, FeedWeek(previous)][-KEPT_WEEKS:]
        times = np.maximum(sorted_times, previous)
        gap_by_dates = float(np.diff(times, prepend=previous).max())
        gap_waited = self.updated_at - previous
        gap = max(gap_by_dates, gap_waited)
        week = self.weeks[-1]
        week.labels += len(times)
        if self._is_routine(gap, cohorts):
            week.longest_gap = max(week.longest_gap, gap)
        self.watermark = float(times[-1])

    def _is_routine(self, gap: float, cohorts: Cohorts) -> bool:
        """Whether a gap is the feed's habit, rather than an outage or a pause of the whole stream."""
        outage = last_is_open(self.outages) and gap > DAILY_GAP and len(self.weeks) > YOUNG_WEEKS
        stream_paused = gap > MAX_ROUTINE_GAP and np.diff(cohorts.start).max(initial=0) > gap / 2
        return not outage and not stream_paused

    def _usual_gap(self) -> float:
        """The longest gap of a typical week. The current week counts only while it is the only one.

        Two short outages in a row are a new habit, which the weeks would be slow to show.
        """
        usual = median_low(week.longest_gap for week in self.weeks[:-1] or self.weeks)
        ended = self.outages[: len(self.outages) // 2 * 2][-4:]
        if len(ended) == 4 and ended[0] > self.weeks[0].start and ended[3] - ended[0] < 2 * DAILY_GAP:
            return max(usual, min(ended[1] - ended[0], ended[3] - ended[2]))
        return usual

    def label_count(self) -> int:
        return sum(week.labels for week in self.weeks)

    def _many_are_overdue(self, cohorts: Cohorts, delays: Delays, watermark: float, now: float) -> bool:
        """Whether the rows that fell due during the silence would have brought many labels, at the usual ratio.

        Counting rows rather than time excuses a pause in the traffic, and its echo one delay later.
        """
        deadline = now - max(MIN_SILENCE, self._usual_gap())
        due_at_first = cohorts.rows @ delays.reported(self.weeks[0].start - cohorts.start)
        due_at_watermark = cohorts.rows @ delays.reported(watermark - cohorts.start)
        due_at_deadline = cohorts.rows @ delays.reported(deadline - cohorts.end)
        rows_answered = max(due_at_watermark - due_at_first, 1)
        rows_overdue = due_at_deadline - due_at_watermark
        return bool(rows_overdue * self.label_count() > SIGNIFICANT_LABELS * rows_answered)

"""How many labels a day usually brings, to compare a labels file with."""

import msgspec
import numpy as np

from stream_icll.durations import DAY
from stream_icll.monitor.monitor import Monitor

SPAN = 28 * DAY  # whole weeks
LEAST_REPORTED = 0.5  # of a cohort's frauds, for it to count


class UsualDay(msgspec.Struct):
    """Daily means over the latest weeks whose labels have mostly come."""

    days: float  # that they rest on
    labels: float
    frauds: float


def usual_day(monitor: Monitor) -> UsualDay | None:
    """None until labels have come for a day."""
    cohorts = monitor.cohorts
    reported = monitor.reported()
    known = np.flatnonzero(reported >= LEAST_REPORTED)
    if not len(known) or monitor.feed.observed_time() < DAY:
        return None
    end = cohorts.end[known[-1]]
    known = known[cohorts.end[known] >= end - SPAN]
    days = max(end - cohorts.start[known[0]], DAY) / DAY
    frauds = (cohorts.frauds[known] / reported[known]).sum()
    labels_a_day = monitor.feed.label_count() / monitor.feed.observed_time() * DAY
    return UsualDay(days=float(days), labels=float(labels_a_day), frauds=float(frauds / days))

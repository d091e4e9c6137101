"""What an entity has met before: other entities, amounts and categories. How many, and how often this one."""

from math import exp, inf, nan

import numpy as np

from stream_icll.durations import DAY
from stream_icll.features.counters import KeyedCounters
from stream_icll.features.labelled import HALF_YEAR, MONTH
from stream_icll.hashing import owned_keys
from stream_icll.hashtable import NO_ROW
from stream_icll.jit import inner, jit
from stream_icll.serialization import StateDict

# Each feature, as an analyst would say it of an entity and its counterpart.
FEATURES = {
    "distinct_day": "met {value:count} different {other} values in the last day",
    "distinct_month": "met {value:count} different {other} values in the last month",
    "share": "had this {other} in {value:share} of its earlier payments",
}

_MONTHS_IN_HALF_YEAR = round(HALF_YEAR / MONTH)
# Of an entity and one value; and of an entity and one kind of values.
_MEETING = {"last_seen": -inf, "count": 0.0}
_VARIETY = {"last_seen": -inf, "count": 0.0, "distinct_day": 0.0, "distinct_month": 0.0}


@inner
def _decays(seconds: float) -> tuple[float, float, float]:
    """At the scales of half a year, a month and a day. The second is a power of the first, which is quicker."""
    long = exp(-seconds / HALF_YEAR)
    return long, long**_MONTHS_IN_HALF_YEAR, exp(-seconds / DAY)


@inner
def _meet(meeting: np.recarray, variety: np.recarray, time: float, out: np.ndarray) -> None:
    """Each value counts as distinct by how lately it was met, so meeting it again adds what had decayed."""
    idle = max(0.0, time - variety.last_seen)
    variety.last_seen = max(variety.last_seen, time)
    long, month, day = _decays(idle)
    variety.count *= long
    variety.distinct_day = variety.distinct_day * day + 1
    variety.distinct_month = variety.distinct_month * month + 1
    if meeting.count:
        long, month, day = _decays(max(0.0, time - meeting.last_seen))
        meeting.count *= long
        variety.distinct_day = max(1.0, variety.distinct_day - day)
        variety.distinct_month = max(1.0, variety.distinct_month - month)
    meeting.last_seen = max(meeting.last_seen, time)

    out[0] = variety.distinct_day
    out[1] = variety.distinct_month
    out[2] = min(1.0, meeting.count / variety.count) if variety.count else nan
    meeting.count += 1
    variety.count += 1


@jit
def _advance(
    meetings: np.ndarray,
    varieties: np.ndarray,
    meeting_rows: np.ndarray,
    variety_rows: np.ndarray,
    time: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(time)):
        for j, row in enumerate(meeting_rows[i]):
            if row != NO_ROW:
                _meet(meetings[row], varieties[variety_rows[i, j]], time[i], out[i, j])


class Links:
    """Links of any number of kinds, within one limit. Every key shows whose it is, so that an entity can be erased."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.meetings = KeyedCounters(_MEETING)
        self.varieties = KeyedCounters(_VARIETY)

    def advance(
        self, owners: np.ndarray, values: np.ndarray, kinds: np.ndarray, time: np.ndarray
    ) -> np.ndarray:
        """Take in hashes by row and kind, of which `kinds` has a hash each. Returns features by row, kind and name."""
        features = np.full((*owners.shape, len(FEATURES)), nan, np.float32)
        meeting_rows = self.meetings.add(owned_keys(owners, values))
        variety_rows = self.varieties.add(owned_keys(owners, kinds * (values != 0)))
        _advance(self.meetings.records, self.varieties.records, meeting_rows, variety_rows, time, features)
        self.meetings.evict(self.limit)
        self.varieties.evict(self.limit)
        return features

    def state(self) -> StateDict:
        return {"meetings": self.meetings.state(), "varieties": self.varieties.state()}

    def restore(self, state: StateDict) -> None:
        self.meetings.restore(state["meetings"])
        self.varieties.restore(state["varieties"])

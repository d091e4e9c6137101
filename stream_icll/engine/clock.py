"""The stream's clock. A time is judged only against the rest of the stream, never against the calendar."""

from dataclasses import astuple, dataclass
from math import exp, inf

import numpy as np

from stream_icll.durations import DAY
from stream_icll.jit import jit

CONFIRMING = 20  # rows in a row that it takes to believe a jump
TOLERANCE = 7 * DAY  # or three times the longest recent gap, on a stream that is sparser still


@dataclass
class Clock:
    now: float = -inf  # never goes back
    offset: float = 0.0  # added to the stream's times, once they have jumped back for good
    paused: float = 0.0  # time that passed in jumps
    gap: float = 0.0  # the longest between recent rows
    doubted: float = 0.0  # rows in a row that were far from now
    doubted_first: float = 0.0
    doubted_last: float = 0.0

    def advance(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's believed time, the same without pauses, and whether it is a stray that was given the present."""
        *columns, state = _advance(times, *astuple(self))
        vars(self).update(zip(vars(self), state, strict=True))
        return tuple(columns)


@jit
def _advance(
    times: np.ndarray,
    now: float,
    offset: float,
    paused: float,
    gap: float,
    doubted: float,
    first: float,
    last: float,
) -> tuple:
    believed, active, stray = np.empty(len(times)), np.empty(len(times)), np.zeros(len(times), np.bool_)
    if now == -inf and len(times):
        now = np.sort(times[:5])[(min(len(times), 5) - 1) // 2]
    for i in range(len(times)):
        time, tolerance = times[i] + offset, max(TOLERANCE, 3 * gap)
        if abs(time - now) <= tolerance:
            doubted = 0.0
            if time > now:
                gap, now = max(gap * exp(-(time - now) / (20 * tolerance)), time - now), time
            believed[i], active[i] = time, time - paused
            continue
        if doubted == 0 or (time > now) != (first > now):
            doubted, first, last = 0.0, time, time
        # Of two neighbours the earlier is believed, in case a stray is among the doubted rows.
        doubted, first, latest, last = doubted + 1, min(first, time), min(last, time), time
        believed[i], active[i], stray[i] = now, now - paused, True
        if doubted == CONFIRMING:
            if first > now:
                paused, now = paused + first - now, latest
            else:
                offset += now - latest
            gap, doubted = max(gap, min((latest - first) / CONFIRMING, 90 * DAY)), 0.0
            for j in range(max(0, i - CONFIRMING + 1), i + 1):
                believed[j] = min(max(times[j] + offset, now - CONFIRMING * gap), now)
                active[j], stray[j] = believed[j] - paused, False
    return believed, active, stray, (now, offset, paused, gap, doubted, first, last)

"""The stream's clock. A time is judged only against the rest of the stream, never against the calendar."""

from dataclasses import dataclass, fields
from math import exp, inf
from typing import NamedTuple

import numpy as np

from stream_icll.durations import DAY
from stream_icll.jit import jit

CONFIRMING = 20  # rows in a row that it takes to believe a jump, so that a few stray dates do not make one
# Longer than any weekend or late upload. On a sparse stream, three times the longest recent gap is taken instead.
TOLERANCE = 7 * DAY
LONGEST_GAP = 90 * DAY  # that the rows which confirm a jump can show to be usual
FIRST_ROWS = 5  # whose median starts the clock, in case the very first is a stray


class Readings(NamedTuple):
    """The clock's word on each row of a batch."""

    time: np.ndarray  # as believed
    active_time: np.ndarray  # the same, less the stream's pauses
    stray: np.ndarray  # its own time was far off, so it was given the present


@dataclass
class Clock:
    """Event time, as far as the stream has got."""

    now: float = -inf  # never goes back
    offset: float = 0.0  # added to the stream's times, once they have jumped back for good
    paused: float = 0.0  # time that passed in jumps
    gap: float = 0.0  # the longest between recent rows
    doubted: float = 0.0  # rows in a row that were far from now
    doubted_first: float = 0.0  # the earliest of their times
    doubted_last: float = 0.0  # the time of the last of them

    def advance(self, times: np.ndarray) -> Readings:
        record = np.array([tuple(vars(self).values())], _RECORD)
        readings = Readings(np.empty(len(times)), np.empty(len(times)), np.zeros(len(times), bool))
        _advance(record, times, *readings)
        vars(self).update(zip(vars(self), record.item(), strict=True))
        return readings


_RECORD = np.dtype([(each.name, np.float64) for each in fields(Clock)])


@jit
def _advance(
    record: np.ndarray, times: np.ndarray, believed: np.ndarray, active: np.ndarray, stray: np.ndarray
) -> None:
    clock = record[0]
    if clock.now == -inf and len(times):
        first_times = np.sort(times[:FIRST_ROWS])
        clock.now = first_times[(len(first_times) - 1) // 2]
    for i in range(len(times)):
        time = times[i] + clock.offset
        tolerance = max(TOLERANCE, 3 * clock.gap)
        if abs(time - clock.now) <= tolerance:
            _follow(clock, time, tolerance)
            believed[i] = time
            active[i] = time - clock.paused
            continue
        believed[i] = clock.now
        active[i] = clock.now - clock.paused
        stray[i] = True
        if _doubt(clock, time):
            for j in range(max(0, i - CONFIRMING + 1), i + 1):
                believed[j] = min(max(times[j] + clock.offset, clock.now - CONFIRMING * clock.gap), clock.now)
                active[j] = believed[j] - clock.paused
                stray[j] = False


@jit
def _follow(clock: np.recarray, time: float, tolerance: float) -> None:
    clock.doubted = 0.0
    if time > clock.now:
        passed = time - clock.now
        # A long gap is forgotten over twenty tolerances.
        clock.gap = max(clock.gap * exp(-passed / (20 * tolerance)), passed)
        clock.now = time


@jit
def _doubt(clock: np.recarray, time: float) -> bool:
    """Count a time that is far from now. Returns whether the clock has jumped on its account."""
    if clock.doubted == 0 or (time > clock.now) != (clock.doubted_first > clock.now):
        clock.doubted = 0.0
        clock.doubted_first = time
        clock.doubted_last = time
    # Of two neighbours the earlier is believed, in case a stray is among the doubted rows.
    latest = min(clock.doubted_last, time)
    clock.doubted += 1
    clock.doubted_first = min(clock.doubted_first, time)
    clock.doubted_last = time
    if clock.doubted < CONFIRMING:
        return False
    if clock.doubted_first > clock.now:
        clock.paused = clock.paused + clock.doubted_first - clock.now
        clock.now = latest
    else:
        clock.offset += clock.now - latest
    clock.gap = max(clock.gap, min((latest - clock.doubted_first) / CONFIRMING, LONGEST_GAP))
    clock.doubted = 0.0
    return True

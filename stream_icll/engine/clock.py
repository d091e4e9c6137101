"""The stream's clock, which follows the majority of rows.

A row that is about on time moves it at once. Any other has a vote, and a quorum of votes makes a *leap* if they are
near, and a *jump* if they are far. A leap is taken back when the rows return. A jump is absorbed by an offset, so that
the clock goes on from where it was, unless there is a witness that the time has really passed.
"""

from dataclasses import dataclass, fields
from math import inf, nan
from typing import NamedTuple

import numpy as np

from stream_icll.durations import DAY, HOUR, MINUTE
from stream_icll.jit import inner, jit

YEAR = 365 * DAY
FIRST_ROWS = 5  # whose median starts the clock, in case the very first is a stray
YOUNG_ROWS = 20  # among so few there is no majority, so any row that is near is followed

# A row is on time within this many mean gaps between rows, which allows for quiet nights.
REACH_IN_GAPS = 60
TOLERANCE = 7 * DAY  # a row is near within this, which is longer than any weekend or late upload
LONGEST_STRIDE = 90 * DAY  # of a stream that is dated by the week or the month, or that sparse

# A quorum is an hour's rows, so that labels wait no longer for it, within these bounds.
SMALLEST_QUORUM = 5
LARGEST_QUORUM = 100
LONGEST_BACKFILL = 10_000  # rows; to jump back takes a day's, or this many

# The stream must go on for so long before the time that it has skipped counts as passed.
PROBATION = 3 * DAY
BACKFILL_PROBATION = 30 * DAY  # after a jump back, since a backfill runs through weeks in minutes

LONGEST_PAUSE = 10 * YEAR  # a date further ahead is a mistake, even in a file


class Witness(NamedTuple):
    """What a driver knows of time, besides what the rows say."""

    wall_clock: float = nan  # seconds since 1970
    is_sorted: bool = False  # the rows are in time order, and a quorum of later ones will follow


class Readings(NamedTuple):
    """The clock's word on each row of a batch."""

    time: np.ndarray  # as believed; the present for a row that is far off
    active_time: np.ndarray  # the same, less the stream's pauses
    stray: np.ndarray  # it was far off, or it has outvoted rows that were days ahead


@dataclass
class Clock:
    """Event time, as far as the stream has got."""

    now: float = -inf
    settled: float = -inf  # the clock can be taken back no further
    vouched: float = 0.0  # ordinary time since then
    paused: float = 0.0  # time that passed in witnessed jumps

    rows: float = 0.0
    gap: float = 0.0  # the mean time from a row to the next
    stride: float = 0.0  # the mean of the clock's moves, which is a day for rows that are dated by the day

    votes: float = 0.0  # rows that were ahead, less those that were not; negative while most are behind
    stale: float = 0.0  # rows that were far behind, nearly in a row
    last_vote: float = 0.0  # its time

    offset: float = 0.0  # added to the stream's times
    home_offset: float = 0.0  # the one before the latest jump, to which the stream may return
    jumped_at: float = -inf
    skipped: float = 0.0  # by that jump, if it can have been a true pause
    turns: float = 0.0  # jumps, and leaps that were taken back

    @property
    def passed(self) -> float:
        """The time that has surely passed. Nothing matures or is deleted by any other."""
        return self.now if self.rows <= YOUNG_ROWS else self.settled

    @property
    def shift(self) -> float:
        """What to add to the clock's times for people to read them: a jump shows once it has lasted."""
        return -(self.home_offset if self.now - self.jumped_at < PROBATION else self.offset)

    def supersedes(self, other: "Clock") -> bool:
        return (self.turns, self.now) >= (other.turns, other.now)

    def older_than(self, age: float, at: float) -> float:
        """The time before which rows were surely that old at that time."""
        at = min(at, self.passed)
        before = at - age
        if self.skipped and at >= self.jumped_at + PROBATION:
            return max(before, min(self.jumped_at, before + self.skipped))
        return before

    def advance(self, times: np.ndarray, witness: Witness) -> Readings:
        if self.now == -inf and len(times):
            first_times = np.sort(times[:FIRST_ROWS])
            self.now = float(first_times[(len(first_times) - 1) // 2])
            self.settled = self.now
        record = np.array([tuple(vars(self).values())], _RECORD)
        readings = Readings(np.empty(len(times)), np.empty(len(times)), np.zeros(len(times), bool))
        _advance(record, times, float(witness.wall_clock), bool(witness.is_sorted), *readings)
        vars(self).update(zip(vars(self), record.item(), strict=True))
        return readings

    def label_times(self, written: np.ndarray, witness: Witness) -> np.ndarray:
        """On this clock. A label without a time, or with an impossible one, is known at present."""
        time = written + self.offset
        if self.offset != self.home_offset:
            # Its own clock may not have jumped with the transactions'.
            at_home = written + self.home_offset
            fits = (time >= self.jumped_at) & (time <= self.now + TOLERANCE)
            time = np.where(fits | (np.abs(time - self.now) <= np.abs(at_home - self.now)), time, at_home)
        impossible = (time - self.now > LONGEST_PAUSE) & (written - witness.wall_clock > LONGEST_PAUSE)
        return np.where(np.isnan(written) | (impossible & (self.now > -inf)), self.now, time)


_RECORD = np.dtype([(each.name, np.float64) for each in fields(Clock)])


@jit
def _advance(
    record: np.ndarray,
    times: np.ndarray,
    wall_clock: float,
    is_sorted: bool,
    believed: np.ndarray,
    active: np.ndarray,
    stray: np.ndarray,
) -> None:
    clock = record[0]
    for i, written in enumerate(times):
        clock.rows += 1
        lead = written + clock.offset - clock.now
        if is_sorted and 0 <= lead <= LONGEST_PAUSE:
            _pass_time(clock, written + clock.offset)
        else:
            stray[i] = _vote(clock, written, wall_clock)

        time = written + clock.offset
        believed[i] = time
        active[i] = time - clock.paused
        if abs(time - clock.now) > _tolerance(clock):
            is_true = _is_witnessed(clock, written, wall_clock)
            believed[i] = written if is_true else clock.now
            active[i] = clock.now - clock.paused
            stray[i] = not is_true


@inner
def _tolerance(clock: np.recarray) -> float:
    return max(TOLERANCE, 5 * clock.stride) if clock.stride else LONGEST_STRIDE


@inner
def _reach(clock: np.recarray) -> float:
    return min(max(REACH_IN_GAPS * clock.gap, MINUTE), max(DAY, 5 * clock.gap))


@inner
def _quorum(clock: np.recarray) -> float:
    return max(min(HOUR / clock.gap, clock.rows / 4, LARGEST_QUORUM), SMALLEST_QUORUM)


@inner
def _is_witnessed(clock: np.recarray, written: float, wall_clock: float) -> bool:
    return written > clock.now and abs(written - wall_clock) <= DAY


@inner
def _pass_time(clock: np.recarray, time: float) -> None:
    """Follow a row to this time, if that is later."""
    passed = max(0.0, time - clock.now)
    if passed > _tolerance(clock):
        clock.paused += passed
    clock.now = max(clock.now, time)

    # No one move changes the stream's habits much, or vouches for much.
    ordinary = min(passed, max(DAY, 3 * clock.stride) if clock.stride else LONGEST_STRIDE)
    clock.gap += (ordinary - clock.gap) / min(clock.rows, 1_000.0)
    if passed:
        clock.stride += (ordinary - clock.stride) / (10 if clock.stride else 1)
    clock.vouched += min(passed, max(DAY / 2, clock.stride))
    if clock.rows > YOUNG_ROWS and clock.vouched >= min((clock.now - clock.settled) / 2, PROBATION):
        clock.settled = clock.now
        clock.vouched = 0.0


@inner
def _take_back(clock: np.recarray, time: float) -> None:
    clock.now = max(time, clock.settled)
    clock.vouched = 0.0
    clock.turns += 1


@inner
def _vote(clock: np.recarray, written: float, wall_clock: float) -> bool:
    """Count a row for or against the present. Returns whether it outvotes rows that were days ahead."""
    time = written + clock.offset
    lead = time - clock.now
    tolerance = _tolerance(clock)
    reach = _reach(clock)
    quorum = _quorum(clock)
    previous = clock.last_vote
    clock.last_vote = time

    if lead < -tolerance:
        clock.stale += 1
        if clock.stale >= quorum and abs(time - previous) <= tolerance:
            _consider_jump_back(clock, written, wall_clock)
        return False
    clock.stale //= 2

    if lead > (tolerance if clock.rows <= YOUNG_ROWS else reach):
        clock.votes += 1
        # Of two neighbours the earlier is believed, in case a stray is among the voters.
        agreed = min(time, previous)
        if clock.votes >= quorum and agreed > clock.now:
            clock.votes = 0.0
            if agreed - clock.now > tolerance:
                _jump(clock, agreed - clock.offset, wall_clock)
            else:
                _pass_time(clock, agreed)
        elif lead <= tolerance:
            _pass_time(clock, clock.now)
        return False

    outvotes = clock.votes > 0 and DAY < previous - clock.now <= tolerance
    if lead < -reach:
        clock.votes = max(clock.votes - 1, -quorum)
        agreed = max(time, previous)
        if clock.votes == -quorum and clock.now - max(agreed, clock.settled) > reach and clock.vouched >= 0:
            outvotes = clock.now - agreed > DAY
            _take_back(clock, agreed)
    else:
        clock.votes = max(abs(clock.votes) - 1, 0.0) * np.sign(clock.votes)
    # While most rows are behind, those that are on time may be a minority whose clock is gaining.
    _pass_time(clock, time if clock.votes > -quorum / 2 else clock.now)
    return outvotes


@inner
def _is_return(clock: np.recarray, written: float) -> bool:
    at_home = written + clock.home_offset
    is_away = clock.offset != clock.home_offset
    return is_away and clock.settled - _tolerance(clock) <= at_home <= clock.now + _tolerance(clock)


@inner
def _consider_jump_back(clock: np.recarray, written: float, wall_clock: float) -> None:
    """Old rows are a backfill for as long as the clock agrees with the wall's, or until they are a day's traffic."""
    is_live = abs(clock.now - clock.offset - wall_clock) <= DAY
    is_lasting = clock.stale >= min(DAY / clock.gap, clock.rows / 2, LONGEST_BACKFILL)
    if _is_return(clock, written) or (is_lasting and not is_live):
        _jump(clock, written, wall_clock)


@inner
def _jump(clock: np.recarray, written: float, wall_clock: float) -> None:
    """Go on with rows that are dated like this."""
    lead = written + clock.offset - clock.now
    clock.stale = 0.0
    clock.votes = 0.0
    clock.skipped = 0.0
    if _is_return(clock, written):
        clock.offset = clock.home_offset
        _take_back(clock, min(written + clock.offset, clock.now))
        _pass_time(clock, written + clock.offset)
        return

    clock.turns += 1
    clock.vouched = 0.0
    if _is_witnessed(clock, written, wall_clock):
        clock.offset = 0.0
        clock.home_offset = 0.0
        _pass_time(clock, written)
        return

    if clock.now - clock.jumped_at >= PROBATION:
        clock.home_offset = clock.offset
    clock.offset -= lead
    clock.jumped_at = clock.now
    if lead < 0:
        clock.vouched = -BACKFILL_PROBATION
    elif lead <= LONGEST_PAUSE and not written > wall_clock + DAY:
        clock.skipped = lead

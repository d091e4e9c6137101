"""The stream's clock follows the majority, and counts only time that has really passed."""

import numpy as np
import pytest

from stream_icll.durations import DAY, HOUR
from stream_icll.engine.clock import YEAR, Clock, Witness
from stream_icll.service.buffers import release_times
from stream_icll.simulator import START

TIMES = START + np.arange(20_000) * 60.0  # two weeks
MIDDLE = 10_000


def advance(clock, times, step=500, witness=Witness()):  # noqa: B008
    return np.concatenate(
        [clock.advance(times[at : at + step].copy(), witness).time for at in range(0, len(times), step)]
    )


def with_run(run):
    return np.insert(TIMES, MIDDLE, run)


ACCIDENTS = {
    "time 0": np.zeros(20),
    "time 0 for long": np.zeros(3_000),
    "2099": np.full(20, 4.07e9),
    "2099 for long": 4.07e9 + np.arange(3_000),
    "a ladder": TIMES[MIDDLE] + np.array([6, 22, 68, 200]) * DAY,
    "a ladder of runs": TIMES[MIDDLE] + np.repeat([6, 22, 68, 200], 300) * DAY,
    "six days ahead": TIMES[MIDDLE] + np.array([6 * DAY]),
    "six days ahead for long": TIMES[MIDDLE] + 6 * DAY + np.arange(3_000),
    "a backfill": TIMES[MIDDLE] - 90 * DAY + np.arange(500) * 600,
    "a backfill of weeks": TIMES[MIDDLE] - 90 * DAY + np.arange(4_000) * 600,
    "any dates": np.random.default_rng(0).uniform(0, 4e9, 1_000),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_no_time_passes_that_has_not_and_a_return_undoes_a_jump(accident):
    run = ACCIDENTS[accident]
    times = with_run(run)
    clock = Clock()
    strays = 0
    for at in range(0, len(times), 10):
        strays += clock.advance(times[at : at + 10].copy(), Witness()).stray.sum()
        true_time = TIMES[max(min(at + 9, MIDDLE), min(at + 9 - len(run), len(TIMES) - 1))]
        assert clock.older_than(0, at=np.inf) <= true_time + 2 * HOUR
    assert (clock.now, clock.passed, clock.offset, clock.shift) == (TIMES[-1], TIMES[-1], 0, 0)
    assert strays


@pytest.mark.parametrize("lead", [3 * HOUR, 6 * DAY, 70 * YEAR, -6 * DAY, -50 * YEAR])
def test_a_third_of_the_rows_do_not_move_it(lead):
    wrong = (np.random.default_rng(0).random(len(TIMES)) < 1 / 3) & (np.arange(len(TIMES)) > 1_000)
    clock = Clock()
    for at in range(0, len(TIMES), 10):
        clock.advance((TIMES + lead * wrong)[at : at + 10], Witness())
        assert TIMES[at] - HOUR <= clock.now <= TIMES[at + 9]


def test_a_minority_whose_clock_gains_cannot_drag_it_along():
    gaining = np.where(np.arange(len(TIMES)) % 10 == 0, np.arange(len(TIMES)) * 30.0, 0)
    clock = Clock()
    advance(clock, TIMES + gaining)
    assert clock.now < TIMES[-1] + 3 * HOUR


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_batches_make_no_difference(accident):
    times = with_run(ACCIDENTS[accident])
    assert advance(Clock(), times, 7).tolist() == advance(Clock(), times, 5_000).tolist()


def test_a_stray_first_date_is_outlived():
    believed = advance(Clock(), np.append(4e9, TIMES), step=1)
    assert set(np.diff(believed[200:])) == {60}


def test_rows_slightly_out_of_order_keep_their_times():
    times = TIMES + np.random.default_rng(0).uniform(-HOUR, HOUR, len(TIMES))
    clock = Clock()
    assert advance(clock, times).tolist() == times.tolist()
    assert clock.passed == pytest.approx(TIMES[-1], abs=HOUR)


@pytest.mark.parametrize(
    ("stride", "rows"), [(DAY, 500), (DAY, 3), (7 * DAY, 500), (30 * DAY, 500), (30 * DAY, 1)]
)
def test_it_follows_a_stream_that_is_dated_coarsely_or_sparse(stride, rows):
    times = START + np.repeat(np.arange(60) * stride, rows)
    clock = Clock()
    assert advance(clock, times).tolist() == times.tolist()
    assert clock.passed >= times[-1] - 5 * stride


PAUSED = TIMES + 45 * DAY * (np.arange(len(TIMES)) >= MIDDLE)


@pytest.mark.parametrize("witness", [Witness(is_sorted=True), Witness(wall_clock=PAUSED[MIDDLE])])
def test_a_witnessed_pause_is_believed_but_ages_no_history(witness):
    clock = Clock()
    assert advance(clock, PAUSED, witness=witness).tolist() == PAUSED.tolist()
    assert clock.passed == PAUSED[-1]
    assert clock.now - clock.paused == pytest.approx(TIMES[-1], abs=2 * HOUR)


def test_any_other_pause_counts_once_the_stream_has_gone_on_for_days():
    clock = Clock()
    advance(clock, PAUSED[: MIDDLE + 2_000])
    assert clock.older_than(30 * DAY, at=np.inf) < TIMES[0]
    advance(clock, PAUSED[MIDDLE + 2_000 :])
    assert clock.older_than(30 * DAY, at=np.inf) == TIMES[MIDDLE - 1]
    assert clock.now + clock.shift == PAUSED[-1]
    assert clock.label_times(PAUSED[-1:], Witness()) == clock.now


def test_a_date_in_the_future_is_never_a_pause():
    clock = Clock()
    advance(clock, PAUSED, witness=Witness(wall_clock=TIMES[MIDDLE]))
    assert clock.older_than(30 * DAY, at=np.inf) < TIMES[0]


def test_a_live_clock_outlasts_any_backfill():
    clock = Clock()
    backfill = TIMES[0] - 400 * DAY + np.arange(100_000) * 300
    advance(clock, np.append(TIMES, backfill), witness=Witness(wall_clock=TIMES[-1]))
    assert (clock.now, clock.offset) == (TIMES[-1], 0)


def test_labels_keep_their_own_clock_or_get_the_present():
    clock = Clock()
    advance(clock, np.append(TIMES, 4.07e9 + np.arange(500)))
    written = np.array([TIMES[-1] + 60, 4.07e9 + 499, np.nan, 9e9])
    assert clock.label_times(written, Witness(wall_clock=START)).tolist() == [
        TIMES[-1] + 60,
        *[clock.now] * 3,
    ]


@pytest.mark.parametrize("stray", [1e12, 0, np.nan])
def test_stray_or_missing_times_hold_no_partition_up(stray):
    times = np.insert(np.arange(1.0, 1_001), 500, np.full(300, stray))
    assert release_times(times).tolist() == [*range(1, 501), *[500] * 300, *range(501, 1_001)]

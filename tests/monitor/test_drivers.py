"""Where a rise comes from, and how it ends, on streams whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from stream_icll.durations import DAY
from stream_icll.monitor.drivers import with_drivers
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.samples import WHOLE
from stream_icll.monitor.view import stream_view
from stream_icll.serialization import pack, unpack
from tests.monitor.monitor_streams import Stream, between, days
from tests.monitor.planted import planted, rising_slowly


def rise_in(stream):
    [incident] = (each for each in stream.watch()[0].incidents if each.detected > stream.attack_start)
    return incident


@pytest.mark.parametrize("attack", ["one merchant", "one country", "one channel", "one amount band"])
def test_a_rise_names_what_drives_it(attack):
    stream, (column, value) = planted(attack, seed=0)
    incident = rise_in(stream)
    assert incident.drivers[0] == {"column": column, "value": value, "share": pytest.approx(1, abs=0.25)}
    assert f"driven by {column} {value} (" in incident.summary
    spread = {each["entity"]: each["for_half"] for each in incident.concentration}
    assert spread["card"] > 20 and (spread["merchant"] == 1) == (attack == "one merchant")


def test_a_held_out_fraud_does_not_make_its_card_the_cause():
    stream, _ = planted("one merchant", seed=0, length=36)
    monitor = stream.watch()[0]
    frauds = monitor.segments.frauds.rows
    frauds.weight[frauds.time > 30 * DAY] *= np.resize(
        [20, *[1] * 49], np.count_nonzero(frauds.time > 30 * DAY)
    )
    change = with_drivers(replace(monitor.confirmed_rate.change, explained_for=None), monitor.segments)
    assert change.concentration[0].entity == "card" and change.concentration[0].for_half > 50


@pytest.mark.parametrize("attack", ["general, in proportion", "general, on all traffic"])
def test_a_general_rise_names_nothing(attack):
    incident = rise_in(planted(attack, seed=0)[0])
    assert (incident.kind, incident.drivers) == ("fraud_rise", [])


@pytest.mark.parametrize("attack", ["a small country, hidden", "a small merchant, hidden"])
def test_a_surge_that_the_overall_rate_hides_is_raised_and_ends(attack):
    stream, (column, value) = planted(attack, seed=1, length=50)
    incident = rise_in(stream)
    assert incident.kind == "segment_rise" and f"rose in {column} {value}" in incident.summary
    assert (incident.start, incident.end) == pytest.approx((30 * DAY, 38 * DAY), abs=3 * DAY)


def test_a_segment_that_only_gets_busier_raises_nothing():
    stream, _ = planted(None, seed=0)
    sale = between(stream.scored.time, 30) & (np.random.default_rng(0).random(len(stream.fraud)) < 0.3)
    stream.scored.segments[sale, 0] = stream.names[15].key
    assert not stream.watch()[0].incidents


def test_a_restart_in_a_surge_changes_nothing():
    stream, _ = planted("a small country, hidden", seed=1)
    _, expected = stream.watch()
    monitor = stream.monitor()
    messages = []
    for number, batch in enumerate(stream.batches()):
        messages += monitor.observe(*batch)
        if number % 20 == 0:
            monitor = Monitor.restore(unpack(pack(monitor.state())))
    assert expected and messages == expected


def test_a_doubling_over_three_months_is_raised_before_it_is_complete():
    first = rising_slowly(seed=0, rows_a_day=2_000).watch()[0].incidents[0]
    assert first.kind == "fraud_rise" and 60 * DAY < first.detected < 150 * DAY


@pytest.mark.parametrize("seed", range(3))
def test_a_wave_eases_and_ends_within_days_and_keeps_its_size(seed):
    time = days(56, 3_000)
    stream = Stream.of(time, np.where(between(time, 32, 40), 0.016, 0.005), seed=seed, delay=DAY)
    monitor = stream.monitor()
    for batch in stream.batches(250):
        monitor.observe(*batch)
        if monitor.now > 40 * DAY:
            incident = monitor.incidents[-1]
            assert incident.after == pytest.approx(0.016, rel=0.25)
            assert monitor.now < 44 * DAY or incident.easing or incident.end
    assert incident.end == pytest.approx(40 * DAY, abs=1.5 * DAY)


def test_the_band_covers_the_truth_at_the_newest_points_too():
    covered = []
    for seed in range(60):
        time = days(21 + seed / 60, 2_000)
        delay = np.random.default_rng(seed).uniform(0.5, 1.5, len(time)) * DAY
        stream = Stream.of(
            time, np.where(between(time, 14), 0.058, 0.005), seed=seed, delay=delay, fraud_only=True
        )
        lines = stream_view(stream.watch()[0].snapshot())["timeline"]
        known = np.flatnonzero(np.isfinite(lines["confirmed"]))[-4:]
        covered.append([lines["low"][at] <= 0.058 <= lines["high"][at] for at in known])
    assert np.mean(covered) > 0.92 and np.mean(covered, axis=0)[-1] > 0.9


def test_the_samples_stay_small_and_stand_for_any_period():
    stream, _ = planted(None, seed=0)
    traffic = stream.watch()[0].snapshot().segments.traffic.rows
    assert len(traffic) < 10 * WHOLE
    for length in (0.1, 1, 10, 42):
        assert traffic.between((42 - length) * DAY, np.inf).weight.sum() == pytest.approx(
            10_000 * length, 0.06
        )

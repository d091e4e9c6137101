from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_icll.durations import DAY
from stream_icll.model.delays import Delays
from stream_icll.monitor.cohorts import MAX_COHORTS
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.observations import Probe, StatusChanges
from stream_icll.monitor.view import stream_view
from stream_icll.schema.labels import Status
from stream_icll.serialization import pack, unpack
from tests.monitor.monitor_streams import Stream, alert, between, days, model

NO_PROBE = Probe(np.zeros(0), np.zeros((0, 0), np.float32), [])


def changed(scored, previous, status, now):
    same = np.ones(len(scored), np.int8)
    return StatusChanges.of(
        scored,
        amount=same * 10.0,
        label_time=same * float(now),
        previous=same * previous,
        status=same * status,
        source=same * 0,
        pass_probability=same * 1.0,
    )


def view(monitor, span=np.inf):
    return stream_view(monitor.snapshot(), span)


@pytest.mark.parametrize(("seed", "size"), [(0, 170), (1, 700), (2, 4_096)])
def test_restarts_and_readers_change_nothing(seed, size):
    time = days(22)
    wave = between(time, 12, 15)
    stream = Stream.of(time, np.where(wave, 0.02, 0.005), seed=seed, delay=DAY, recall=0.8)
    stream.inputs = {"amount": stream.amount * (1 + 4 * wave)}
    steady, restarted = Monitor(), Monitor()
    rng = np.random.default_rng(seed)
    messages = []
    for monitor in steady, restarted:
        monitor.note_alerts([alert()])
        monitor.note_model(model())
    for batch in stream.batches(size):
        sent = steady.observe(*batch)
        messages += sent
        assert restarted.observe(*batch) == sent
        if rng.random() < 0.1:
            view(restarted)
            restarted = Monitor.restore(unpack(pack(restarted.state())))
    assert pack(restarted.state()) == pack(steady.state())
    assert msgspec.json.decode(msgspec.json.encode(messages[-1]))["summary"].endswith("amount (over)")


def test_a_state_is_a_copy():
    monitor = Monitor()
    batches = Stream.of(days(4), 0.01, recall=0.8).batches(300)
    for _ in range(50):
        monitor.observe(*next(batches))
    state = monitor.state()
    packed = pack(state)
    restored = Monitor.restore(state)
    for batch in batches:
        monitor.observe(*batch)
        restored.observe(*batch)
    assert pack(state) == packed


def test_memory_is_bounded_and_no_row_is_lost():
    stream = Stream.of(days(150), 0.005)
    stream.inputs = {"amount": stream.amount}
    monitor, _ = stream.watch(4_096)
    monitor.note_alerts([alert(str(i)) for i in range(1_000)])
    assert len(monitor.cohorts) <= MAX_COHORTS
    assert len(pack(monitor.state())) < 2_500_000
    assert view(monitor)["totals"]["rows"] == len(stream.fraud)
    assert view(monitor)["totals"]["frauds"] == stream.fraud.sum()
    assert view(monitor)["alerts"][0]["id"] == "999"


@pytest.mark.parametrize("seed", range(5))
def test_labels_find_their_cohort_however_rows_are_ordered_and_batched(seed):
    rng = np.random.default_rng(seed)
    time = (days(3, 2_000) + rng.normal(0, 300, 6_000)).round(-int(rng.integers(4)))
    scored = Stream.of(time, 0).scored
    monitor = Monitor()
    now = -np.inf
    for rows in np.split(np.arange(6_000), np.unique(rng.integers(1, 6_000, 10 ** (1 + seed % 3)))):
        now = max(now, time[rows].max())
        monitor.observe(scored[rows], changed(scored[:0], 0, 0, now), NO_PROBE, Delays.fixed(0), now)
    monitor.observe(
        scored[:0], changed(scored, Status.WAITING, Status.FRAUD, now), NO_PROBE, Delays.fixed(0), now
    )
    cohorts = monitor.snapshot().cohorts
    assert len(cohorts) > 10
    assert np.array_equal(cohorts.frauds, cohorts.rows)


def test_reversals_late_labels_and_declines_are_counted_once():
    scored = Stream.of(days(1, 100), 0).scored
    monitor = Monitor()
    scored.alert[:10] = True
    steps = [
        (slice(0, 20), Status.WAITING, Status.FRAUD),
        (slice(5, 15), Status.FRAUD, Status.LEGITIMATE),
        (slice(20, 50), Status.WAITING, Status.MATURED),
        (slice(20, 30), Status.MATURED, Status.FRAUD),
        (slice(50, 100), Status.WAITING, Status.VOID),
    ]
    monitor.observe(scored, changed(scored[:0], 0, 0, DAY), NO_PROBE, Delays.fixed(0), DAY)
    for rows, previous, status in steps:
        monitor.observe(
            scored[:0], changed(scored[rows], previous, status, DAY), NO_PROBE, Delays.fixed(0), DAY
        )
    recent, totals = view(monitor)["recent"], view(monitor)["totals"]
    assert (recent["confirmed"], recent["precision"], recent["recall"]) == (20 / 50, 5 / 10, 5 / 20)
    assert (totals["fraud_amount"], totals["caught_amount"]) == (200, 50)


def test_maturing_is_not_labels_arriving():
    stream = Stream.of(days(30), 0.005)
    monitor = Monitor()
    for scored, outcomes, *rest in stream.batches():
        matured = replace(outcomes, status=np.full(len(outcomes), Status.MATURED))
        monitor.observe(scored, matured if rest[-1] > 25 * DAY else outcomes, *rest)
    assert [incident.kind for incident in monitor.incidents] == ["labels_stopped"]


def test_rates_allow_for_labels_still_to_come():
    time = days(30)
    delay = np.random.default_rng(0).uniform(1, 40, len(time)) * DAY
    stream = Stream.of(time, 0.02, delay=delay, fraud_only=True, recall=0.5)
    timeline = view(stream.watch()[0])["timeline"]
    confirmed, low, high = (np.array(timeline[name]) for name in ("confirmed", "low", "high"))
    known = ~np.isnan(confirmed)
    assert (stream.label_time < time[-1]).sum() < 0.4 * stream.fraud.sum()
    assert np.isnan(confirmed[-1])
    assert confirmed[known].mean() == pytest.approx(0.02, rel=0.07)
    assert np.mean((low[known] < 0.02) & (high[known] > 0.02)) > 0.88
    assert np.nanmean(timeline["precision"]) == pytest.approx(0.91, abs=0.08)
    assert np.nanmean(timeline["recall"]) == pytest.approx(0.5, abs=0.05)


def test_stray_dates_and_absurd_amounts_spoil_nothing():
    stream = Stream.of(days(10) + 1.7e9, 0.005, recall=0.8)
    stream.scored.time[[0, 5_500]] = 0, 4e9
    stream.amount[np.flatnonzero(stream.fraud)[:3]] = np.nan, np.inf, 1e308
    monitor, messages = stream.watch()
    shown = view(monitor)
    assert not messages
    assert shown["timeline"]["time"][0] > 1.7e9 - DAY
    assert shown["timeline"]["time"][-1] < 1.7e9 + 10 * DAY
    assert 0 < shown["totals"]["fraud_amount"] < 1e6


def test_a_clock_that_began_on_a_stray_date_is_forgotten():
    monitor = Monitor()
    for stream in (
        Stream.of(days(0.1) + 4e9, 0.005),
        Stream.of(days(10), 0.005 * (1 + 3 * between(days(10), 9))),
    ):
        for batch in stream.batches():
            monitor.observe(*batch)
    assert [incident.kind for incident in monitor.incidents] == ["fraud_rise"]


def test_a_column_that_appears_is_named():
    stream = Stream.of(days(12), 0)
    monitor = Monitor()
    stream.inputs = {"amount": stream.amount, "device": stream.amount}
    for scored, outcomes, probe, delays, now in stream.batches(300):
        width = 1 + (now > 10 * DAY)
        monitor.observe(
            scored, outcomes, Probe(probe.time, probe.values[:, :width], probe.columns[:width]), delays, now
        )
    assert [incident.columns for incident in monitor.incidents] == [["device"]]


def test_a_chart_covers_the_period_asked_for_and_breaks_at_a_pause():
    time = days(20)
    monitor, _ = Stream.of(time + 30 * DAY * between(time, 10), 0.005).watch()
    assert np.isnan(view(monitor)["timeline"]["alert_rate"]).sum() == 1
    assert np.ptp(view(monitor, 2 * DAY)["timeline"]["time"]) == pytest.approx(2 * DAY, rel=0.1)

import numpy as np
import pytest

from stream_icll.durations import DAY, HOUR
from tests.monitor.monitor_streams import Stream, between, days

TIME = days(50)


def incidents(stream, size=1_000):
    return stream.watch(size)[0].incidents


def long_tail(rows):
    return np.random.default_rng(0).lognormal(np.log(3.5), 1.6, rows).clip(1, 120) * DAY


def nights():
    """Traffic all but stops for six hours a day, while fraud goes on."""
    time = days(46, 20_000)
    time = time[np.random.default_rng(0).random(len(time)) < np.where(time % DAY < 6 * HOUR, 0.12, 1)]
    return time, np.where(time % DAY < 6 * HOUR, 0.03, 0.004)


def test_a_doubling_is_seen_within_thousands_of_rows():
    time = days(13)
    streams = (Stream.of(time, 0.002 * (1 + between(time, 10)), seed=seed) for seed in range(21))
    raised = [
        min((i.detected for i in incidents(s) if i.detected > 10 * DAY), default=np.inf) for s in streams
    ]
    assert np.median(np.searchsorted(time, raised)) - 100_000 < 11_000


def test_a_steady_stream_is_quiet():
    streams = (Stream.of(days(100), 0.002, seed=seed, recall=0.8) for seed in range(3))
    assert sum(len(incidents(stream)) for stream in streams) <= 3


@pytest.mark.parametrize("delay", [7 * DAY, long_tail(len(TIME))], ids=["a week", "long tail"])
def test_a_wave_is_one_incident_that_scores_raise_and_labels_confirm(delay):
    wave = between(TIME, 30, 34)
    stream = Stream.of(TIME, np.where(wave, 0.015, 0.005), delay=delay, fraud_only=True, recall=0.8)
    stream.inputs = {"amount": stream.amount * (1 + 2 * wave)}
    monitor, messages = stream.watch()
    [incident] = monitor.incidents
    assert {message.id for message in messages} == {incident.id}
    assert (messages[0].kind, messages[0].end) == ("expected_rise", None)
    assert 30 * DAY < incident.detected < 31 * DAY
    assert (incident.kind, incident.columns, incident.about_fraud) == ("fraud_rise", ["amount"], True)
    assert (incident.start, incident.end) == pytest.approx((30 * DAY, 34 * DAY), abs=DAY)
    assert (incident.before, incident.after) == pytest.approx((0.005, 0.015), rel=0.2)


def test_labels_for_a_wave_that_is_over_do_not_reopen_it():
    stream = Stream.of(TIME, np.where(between(TIME, 30, 32), 0.02, 0.005), delay=7 * DAY, recall=0.8)
    story = [(message.kind, message.end is None) for message in stream.watch()[1]]
    assert story == [("expected_rise", True), ("expected_rise", False), ("fraud_rise", False)]


@pytest.mark.parametrize(("factor", "kind"), [(2, "fraud_rise"), (1.6, "fraud_rise"), (0.3, "fraud_fall")])
def test_a_lasting_change_becomes_the_new_normal(factor, kind):
    [incident] = incidents(Stream.of(TIME, np.where(between(TIME, 20), 0.008 * factor, 0.008)))
    assert (incident.kind, incident.settled) == (kind, True)
    assert incident.after / incident.before == pytest.approx(factor, rel=0.15)


def test_two_waves_are_two_incidents():
    rate = np.where(between(TIME, 20, 23) | between(TIME, 32, 35), 0.02, 0.005)
    assert [round(incident.start / DAY) for incident in incidents(Stream.of(TIME, rate))] == [20, 32]


def test_nights_are_no_incident_and_hide_none():
    time, rate = nights()
    [incident] = incidents(Stream.of(time, rate * (1 + between(time, 30, 36)), delay=HOUR, recall=0.8))
    assert (incident.start, incident.end) == pytest.approx((30 * DAY, 36 * DAY), abs=DAY)


def test_weekends_are_learned():
    time = days(70)
    weekend = time // DAY % 7 >= 5
    later = []
    for seed in range(3):
        stream = Stream.of(time, np.where(weekend, 0.012, 0.005), seed=seed, delay=DAY, recall=0.8)
        stream.inputs = {"is_weekend": weekend}
        later += [incident for incident in incidents(stream) if incident.start > 14 * DAY]
    assert len(later) <= 2  # of 24 weekends


def clumps(seed):
    rng = np.random.default_rng(seed)
    fraud = np.zeros(len(TIME), bool)
    for first in np.flatnonzero(rng.random(len(TIME) - 300) < 0.001):
        fraud[first + rng.integers(0, 300, rng.geometric(0.2))] = True
    return Stream.of(TIME, None, fraud=fraud, recall=0.8)


def test_fraud_in_clumps_of_five_is_as_quiet_as_any():
    assert sum(len(incidents(clumps(seed))) for seed in range(4)) <= 2


def test_labels_in_a_daily_file_raise_only_the_real_wave():
    rate = 0.01 * (1 + between(TIME, 30, 38))
    delay = (TIME // DAY + 3) * DAY - TIME
    [incident] = incidents(Stream.of(TIME, rate, delay=delay, fraud_only=True))
    assert (incident.start, incident.end) == pytest.approx((30 * DAY, 38 * DAY), abs=DAY)


@pytest.mark.parametrize(
    ("time", "size", "delay"),
    [(days(1_200, 100), 20, 7 * DAY), (days(0.01, 1_000 * DAY), 4_096, 10), (TIME // DAY * DAY, 1_000, DAY)],
    ids=["100 a day", "1,000 a second", "whole days"],
)
def test_any_pace_under_one_set_of_defaults(time, size, delay):
    change = time[int(0.9 * len(time))]
    [incident] = incidents(Stream.of(time, np.where(time >= change, 0.012, 0.003), delay=delay), size)
    assert incident.start == pytest.approx(change, rel=0.02)


@pytest.mark.parametrize(("day", "pause"), [(20, 30), (4, 3_000)])
def test_a_pause_is_no_incident_and_blinds_nothing(day, pause):
    time = TIME[: (day + 9) * 10_000]
    rate = np.where(between(time, day + 4), 0.015, 0.005)
    [incident] = incidents(Stream.of(time + pause * DAY * between(time, day), rate, delay=2 * DAY))
    assert incident.kind == "fraud_rise"
    assert incident.detected < (day + pause + 7) * DAY


@pytest.mark.parametrize("backlog", [44 * DAY, np.inf], ids=["held back", "lost"])
def test_a_silent_feed_is_one_incident(backlog):
    stream = Stream.of(days(60), 0.005, delay=7 * DAY, fraud_only=True, recall=0.8)
    stream.label_time[between(stream.label_time, 40, 44)] = backlog
    [incident] = incidents(stream)
    assert (incident.kind, incident.about_fraud) == ("labels_stopped", False)
    assert (incident.start, incident.end) == pytest.approx((40 * DAY, 44 * DAY), abs=DAY / 4)
    assert incident.detected < 42 * DAY


def test_precision_falls_when_false_alerts_multiply():
    stream = Stream.of(TIME, 0.005, delay=DAY, recall=0.8)
    stream.scored.alert |= between(TIME, 40) & (np.arange(len(TIME)) % 100 == 0)
    [incident] = incidents(stream)
    assert incident.kind == "precision_fall"
    assert (incident.before, incident.after) == pytest.approx((0.8, 0.27), abs=0.05)


def test_a_young_model_climbing_to_the_true_rate_is_no_incident():
    stream = Stream.of(TIME, 0.008, delay=DAY)
    stream.scored.warming_up[:] = between(TIME, 0, 3)
    stream.scored.score[:] = np.where(
        stream.scored.warming_up, 0.5, np.where(between(TIME, 12), 0.008, 0.002)
    )
    assert not incidents(stream)


def test_an_input_shift_names_only_the_columns_that_moved():
    rng = np.random.default_rng(0)
    rows = len(TIME)
    broken = between(TIME, 30, 33)
    stream = Stream.of(TIME, 0)
    stream.inputs = {
        "amount": rng.lognormal(3, 1, rows) * np.where(broken, 100, 1),
        "postcode": np.where(broken & (rng.random(rows) < 0.4), np.nan, rng.integers(0, 999, rows)),
        "hour": TIME % DAY // HOUR,
        "counter": np.arange(rows),
        "constant": np.full(rows, 0.1),
        "rare flag": rng.random(rows) < 0.001,
        "sparse": np.where(rng.random(rows) < 0.12, rng.normal(size=rows), np.nan),
        "wild": np.where(rng.random(rows) < 0.001, 3e38, rng.standard_cauchy(rows)),
        "empty": np.full(rows, np.nan),
    }
    [incident] = incidents(stream)
    assert (sorted(incident.columns), incident.about_fraud) == (["amount", "postcode"], False)
    assert (incident.start, incident.end) == pytest.approx((30 * DAY, 33 * DAY), abs=DAY / 2)


def test_a_lasting_input_shift_becomes_the_new_normal():
    stream = Stream.of(TIME, 0)
    stream.inputs = {"age": np.random.default_rng(0).normal(40 + 10 * between(TIME, 20), 10)}
    [incident] = incidents(stream)
    assert incident.settled

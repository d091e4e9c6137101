"""Wrong clocks, silent feeds, false labels and changed messages, each beside a control."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from stream_icll.durations import DAY, HOUR
from stream_icll.hashing import hash_ids
from stream_icll.offline.backtest import open_backtest
from stream_icll.settings import AlertSettings, FileSettings, ModelSettings, Roles, StateSettings
from stream_icll.simulator import ROLES, START
from stream_icll.state import checkpointer, versions
from stream_icll.state.storage import open_storage
from tests import streams
from tests.streams import InProcess

WARM = 20  # days in the warm start
DELAY = 2 * DAY


@pytest.fixture(scope="module")
def stream():
    frame = streams.payments(days=70, per_day=800)
    return frame.assign(day=(frame.time - START) / DAY)


def between(stream, first, last):
    return stream[(stream.day >= first) & (stream.day < last)].drop(columns="day")


def chargebacks(rows):
    return streams.labels(rows[rows.fraud == 1], DELAY)


@pytest.fixture(scope="module")
def warm_start(stream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    state = StateSettings(state_dir=folder / "state")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpointer, "REST", 0)  # so that the machine's speed does not choose the checkpoints
        streams.backtest(between(stream, 0, WARM), folder, delay=(DELAY, DELAY), state=state)
    return state.state_dir


@pytest.fixture(scope="module")
def warm(warm_start, tmp_path_factory):
    """Makes a service on a copy of the warm start."""

    def service(**options):
        folder = shutil.copytree(warm_start, tmp_path_factory.mktemp("copy") / "state")
        return InProcess(StateSettings(state_dir=folder), **options)

    return service


def judged(scores, rows):
    """Frauds caught, alerts and summed scores, among these rows."""
    both = rows.merge(scores.astype({"id": str}), on="id")
    assert len(both) == len(rows)
    return (both.alert & both.fraud).sum(), both.alert.sum(), both.score.sum()


@pytest.mark.parametrize(
    "wrong",
    [
        lambda now: np.zeros(20),
        lambda now: np.full(20, 4.07e9),
        lambda now: 4.07e9 + np.arange(600),
        lambda now: now + np.array([6, 22, 68, 200]) * DAY,
        lambda now: now - 200 * DAY + np.arange(1_500) * 600,
    ],
    ids=["time 0", "2099", "2099 for long", "a ladder", "a backfill"],
)
def test_a_wrong_clock_matures_and_deletes_nothing(warm, stream, wrong):
    before = between(stream, WARM, WARM + 4)
    after = between(stream, WARM + 4, WARM + 8)
    template = streams.transactions(before[-1:])[0] | {"card": "other"}
    with warm().running() as service:
        service.live(streams.transactions(before), [])
        times = wrong(template["time"]).tolist()
        service.feed([template | {"id": f"stray{at}", "time": time} for at, time in enumerate(times)])
        learned = service.counts["labels_learned"]
        told = [{"id": each, "label": True} for each in before.id[before.fraud == 1]]
        service.live(streams.transactions(after), told, arrival=lambda _: after.time.min() + DAY)
        assert service.counts["labels_learned"] - learned == len(told) > 20
        assert (service.counts["matured"], service.detector.clock.now) == (0, after.time.max())
    assert len(service.incidents("stray_times")) == 1


def test_a_row_days_ahead_holds_up_no_undated_label(warm, stream):
    rows = streams.transactions(between(stream, WARM + 2.5, WARM + 3))
    with warm().running() as service:
        service.feed(rows[:-2])
        service.feed([rows[-3] | {"id": "early", "time": rows[-3]["time"] + 6 * DAY}])
        service.feed(labels=[{"id": rows[0]["id"], "label": None}])
        service.feed(rows[-2:])
        assert service.counts["labels_null"] == 1


def test_transactions_mature_after_a_true_pause(warm, stream):
    rows = between(stream, WARM, WARM + 10)
    rows = rows.assign(time=rows.time + 45 * DAY * (rows.time >= START + (WARM + 4) * DAY))
    with warm().running() as service:
        scores = service.live(streams.transactions(rows), chargebacks(rows), every=DAY / 2)
        paused = rows[(rows.time < START + (WARM + 4) * DAY) & (rows.fraud == 0)]
        assert service.counts["matured"] == pytest.approx(len(paused), abs=1)
    assert average_precision_score(rows.fraud, scores.score) > 0.8


@pytest.fixture(scope="module")
def frozen(warm, stream):
    """The scores of a model that gets no labels after its warm start."""
    rows = between(stream, WARM, 70)
    service = warm()
    with open_storage(service.service.state) as storage:
        versions.freeze(storage, True)
    with service.running():
        return pd.DataFrame(service.feed(streams.transactions(rows)))


@pytest.mark.parametrize(("days", "backlog"), [(5, "dated"), (5, "undated"), (5, "lost"), (35, "drained")])
def test_a_labels_outage_neither_silences_nor_floods(warm, stream, frozen, days, backlog):
    start = WARM + 4
    end = START + (start + days) * DAY
    rows = between(stream, WARM, start + days + 7)
    told = chargebacks(rows)
    arrivals = {each["id"]: each["time"] for each in told}
    for each in told:
        if START + start * DAY <= each["time"] < end:
            drain = (each["time"] - START - start * DAY) / days * 0.9 if backlog == "drained" else 0
            arrivals[each["id"]] = np.inf if backlog == "lost" else end + drain
            if backlog != "dated":
                del each["time"]

    with warm().running() as service:
        sent = streams.transactions(rows)
        split = int((rows.time < end).sum())
        scores = [service.live(sent[:split], told, lambda each: arrivals[each["id"]], DAY / 2)]
        assert service.counts["matured"] == 0
        resumed = sent[split]["time"]
        late = [each for each in told if arrivals[each["id"]] >= end]
        scores.append(
            service.live(sent[split:], late, lambda each: max(arrivals[each["id"]], resumed), DAY / 4)
        )
    scores = pd.concat(scores)

    for period in (between(stream, start, start + days), between(stream, start + days, start + days + 7)):
        caught, alerts, summed = judged(scores, period)
        assert caught >= 0.9 * judged(frozen, period)[0]
        assert alerts < 1.25 * period.fraud.sum()
        assert summed == pytest.approx(period.fraud.sum(), rel=0.25)
    assert len(service.incidents("labels_stopped")) == 1


@pytest.mark.parametrize("days", [5, 35])
def test_a_backtest_goes_through_an_outage_too(stream, frozen, tmp_path, days):
    start = WARM + 4
    end = START + (start + days) * DAY
    known = stream.time + DELAY
    rows = stream.drop(columns="day").assign(known=known.mask(known.between(START + start * DAY, end), end))
    rows.to_csv(path := tmp_path / "history.csv", index=False)
    source = FileSettings(label_time="known", only_fraud_labels=True, label_delay=(0.0, 0.0))
    with open_backtest(
        [path], ROLES, source, ModelSettings(), AlertSettings(), StateSettings(), print
    ) as run:
        list(run.play(explain=False))
    scores = pd.DataFrame({"id": rows.id, "score": run.results.score, "alert": run.results.alert})
    for period in (between(stream, start, start + days), between(stream, start + days, start + days + 7)):
        caught, alerts, _ = judged(scores, period)
        assert caught >= 0.9 * judged(frozen, period)[0] and alerts < 1.25 * period.fraud.sum()


@pytest.mark.parametrize("dated", [False, True])
def test_a_daily_file_after_a_warm_start_is_no_incident(warm, stream, dated):
    rows = between(stream, WARM, WARM + 35)
    told = chargebacks(rows)
    arrivals = {each["id"]: (each["time"] // DAY + 1) * DAY + 6 * HOUR for each in told}
    told = [each if dated else {"id": each["id"], "label": 1} for each in told]
    with warm().running() as service:
        scores = service.live(streams.transactions(rows), told, lambda each: arrivals[each["id"]], DAY / 4)
    assert not service.incidents("labels_stopped")
    assert scores.score.sum() == pytest.approx(rows.fraud.sum(), rel=0.15)
    assert service.counts["matured"]


def test_a_rollback_leaves_the_model_as_if_nothing_had_happened(warm, stream, monkeypatch):
    monkeypatch.setattr(checkpointer, "REST", 0)
    good = between(stream, WARM, WARM + 5)
    poisoned = between(stream, WARM + 5, WARM + 8)
    week = between(stream, WARM + 8, WARM + 15)
    told = chargebacks(pd.concat([good, poisoned, week]))

    def run(false_labels):
        with warm().running() as service, open_storage(service.service.state) as storage:
            service.live(streams.transactions(good), told)
            version = versions.kept_versions(storage)[-1]
            service.feed(labels=false_labels)
            service.live(streams.transactions(poisoned), told)
            if false_labels:
                assert service.detector.model.fit.frauds > 1_500
                versions.roll_back(storage, version.version)
                service.until(lambda: service.counts["recoveries"])
                service.feed(labels=[each for each in told if each["time"] < week.time.min()])
            scores = service.live(streams.transactions(week), told)
        return judged(scores, week), service

    (caught, _, summed), service = run(
        [{"id": each, "label": 1} for each in good.id[good.fraud == 0][-1_661:]]
    )
    (control_caught, _, control_summed), _ = run([])
    # Two controls differ by several frauds, as their refreshes end at different rows.
    assert caught > 0.85 * control_caught
    assert summed == pytest.approx(control_summed, rel=0.1)
    assert [each for each in service.published("drift") if each["kind"] == "fraud_rise"][-1]["end"]
    assert not service.incidents("labels_stopped")


def test_a_rollback_to_the_warm_start_keeps_all_its_labels_even_those_that_fell_due_later(warm, stream):
    history = between(stream, 0, WARM)
    with warm().running() as service, open_storage(service.service.state) as storage:
        version = versions.kept_versions(storage)[-1]
        service.live(streams.transactions(between(stream, WARM, WARM + 3)), [], every=DAY)
        versions.roll_back(storage, version.version)
        service.until(lambda: service.counts["recoveries"])
        service.feed(streams.transactions(between(stream, WARM + 3, WARM + 3.5)))
        stored = service.detector.model.fraud_labels
    assert stored == history.fraud.sum()


def renamed(rows, **names):
    return streams.transactions(rows.rename(columns=names))


def test_renamed_roles_are_named_and_spoil_nothing(warm, stream):
    broken = between(stream, WARM + 1, WARM + 6)
    later = between(stream, WARM + 6, WARM + 10)
    told = chargebacks(between(stream, WARM, WARM + 10))
    with warm().running() as service:
        service.live(streams.transactions(between(stream, WARM, WARM + 1)), told)
        sent = renamed(broken, amount="value", card="pan")
        for at in range(0, 400, 20):
            service.feed(sent[at : at + 20])
        [incident] = service.incidents("role_missing")
        assert sorted(incident["columns"]) == ["amount", "card"] and "card" in incident["summary"]
        service.live(sent[400:], told)

    aliased = replace(ROLES, alias=("value=amount", "pan=card"))
    with InProcess(service.service.state, service.broker, aliased).running() as service:
        scores = service.live(renamed(later, amount="value", card="pan"), told)
        service.detector.model.window.slide(service.detector.model.now)
    assert not np.isin(hash_ids(broken.id), service.detector.model.window.rows.key).any()
    assert [
        each.end is None for each in service.service.monitor().incidents if each.kind == "role_missing"
    ] == [False]
    with warm().running() as control:
        expected = control.live(streams.transactions(between(stream, WARM, WARM + 10)), told)[-len(later) :]
    precision, control_precision = (
        average_precision_score(later.fraud, each.score) for each in (scores, expected)
    )
    assert precision > control_precision - 0.05


@pytest.mark.parametrize("role", ["id", "time", "amount", "merchant"])
@pytest.mark.parametrize("fault", ["renamed", "unreadable"])
def test_a_role_that_is_missing_from_the_first_message_is_named(tmp_path, payments, role, fault):
    junk = "soon" if role in ("time", "amount") else "N/A"
    rows = payments[:300]
    sent = (
        renamed(rows, **{role: "other"})
        if fault == "renamed"
        else streams.transactions(rows.assign(**{role: junk}))
    )
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        service.feed(sent)
    assert [each["columns"] for each in service.incidents()] == [[role]]


def test_a_role_that_is_often_absent_is_no_incident(tmp_path, payments):
    by_day = (payments.time % DAY).between(8 * HOUR, 20 * HOUR)
    present = np.random.default_rng(0).random(len(payments)) < np.where(by_day, 0.3, 0.1)
    _, run = streams.backtest(payments.assign(merchant=payments.merchant.where(present)), tmp_path)
    assert "role_missing" not in [each.kind for each in run.processor.monitor.incidents]


def test_an_entity_can_be_added_to_a_state(state, payments):
    rows = payments[:8_000]
    with InProcess(state, roles=replace(ROLES, entity=("merchant",))).running() as first:
        first.feed(streams.transactions(rows), streams.labels(rows[:7_000]))
    later = payments[8_000:12_000]
    with InProcess(state, first.broker).running() as second:
        scores = second.feed(streams.transactions(later), streams.labels(payments[7_000:12_000]))
        (again,) = second.feed(streams.transactions(rows[-1:]))
    assert again["score"] == first.published("scores")[7_999]["score"]
    assert average_precision_score(later.fraud, [each["score"] for each in scores]) > 0.7
    assert "card.count_day" in [feature.name for feature in second.detector.featurizer.features]
    with InProcess(state, first.broker, Roles()).running() as third:
        assert third.service.processor.encoder.roles.entity == ("merchant", "card")
        assert third.detector.model.rows == 12_000


def test_files_follow_a_rename_too(payments, tmp_path):
    control, _ = streams.backtest(payments[:5_000], tmp_path)
    roles = replace(ROLES, alias=("value=amount",))
    aliased, _ = streams.backtest(payments[:5_000].rename(columns={"amount": "value"}), tmp_path, roles)
    assert aliased.score.equals(control.score)


@pytest.mark.parametrize(
    "extra", [dict.fromkeys(map(str, range(500)), "x"), {"k" * 59_000: 1}], ids=["many", "long"]
)
@pytest.mark.parametrize("at", [0, 2_000])
def test_five_messages_with_stray_fields_add_no_feature(tmp_path, payments, extra, at):
    sent = streams.transactions(payments[:3_000])
    sent[at : at + 5] = [each | extra for each in sent[at : at + 5]]
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        assert len(service.feed(sent)) == 3_000
    assert sorted(service.detector.featurizer.input_names) == ["amount", "category", "channel", "country"]


def test_columns_that_stop_coming_are_retired(state, stream, caplog):
    rows = between(stream, 0, 28)
    sent = streams.transactions(rows)
    for at in range(3_000, 3_200):
        sent[at] |= {f"stray{n}": "x" if n % 2 else 0.5 for n in range(100)}
    for each in sent[4_000:]:
        each["kept"] = each["amount"] / 7 + 0.001
    # The labels of the first days come after the retirement, and find their features as they were stored before it.
    told = streams.labels(rows[6_000:])
    with caplog.at_level(logging.INFO, "stream_icll"), InProcess(state).running() as service:
        scores = service.feed(sent, told)
        assert "Retired 100 columns" in caplog.text
        service.feed(labels=streams.labels(rows[:6_000]))
    assert len(scores) == len(sent)
    assert average_precision_score(rows.fraud[-4_000:], [each["score"] for each in scores[-4_000:]]) > 0.7

    with open_storage(state) as storage:
        versions.roll_back(storage, versions.kept_versions(storage)[0].version)
    with InProcess(state, service.broker).running() as replayed:
        replayed.feed(labels=streams.labels(rows))
    for each in (service, replayed):
        featurizer = each.detector.featurizer
        assert sorted(featurizer.input_names) == ["amount", "category", "channel", "country", "kept"]
        window = each.detector.model.window.rows
        kept = window.features[:, featurizer.number_at["kept"]]
        has_it = np.isin(window.key, hash_ids(rows.id[4_100:]))
        assert window.features.shape[1] == len(featurizer.features)
        assert kept[has_it] == pytest.approx(window.amount[has_it] / 7 + 0.001, rel=1e-5)
        assert not each.counts["refresh_failures"]


def test_each_kind_of_dead_letter_is_logged(tmp_path, caplog):
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        service.feed([b"{"] * 50 + [{"time": 1}, {"id": 1}, b"[]"], [{"id": 1}])
    assert caplog.text.count("Dead letter") == 5

"""State across restarts, damage, mistakes and rollbacks."""

import json
import logging
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from benchmarks.storage import Traffic, stored_bytes
from stream_icll.durations import DAY
from stream_icll.errors import UserError
from stream_icll.offline.backtest import Backtest
from stream_icll.settings import KafkaSettings, Roles, StateSettings
from stream_icll.simulator import ROLES
from stream_icll.state import checkpointer, versions
from stream_icll.state.checkpoint_stores import DatabaseCheckpointStore
from stream_icll.state.checkpoints import Checkpoint, worth_keeping
from stream_icll.state.storage import open_storage, sole_use
from tests import streams
from tests.streams import InProcess


@pytest.fixture
def folder(tmp_path):
    return StateSettings(state_dir=tmp_path)


@pytest.fixture(autouse=True)
def checkpoint_every_version(monkeypatch):
    monkeypatch.setattr(checkpointer, "REST", 0)


def train(state, rows, **options):
    with InProcess(state, **options).running() as service:
        service.feed(streams.transactions(rows), streams.labels(rows))
    return service


def memory(service):
    """What has been learned, in a form that can be compared."""
    detector, window = service.detector, service.detector.model.window.rows
    histories = detector.featurizer.entities.histories.table.state()
    order = np.argsort(histories["keys"])
    return histories["values"][order].tolist(), sorted(window.key[window.status == 1]), detector.model.rows


def test_a_restart_changes_nothing(state, payments):
    first, rows = train(state, payments[:8_000]), streams.transactions(payments[8_000:8_010])
    with InProcess(state, first.broker).running() as second:
        assert memory(second) == memory(first)
        features = (
            np.tile(first.detector.model.fit.layers.typical, (50, 1))
            * np.linspace(0.1, 3, 50, dtype="f4")[:, None]
        )
        scores = [each.detector.model.score(features, np.ones(50))[0].tolist() for each in (first, second)]
        assert scores[0] == scores[1]
        assert not any(score["warming_up"] for score in second.feed(rows))
    assert second.broker.end("scores") == 8_010


def test_a_truncated_checkpoint_falls_back_loudly_and_loses_nothing(folder, payments, caplog):
    first = train(folder, payments[:8_000])
    newest = max(folder.state_dir.glob("checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:1_000])
    with caplog.at_level(logging.ERROR), InProcess(folder, first.broker).running() as second:
        assert memory(second) == memory(first)
    assert f"{newest.name} is damaged" in caplog.text


def test_a_shared_store_spares_what_is_kept_and_what_another_worker_may_be_about_to_list(database_url):
    store = DatabaseCheckpointStore(database_url)
    with open_storage(streams.shared_state(database_url)) as storage:
        for name in ("kept", "dropped", "young"):
            store.write(name, [memoryview(b"con"), memoryview(b"tent")])
        storage.database.run(
            "UPDATE icll_checkpoint_files SET written = now() - interval '1 hour' WHERE name <> 'young'"
        )
    store.delete_all_but({"kept"})
    assert [store.read(name) for name in ("kept", "dropped", "young")] == [b"content", b"", b"content"]
    store.delete_all_but(set())
    assert [store.read(name) for name in ("kept", "young")] == [b"", b"content"]


def refusal(state, broker=None, **options):
    with pytest.raises(UserError) as refused:
        InProcess(state, broker, **options).service.run()
    return str(refused.value)


def test_it_never_starts_afresh_in_silence(folder, payments):
    train(folder, payments[:8_000])
    assert "--entity card --entity merchant, not --entity card" in refusal(
        folder, roles=replace(ROLES, entity=("card",))
    )
    assert "not --amount price" in refusal(folder, roles=replace(ROLES, amount="price"))
    assert "hash key is not this state's" in refusal(replace(folder, hash_key="another"))
    assert "no longer holds offset 8000 of transactions partition 0" in refusal(folder)
    for path in folder.state_dir.glob("checkpoint-*"):
        path.write_bytes(b"")
    assert "Every checkpoint" in refusal(folder)
    with closing(sqlite3.connect(folder.state_dir / "state.sqlite")) as database, database:
        database.execute("UPDATE icll_metadata SET format = 99")
    assert "format 99" in refusal(folder)
    (folder.state_dir / "state.sqlite").unlink()
    assert "has no state.sqlite" in refusal(folder)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "an empty state.sqlite": lambda path: path.write_bytes(b""),
    "damaged or cut short": cut_short,
    "file is not a database": lambda path: path.write_bytes(b"<html>" * 1_000),
    "has been emptied": lambda path: (path.unlink(), sqlite3.connect(path).execute("VACUUM")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_database_stops_it_and_costs_no_checkpoint(folder, payments, cause):
    first = train(folder, payments[:4_000])
    checkpoints = set(folder.state_dir.glob("checkpoint-*"))
    DAMAGE[cause](folder.state_dir / "state.sqlite")
    message = refusal(folder, first.broker)
    assert cause in message and "restore" in message
    assert set(folder.state_dir.glob("checkpoint-*")) == checkpoints != set()


def test_an_interrupted_warm_start_is_not_served_and_can_be_run_again(
    state, payments, tmp_path_factory, monkeypatch
):
    def interrupt(backtest, step, fraud, time):
        if time[0] > payments.time[6_000]:
            raise KeyboardInterrupt

    files = tmp_path_factory.mktemp("files")
    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):
        interrupted.setattr(Backtest, "_record", interrupt)
        streams.backtest(payments[:8_000], files, state=state)
    assert "warm start that has not finished" in refusal(state)
    streams.backtest(payments[:8_000], files, state=state)
    assert streams.remembered(state.state_dir or state.state_url)[0] == 8_000
    with pytest.raises(UserError, match="needs an empty state"):
        streams.backtest(payments[:8_000], files, state=state)


def test_records_dropped_by_retention_stop_it_until_it_is_told_to_go_on(folder, payments):
    first = train(folder, payments[:100])
    first.put("transactions", streams.transactions(payments[100:200]))
    for _ in range(150):
        first.broker.topics["transactions"].popleft()
    assert "offset 100 of transactions partition 0, which now starts at 150" in refusal(folder, first.broker)
    with InProcess(folder, first.broker, kafka=KafkaSettings(skip_lost_offsets=True)).running() as second:
        second.feed()
    assert second.detector.model.rows == 150


def test_a_directory_has_one_user(tmp_path):
    with sole_use(tmp_path), pytest.raises(UserError, match="Another process"), sole_use(tmp_path):
        pass


@pytest.mark.parametrize("gap", [0, 800 * DAY, -800 * DAY])
def test_a_warm_start_scores_well_from_the_first_message(folder, payments, tmp_path_factory, gap):
    streams.backtest(payments[:15_000], tmp_path_factory.mktemp("file"), state=folder)
    rows = payments[15_000:17_000].assign(time=lambda frame: frame.time + gap)
    with InProcess(folder, roles=Roles()).running() as service:
        scores = service.feed(streams.transactions(rows))
    assert not scores[0]["warming_up"]
    assert average_precision_score(rows.fraud, [score["score"] for score in scores]) > 0.75


def test_a_rollback_takes_bad_labels_out_of_a_running_service(state, payments, tmp_path_factory):
    good, bad = payments[:8_000], payments[8_000:9_000]
    with InProcess(state).running() as service, open_storage(state) as storage:
        service.feed(streams.transactions(good), streams.labels(good, delay=0))
        last_good = service.detector.model.version
        service.feed(streams.transactions(bad), streams.labels(bad.assign(fraud=1), delay=0))
        service.until(lambda: service.detector.model.version > last_good)
        version = max(each.version for each in versions.kept_versions(storage) if each.transactions <= 8_000)
        poisoned = service.detector.model.last_version
        assert len(memory(service)[1]) > 900

        assert versions.roll_back(storage, version) >= 1_000
        service.until(lambda: service.counts["recoveries"] and service.detector.model.rows == 9_000)
        service.feed()
        assert len(memory(service)[1]) <= good.fraud.sum()
        assert not version < service.detector.model.version <= poisoned
        probe = streams.transactions(payments[9_000:9_500])
        assert np.mean([score["score"] for score in service.feed(probe)]) < 0.04
        assert (
            service.detector.featurizer.entities.histories.table.records["frauds_long"].sum()
            <= 2 * good.fraud.sum()
        )

        service.feed(labels=streams.labels(payments[:9_000], delay=0))
        assert streams.remembered(state.state_dir or state.state_url)[2] == payments.fraud[:9_000].sum()


def test_a_rollback_also_undoes_a_repeat_that_only_postdated_a_label(folder, payments):
    rows = payments[:4_000]
    clean = rows.id[rows.fraud == 0].iloc[0]
    now = int(rows.time.max())
    first = train(folder, rows)
    with InProcess(folder, first.broker).running() as service, open_storage(folder) as storage:
        version = versions.kept_versions(storage)[-1]
        service.feed(labels=[{"id": clean, "label": 0, "time": now - 1}])
        versions.roll_back(storage, version.version)
        service.until(lambda: service.counts["recoveries"])
        service.feed(labels=[{"id": clean, "label": 1, "time": now - 2}])
        assert service.counts["labels_reversed"] == 1


def test_model_list_shows_dates_and_labels(folder, payments):
    service = train(folder, payments[:6_000])
    listed = json.loads(streams.command("model", "list", "--json", state=folder))["versions"]
    assert listed[-1]["stream_date"].startswith("2026-01-")
    assert (
        0
        < sum(each["new_frauds"] for each in listed)
        == listed[-1]["frauds"]
        <= service.detector.model.fraud_labels
    )
    assert listed[0]["labels"] < listed[-1]["labels"] <= service.counts["labels_learned"]
    assert "stream date" in streams.command("model", "list", state=folder)


def test_frozen_learning_keeps_labels_until_it_is_resumed(state, payments):
    with InProcess(state).running() as service, open_storage(state) as storage:
        versions.freeze(storage, True)
        scores = service.feed(
            streams.transactions(payments[:5_000]), streams.labels(payments[:4_000], delay=0)
        )
        assert (
            len(scores) == 5_000 and service.counts["labels_learned"] == service.detector.model.version == 0
        )
        versions.freeze(storage, False)
        service.until(lambda: service.counts["labels_learned"] == 4_000 and service.detector.model.version)


def test_a_flood_of_versions_does_not_push_out_yesterdays():
    days = [Checkpoint(day, day, day * DAY, 0, 0) for day in range(40)]
    flood = [Checkpoint(40 + i, 40 + i, 39.5 * DAY, 0, 0) for i in range(50)]
    kept = worth_keeping(days + flood, 120 * DAY)
    assert len(kept) == 16 and {*days[-3:], *flood[-3:]} < set(kept) and kept[0].time < 20 * DAY


def test_a_transaction_that_comes_by_itself_takes_under_a_kilobyte(tmp_path):
    with open_storage(StateSettings(state_dir=tmp_path)) as storage:
        traffic = Traffic(
            streams.recovered(storage, window=500), per_day=100_000, rows=5_000, only_fraud=True
        )
        traffic.send(4_000, size=1_000)
        before = stored_bytes(storage.database)
        traffic.send(500, size=1)
        assert stored_bytes(storage.database) - before < 500 * 1_024

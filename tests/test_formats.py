"""States that were written by a release open whole, and stored features never move.

`states/format2.tar.xz` holds four states that release 0.1.0 wrote from simulated payments: in SQLite and in
PostgreSQL (as a dump), after a clean stop and after a kill. Beside each is what it had been sent, what that release
held on opening it, and how that release answered some later messages.
"""

import json
import multiprocessing
import os
import signal
import tarfile
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psycopg
import pytest
from sklearn.metrics import average_precision_score

from stream_icll.durations import DAY
from stream_icll.features import histories
from stream_icll.features.listing import Feature
from stream_icll.hashing import hash_ids
from stream_icll.settings import StateSettings
from stream_icll.state import format2, formats, versions
from stream_icll.state.postgres import PostgreSQL
from stream_icll.state.sqlite import SQLite
from stream_icll.state.storage import open_storage
from stream_icll.state.transaction_store import SqlTransactionStore
from tests import streams
from tests.streams import InProcess


@dataclass
class Released:
    """A state that the release wrote, and the record of what it was sent and answered."""

    state: StateSettings
    record: dict

    def service(self):
        service = InProcess(self.state, maturity=4 * DAY)
        for topic, messages in self.record["sent"].items():
            service.put(topic, messages)
        return service


@pytest.fixture(params=["sqlite-stopped", "sqlite-killed", "postgresql-stopped", "postgresql-killed"])
def released(request, tmp_path):
    with tarfile.open(Path(__file__).parent / "states/format2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / request.param
    if path.is_dir():
        state = StateSettings(state_dir=path)
    else:
        state = streams.shared_state(request.getfixturevalue("database_url"))
        with psycopg.connect(state.state_url) as connection:
            connection.execute(path.with_suffix(".sql").read_text())
    return Released(replace(state, hash_key="fixture"), json.loads(path.with_suffix(".json").read_text()))


def held(service):
    detector = service.detector
    monitor = service.service.monitor()
    cohorts = monitor.snapshot().cohorts
    return {
        "transactions": detector.model.rows,
        "version": detector.model.version,
        "entities": detector.featurizer.entities.histories.table.size,
        "window": len(detector.model.window.rows),
        "cohort_rows": cohorts.rows.tolist(),
        "cohort_frauds": cohorts.frauds.tolist(),
        "alerts_shown": len(monitor.state()["alerts"]),
    }


def assert_goes_on_as_the_release_did(released):
    record = released.record
    with released.service().running() as service:
        service.feed()
        assert not service.published("scores"), "the offsets were lost"
        assert held(service) == record["held"]
        service.keep_version()

        # Redeliveries, new transactions, a chargeback for a matured one, and the time for the parked labels.
        scores = service.feed(**record["later"])
        for field in ("id", "score", "alert", "model_version", "warming_up"):
            assert [each[field] for each in scores] == pytest.approx(
                [each[field] for each in record["scores"]],
                abs=0.005,  # labels are not learned quite as they were
            )
        assert [each["score"] for each in scores[:3]] == [each["score"] for each in record["scores"][:3]]
        quorum = [record["last"] | {"id": f"last{at}"} for at in range(30)]  # one row does not move the clock
        service.feed(quorum)
        expected = record["counts"] | {"transactions": record["counts"]["transactions"] + len(quorum) - 1}
        assert (
            0 < service.counts["matured"] <= expected.pop("matured")
        )  # only as far as the feed was heard from
        assert {name: service.counts[name] for name in expected} == expected
    with InProcess(released.state, service.broker, maturity=4 * DAY).running() as restarted:
        assert held(restarted) | {"version": 0} == held(service) | {"version": 0}


def test_a_released_state_opens_whole(released):
    assert_goes_on_as_the_release_did(released)


def test_what_was_learned_of_a_category_survives_the_folding_of_its_case(released):
    def counts(spellings):
        keys = service.service.processor.encoder.hash("country", spellings)
        table = service.detector.featurizer.categories.table
        return np.where(table.find(keys) < 0, 0, table.records["count"][table.find(keys)])

    with released.service().running() as service:
        service.feed()
        learned, folded = counts(["NL", "nl"])
        assert learned > 50 and folded == 0
        last = released.record["later"]["transactions"][-1]
        service.feed(
            [last | {"id": f"as {country}", "country": country} for country in ("NL", "nl", "\uff2e\uff2c")]
        )
        merged = counts(["NL", "nl"]).tolist()
        assert merged == pytest.approx([0, learned + 3], rel=0.02)
        with open_storage(released.state) as storage:
            state = streams.StateManager(storage, streams.ROLES, service.service.model, "fixture")
            replayed = streams.Processor(state, service.service.model, streams.AlertSettings())
            replayed.recover()
        service.service.processor = replayed
        assert counts(["NL", "nl"]).tolist() == merged


def die_while_migrating(state):
    def tables_then_death(database, tables=format2.tables):
        tables(database)
        os.kill(os.getpid(), signal.SIGKILL)

    format2.tables = tables_then_death
    with open_storage(state):
        pass


def stored_format(state):
    """As release 0.1.0 would read it."""
    database = PostgreSQL(state.state_url) if state.state_url else SQLite(state.state_dir / "state.sqlite")
    with closing(database), database.transaction():
        return format2.stored_format(database)


def test_a_migration_that_is_killed_has_not_happened(released):
    process = multiprocessing.get_context("spawn").Process(target=die_while_migrating, args=[released.state])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert stored_format(released.state) == 2
    assert_goes_on_as_the_release_did(released)
    assert stored_format(released.state) == formats.FORMAT, "the old release must refuse it now"


def test_labels_that_the_release_learned_can_be_rolled_back(released):
    with open_storage(released.state) as storage:
        assert versions.roll_back(storage, versions.kept_versions(storage)[0].version) > 0
    with released.service().running() as service:
        assert service.detector.model.rows == released.record["held"]["transactions"]
        assert sum(held(service)["cohort_frauds"]) < sum(released.record["held"]["cohort_frauds"])


def test_a_feature_that_a_state_lacks_is_added_without_moving_the_others(tmp_path, payments, monkeypatch):
    state = StateSettings(state_dir=tmp_path)
    missing = Feature("history", "card", "count_hour")
    rows = payments[:6_000]

    def register_all_but_one(store, features, register=SqlTransactionStore.register):
        return register(store, [each for each in features if each != missing])

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(SqlTransactionStore, "register", register_all_but_one)
        with InProcess(state).running() as earlier:
            earlier.feed(streams.transactions(rows), streams.labels(rows))
    before = earlier.detector.featurizer.features
    assert missing not in before and missing.aspect in histories.FEATURES

    rows = payments[6_000:12_000]
    with InProcess(state, earlier.broker).running() as later:
        scores = later.feed(streams.transactions(rows), streams.labels(rows))
    assert later.detector.featurizer.features == [*before, missing]
    window = later.detector.model.window.rows
    assert np.isnan(window.features[:, -1]).tolist() == (~np.isin(window.key, hash_ids(rows.id))).tolist()
    assert average_precision_score(rows.fraud, [each["score"] for each in scores]) > 0.7
    assert not later.counts["refresh_failures"]


def test_nothing_is_stored_that_the_format_does_not_describe():
    with pytest.raises(AssertionError, match=r"\['novelty'\] at /clock"):
        formats.check_outline({"clock": {"now": 0, "novelty": 1}}, {"clock": ("now",)})

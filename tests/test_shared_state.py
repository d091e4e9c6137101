"""Two workers on one PostgreSQL state, the one committing in the middle of the other's step."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import psycopg
import pyarrow as pa
import pytest

from stream_icll.durations import DAY
from stream_icll.errors import StaleStateError
from stream_icll.hashing import hash_ids
from stream_icll.processor import Batch
from stream_icll.schema.labels import Labels, Status
from stream_icll.simulator import ROLES
from stream_icll.state.storage import open_storage
from tests import streams


def process(worker, time, ids, frauds=(), meanwhile=lambda: None):
    columns = dict.fromkeys(ROLES.entity, pa.array(["same"] * len(ids), pa.string()))
    columns["amount"] = pa.array(np.full(len(ids), 10.0))
    transactions = worker.encoder.read(list(ids), np.full(len(ids), float(time)), columns)
    labels = Labels.chargebacks(
        hash_ids(frauds), np.full(len(frauds), time - 1.0), np.ones(len(frauds), "i1")
    )
    step = worker.detector.step

    def step_and_then(*arguments):
        done = step(*arguments)
        meanwhile()
        return done

    with patch.object(worker.detector, "step", step_and_then):
        return worker.run(Batch(transactions, labels)).counts


@pytest.fixture
def workers(database_url):
    with ExitStack() as stack:
        storages = [stack.enter_context(open_storage(streams.shared_state(database_url))) for _ in range(2)]
        pair = [streams.recovered(storage, maturity=2 * DAY, retention=3 * DAY) for storage in storages]
        process(pair[0], 10, ["a", "b"])
        yield pair


def test_workers_label_neighbours_at_once_without_waiting(workers, database_url):
    slow, quick = workers
    process(slow, 100, ["c"], frauds=["a"], meanwhile=lambda: process(quick, 100, ["d"], frauds=["b"]))
    assert slow.detector.store.find(hash_ids("abcd"), 0).outcomes.status.tolist() == [1, 1, -1, -1]
    assert streams.remembered(database_url) == (4, 2, 2)


def test_a_label_that_two_workers_get_at_once_is_learned_once(workers, database_url):
    def the_turn_is_taken():
        with psycopg.connect(database_url) as other:
            assert other.execute("SELECT pg_try_advisory_xact_lock(hashtext('stream-icll'))").fetchone() == (
                False,
            )

    slow, quick = workers
    with pytest.raises(StaleStateError, match="same transaction"):
        process(slow, 100, ["c"], frauds=["a"], meanwhile=lambda: process(quick, 100, ["d"], frauds=["a"]))
    slow.recover()
    # It now holds the turn from the start, so that it cannot conflict again.
    counts = process(slow, 100, ["c"], frauds=["a"], meanwhile=the_turn_is_taken)
    assert counts["labels_duplicate"] == 1
    assert streams.remembered(database_url) == (4, 1, 1)
    # Also for a step without messages, which applies a label that had been waiting.
    process(quick, 200, ["e"], frauds=["e"])
    assert process(slow, 0, [], meanwhile=the_turn_is_taken)["labels_learned"] == 1


def test_a_payment_that_two_workers_get_at_once_is_counted_once(workers, database_url):
    slow, quick = workers
    with pytest.raises(StaleStateError, match="same transaction"):
        process(slow, 100, ["c", "d"], meanwhile=lambda: process(quick, 100, ["c"]))
    slow.recover()
    assert process(slow, 100, ["c", "d"])["redelivered"] == 1
    assert streams.remembered(database_url)[0] == 4


def test_one_worker_at_a_time_matures_transactions(workers):
    def the_other_matures_none():
        assert process(quick, 2.5 * DAY, ["d"])["matured"] == 0

    slow, quick = workers
    process(slow, DAY, ["fraud"])
    process(slow, 2.4 * DAY, ["e"], frauds=["fraud"])
    assert process(slow, 2.5 * DAY, ["c"], meanwhile=the_other_matures_none)["matured"] == 2


def test_a_label_waits_for_the_journal_entry_of_a_transaction_that_has_only_just_been_stored(
    workers, monkeypatch
):
    def step_after_the_others(*arguments):
        process(quick, 50, ["new"])
        return step(*arguments)

    slow, quick = workers
    step = slow.detector.step
    with monkeypatch.context() as race:
        race.setattr(slow.detector, "step", step_after_the_others)
        process(slow, 100, ["c"], frauds=["new"])
    process(slow, 101, ["d"])
    window = slow.detector.model.window.rows
    assert window.key[window.status == Status.FRAUD].tolist() == hash_ids(["new"]).tolist()

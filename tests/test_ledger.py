"""The ledger in SQL: beside a plain list, and between two workers."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest

from stream_icll.durations import DAY
from stream_icll.errors import StaleStateError
from stream_icll.hashing import hash_ids
from stream_icll.schema.labels import Labels, Status
from stream_icll.settings import AlertSettings, ModelSettings, StateSettings
from stream_icll.simulator import ROLES
from stream_icll.state import blocks, keys
from stream_icll.state.manager import StateManager
from stream_icll.state.store import open_store
from tests import streams

MATURITY, RETENTION = 2 * DAY, 3 * DAY


def opened(store):
    return StateManager(
        store, ROLES, ModelSettings(maturity=MATURITY, retention=RETENTION), AlertSettings(), None
    )


def step(durable, time, ids=(), frauds=(), amount=10.0):
    """Inside the caller's transaction, which must go on to seal it."""
    columns = dict.fromkeys(ROLES.entity, pa.array(["same"] * len(ids), pa.string()))
    columns["amount"] = pa.array(np.full(len(ids), amount))
    batch = durable.cells.read(list(ids), np.full(len(ids), float(time)), columns)
    labels = Labels(hash_ids(frauds), np.full(len(frauds), time - 1.0), np.ones(len(frauds), np.int8))
    durable.begin()
    taken = durable.pipeline.detector.step(batch, labels)
    durable.pipeline.watch(taken.lesson)
    return taken


def commit(durable, *arguments, **options):
    with durable.store.database.transaction():
        taken = step(durable, *arguments, **options)
        durable.seal(taken.lesson, {})
    return taken


def test_it_finds_all_that_it_keeps_through_restarts_and_forgets_the_rest(state, monkeypatch):
    monkeypatch.setattr(keys, "NOTCHES", 16)
    monkeypatch.setattr(blocks, "PAGE", 5)
    rng, sent, frauds = np.random.default_rng(0), [], set()
    with open_store(state) as store:
        durable = opened(store)
        for number in range(1, 240):
            time = number * DAY / 12
            kept = [each for each in sent if each[1] >= time - RETENTION]
            ids = [f"{number}-{i}" for i in range(rng.choice([1, 5, 32, 100]))]
            ids += [kept[at][0] for at in rng.integers(len(kept), size=2)] if kept else []
            told = sorted({kept[at][0] for at in rng.integers(len(kept), size=3)} - {*ids}) if kept else []
            assert not commit(durable, time, ids, told, amount=number).events["labels_early"]
            frauds |= {max(each for each in kept if each[0] == name) for name in told}
            new = [(name, time, number) for name in dict.fromkeys(ids)]
            sent, kept = sent + new, kept + new
            if number % 37 == 0:
                durable = opened(store)
            if number % 5 == 0:
                with store.database.transaction():
                    durable.begin()
                    found = durable.ledger.find(hash_ids(each[0] for each in sent))
                    details = durable.ledger.details(found[-50:])
                assert found.key.tolist() == hash_ids(each[0] for each in kept).tolist()
                assert found.amount.tolist() == [each[2] for each in kept]
                assert details.features[:, -1].tolist() == found.amount[-50:].tolist()
                assert found.status.tolist() == [
                    Status.FRAUD
                    if each in frauds
                    else (Status.MATURED if each[1] < time - MATURITY else Status.WAITING)
                    for each in kept
                ]
        assert store.database.one("SELECT count(*) FROM icll_keys") < 1.5 * len(kept) < len(sent) / 3


def test_an_id_reused_within_one_step_is_kept_twice(state, monkeypatch):
    monkeypatch.setattr(keys, "NOTCHES", 1)
    with open_store(state) as store:
        commit(durable := opened(store), 5, ["a", "a"], amount=[1.0, 2.0])
        assert durable.ledger.find(hash_ids(["a"])).amount.tolist() == [1, 2]


@pytest.fixture
def workers(database_url):
    with ExitStack() as stack:
        state = StateSettings(state_url=database_url)
        pair = [opened(stack.enter_context(open_store(state))) for _ in range(2)]
        commit(pair[0], 10, ["a", "b"])
        yield pair


def test_workers_label_neighbours_at_once_without_waiting(workers, database_url):
    slow, quick = workers
    with slow.store.database.transaction():
        taken = step(slow, 100, ["c"], frauds=["a"])
        commit(quick, 100, ["d"], frauds=["b"])
        slow.seal(taken.lesson, {})
    assert slow.ledger.find(hash_ids("abcd")).status.tolist() == [1, 1, -1, -1]
    assert streams.remembered(database_url) == (4, 2, 2)


def test_a_label_that_two_workers_get_at_once_is_learned_once(workers, database_url):
    slow, quick = workers
    with pytest.raises(StaleStateError, match="same transaction"), slow.store.database.transaction():
        taken = step(slow, 100, ["c"], frauds=["a"])
        commit(quick, 100, ["d"], frauds=["a"])
        slow.seal(taken.lesson, {})
    slow.recover()
    with slow.store.database.transaction():
        taken = step(slow, 100, ["c"], frauds=["a"])
        # It now holds the turn from the start, so that it cannot clash again.
        assert not quick.store.database.one("SELECT pg_try_advisory_xact_lock(hashtext('stream-icll'))")
        slow.seal(taken.lesson, {})
    assert taken.events["labels_duplicate"] == 1 and streams.remembered(database_url) == (4, 1, 1)


def test_one_worker_at_a_time_matures_transactions(workers):
    slow, quick = workers
    with slow.store.database.transaction():
        taken = step(slow, 2.5 * DAY, ["c"])
        assert commit(quick, 2.5 * DAY, ["d"]).events["matured"] == 0
        slow.seal(taken.lesson, {})
    assert taken.events["matured"] == 2


def test_a_label_waits_for_the_lesson_of_a_transaction_that_another_worker_has_only_just_stored(workers):
    slow, quick = workers
    with slow.store.database.transaction():
        slow.begin()
        commit(quick, 50, ["new"])
        slow.begin = list  # it has begun already
        taken = step(slow, 100, ["c"], frauds=["new"])
        slow.seal(taken.lesson, {})
    del slow.begin
    commit(slow, 101, ["d"])
    window = slow.pipeline.detector.model.window.rows
    assert window.key[window.status == Status.FRAUD].tolist() == hash_ids(["new"]).tolist()

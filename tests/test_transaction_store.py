"""One contract, kept alike in memory, SQLite and PostgreSQL."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

from stream_icll.durations import DAY
from stream_icll.engine.clock import Witness
from stream_icll.engine.detector import Detector
from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.engine.records import Details, Outcomes, ScoredTransactions
from stream_icll.features.listing import Feature
from stream_icll.hashing import hash_ids
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.labels import Labels, Source, Status
from stream_icll.settings import AlertSettings, ModelSettings, StateSettings
from stream_icll.simulator import ROLES
from stream_icll.state import blocks, key_index
from stream_icll.state.formats import Metadata
from stream_icll.state.storage import open_storage
from stream_icll.state.transaction_store import SqlTransactionStore
from tests import streams

EVER = -np.inf


class InMemory:
    """The store in memory, driven step by step."""

    def __init__(self):
        self.store = MemoryTransactionStore()

    def restart(self):
        pass

    @contextmanager
    def step(self):
        yield self.store


class InSql:
    """The store in a database, driven step by step."""

    def __init__(self, storage):
        self.storage = storage
        self.restart()

    def restart(self):
        self.store = SqlTransactionStore(self.storage.database, self.storage.metadata, Metadata(), lambda: 0)

    @contextmanager
    def step(self):
        with self.storage.database.transaction():
            self.store.follow()
            yield self.store
            self.storage.database.take_turn()
            self.store.stage()
            self.store.write()


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def keeper(request, tmp_path, monkeypatch):
    monkeypatch.setattr(key_index, "SLICES", 16)  # so that keys leave memory for their table
    monkeypatch.setattr(blocks, "PAGE", 5)
    if request.param == "memory":
        yield InMemory()
        return
    if request.param == "sqlite":
        state = StateSettings(state_dir=tmp_path)
    else:
        state = streams.shared_state(request.getfixturevalue("database_url"))
    with open_storage(state) as storage:
        yield InSql(storage)


def rows(ids, time, width=3, seed=0):
    """Every column is random, so that none can be lost unnoticed."""
    rng = np.random.default_rng(seed)
    count = len(ids)
    columns = {
        name: rng.integers(0, 2 if empty.dtype == bool else 100, (count, 2)[: empty.ndim]).astype(empty.dtype)
        for name, empty in ScoredTransactions.empty().flat().items()
    }
    columns |= Outcomes.after(np.zeros(count, "i1")).flat() | {
        "key": hash_ids(ids),
        "time": np.zeros(count) + time,
    }
    details = Details(
        rng.integers(99, size=(count, 2)).astype("u8"),
        rng.random((count, width), "f4"),
        np.full(count, None),
        np.full(count, None),
    )
    return ScoredTransactions.from_flat(columns), details


def labels(ids, times):
    return Labels.by(Source.REVIEW, hash_ids(ids), times, np.ones(len(ids)))


def listed(table):
    return {name: values.tolist() for name, values in table.flat().items() if name != "row_id"}


def test_rows_come_back_whole_and_in_order_even_under_one_key(keeper):
    ids = ["a", "b", "a", *map(str, range(100)), "a"]
    transactions, details = rows(ids, np.arange(104))
    with keeper.step() as store:
        store.add(transactions, details)
    keeper.restart()
    with keeper.step() as store:
        found = store.find(hash_ids([*ids[::-1], "absent"]), EVER)
        assert listed(found) == listed(transactions)
        assert listed(store.details(found[::-7])) == listed(details[::-7])
        assert store.find(hash_ids(["a"]), since=2).time.tolist() == [2, 103]


def test_details_from_before_a_new_feature_are_padded(keeper):
    for name, width in [("old", 2), ("new", 4)]:
        with keeper.step() as store:
            store.add(*rows([name], 0, width))
    with keeper.step() as store:
        features = store.details(store.find(hash_ids(["old", "new"]), EVER)).features
    assert np.isnan(features).tolist() == [[False, False, True, True], [False] * 4]


def test_an_outcome_is_kept_and_ends_the_waiting(keeper):
    reviewed = Outcomes(np.int8([Status.FRAUD]), np.array([9.0]), np.int8([Source.REVIEW]), np.zeros(1, bool))
    with keeper.step() as store:
        store.add(*rows(["a", "b", "late", "c"], np.array([1, 2, 0, 7])))
    with keeper.step() as store:
        store.set_outcomes(store.find(hash_ids(["b"]), EVER), reviewed)
    keeper.restart()
    with keeper.step() as store:
        assert listed(store.find(hash_ids(["b"]), EVER).outcomes) == listed(reviewed)
        assert store.waiting(before=7, most=10).time.tolist() == [1, 0]
        assert len(store.waiting(before=7, most=1)) == 1
        assert not len(store.waiting(before=0, most=10))


def test_a_blocked_row_waits_only_once_it_is_approved(keeper):
    transactions, details = rows(["a"], 1)
    transactions.outcomes.status[:] = Status.DECLINED
    with keeper.step() as store:
        store.add(transactions, details)
    with keeper.step() as store:
        assert not len(store.waiting(before=7, most=10))
        store.set_outcomes(store.find(hash_ids(["a"]), EVER), Outcomes.after(np.zeros(1, "i1")))
    with keeper.step() as store:
        assert len(store.waiting(before=7, most=10)) == 1


def test_parked_labels_wait_for_their_time_and_their_transaction_and_are_taken_once(keeper):
    with keeper.step() as store:
        store.park(labels(["c", "a", "b"], [3, 1, 2]), now=0, unmatched=False)
        store.park(labels(["early", "nobody"], [0, 0]), now=0, unmatched=True)
    keeper.restart()
    with keeper.step() as store:
        assert listed(store.unpark(before=3, most=1)) == listed(labels(["a"], [1]))
        store.add(*rows(["early"], 0))
    with keeper.step() as store:
        assert listed(store.unpark(before=9, most=9)) == listed(labels(["c", "b", "early"], [3, 2, 0]))
    with keeper.step() as store:
        assert not len(store.unpark(before=9, most=9))
        assert store.prune(before=0, now=5) == 0
    with keeper.step() as store:
        assert store.prune(before=1, now=6) == 1


def test_the_list_of_features_only_grows_at_its_end(keeper):
    first, second, third = (Feature("number", name) for name in "cab")
    with keeper.step() as store:
        store.register([first, second])
    keeper.restart()
    with keeper.step() as store:
        assert list(store.register([third, first])) == [first, second, third]


SETTINGS = ModelSettings(maturity=2 * DAY, retention=3 * DAY)


def batch(ids, time, amount):
    columns = dict.fromkeys(ROLES.entity, pa.array(["same"] * len(ids), pa.string()))
    columns["amount"] = pa.array(np.zeros(len(ids)) + amount)
    return Encoder(ROLES, b"").read(list(ids), np.zeros(len(ids)) + time, columns)


def take(keeper, detector, transactions, given=None):
    with keeper.step() as detector.store:
        return detector.step(
            transactions, Labels.empty() if given is None else given, Witness(is_sorted=True)
        )


@pytest.mark.parametrize("steps", [[[1], [2], [1]], [[1, 2], [1]], [[1, 2, 1]]])
def test_an_id_sent_with_contents_a_b_a_is_two_transactions(keeper, steps):
    detector = Detector(Encoder(ROLES, b""), SETTINGS, AlertSettings(), keeper.store)
    counts = Counter()
    for amounts in steps:
        counts += take(keeper, detector, batch(["id"] * len(amounts), 5, np.array(amounts))).counts
    assert counts == {"transactions": 2, "reused_ids": 1, "redelivered": 1}


@pytest.mark.parametrize("seed", range(2))
def test_it_finds_all_that_it_keeps_through_restarts_and_forgets_the_rest(keeper, seed):
    """Beside a plain list of (id, time, amount)."""
    rng = np.random.default_rng(seed)
    detector = Detector(Encoder(ROLES, b""), SETTINGS, AlertSettings(), keeper.store)
    sent = []
    frauds = set()
    heard = EVER
    for number in range(1, 160):
        time = number * DAY / 12
        since = time - SETTINGS.retention
        kept = [each for each in sent if each[1] >= since]
        old_ids = [kept[at][0] for at in rng.integers(len(kept), size=5)] if kept else []
        ids = [f"{number}-{i}" for i in range(rng.choice([1, 5, 32, 100]))] + old_ids[:2]
        reported = sorted({*old_ids[2:]} - {*ids})
        mature_before = heard - SETTINGS.maturity
        new_frauds = {max(each for each in kept if each[0] == name) for name in reported} - frauds
        heard = time - 1 if new_frauds else heard
        step = take(keeper, detector, batch(ids, time, number), labels(reported, [time - 1] * len(reported)))
        assert not step.counts["labels_early"]

        frauds |= new_frauds
        new = [(name, time, number) for name in dict.fromkeys(ids)]
        sent += new
        kept += new
        if number % 37 == 0:
            keeper.restart()
        if number % 5:
            continue
        with keeper.step() as store:
            found = store.find(hash_ids(each[0] for each in sent), since)
            details = store.details(found[-50:])
        assert found.key.tolist() == hash_ids(each[0] for each in kept).tolist()
        assert found.amount.tolist() == [each[2] for each in kept]
        assert details.features[:, -1].tolist() == found.amount[-50:].tolist()
        expected = np.where(found.time < mature_before, Status.MATURED, Status.WAITING)
        expected[[each in frauds for each in kept]] = Status.FRAUD
        assert found.outcomes.status.tolist() == expected.tolist()
    with keeper.step() as store:
        assert len(store.find(hash_ids(each[0] for each in sent), EVER)) < 1.5 * len(kept) < len(sent) / 2
    if isinstance(keeper, InSql):
        assert keeper.storage.database.one("SELECT count(*) FROM icll_keys") < 1.5 * len(kept)

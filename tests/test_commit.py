"""Each step of the commit protocol failing: every transaction is still scored, and every label learned once."""

import errno
import itertools
import sqlite3

import numpy as np
import pytest

from stream_icll.errors import BrokerError, StorageError
from stream_icll.service import service as service_module
from stream_icll.settings import StateSettings
from stream_icll.state import checkpoint_stores, sqlite
from stream_icll.state.checkpoints import Checkpoints
from stream_icll.state.journal import Journal
from stream_icll.state.manager import StateManager
from stream_icll.state.offsets import Fenced, Offsets
from stream_icll.state.transaction_store import SqlTransactionStore
from tests import streams
from tests.streams import InProcess, WatchedBroker

DISK = sqlite3.OperationalError("database or disk is full")

# What fails, how, and at which call.
STEPS = {
    "sending the scores": (WatchedBroker, "send", BrokerError("refused"), 30),
    "the acknowledgement": (WatchedBroker, "flush", BrokerError("timed out"), 30),
    "advancing the offsets": (Offsets, "advance", Fenced("taken over"), 30),
    "storing the transactions": (SqlTransactionStore, "write", DISK, 30),
    "staging the journal's entry": (Journal, "stage", DISK, 30),
    "the end of the transaction": (StateManager, "write", StorageError("connection lost"), 30),
    "telling the group": (WatchedBroker, "commit", BrokerError("coordinator gone"), 1),
    "writing a checkpoint": (checkpoint_stores.os, "fsync", OSError(errno.ENOSPC, "No space left"), 1),
    "listing a checkpoint": (Checkpoints, "register", DISK, 1),
}


@pytest.mark.parametrize("takes_effect", [False, True], ids=["without effect", "after its effect"])
@pytest.mark.parametrize("step", STEPS)
def test_a_failure_in(step, takes_effect, payments, tmp_path, monkeypatch):
    owner, name, error, failing_call = STEPS[step]
    real = getattr(owner, name)
    calls = itertools.count(1)

    def failing(*arguments):
        if next(calls) != failing_call:
            return real(*arguments)
        if takes_effect:
            real(*arguments)
        raise error

    rows = payments[:4_000]
    service = InProcess(StateSettings(state_dir=tmp_path))
    service.put("transactions", streams.transactions(payments[:4_001]))  # the last makes every label due
    service.put("labels", streams.labels(rows, delay=0))
    monkeypatch.setattr(owner, name, failing)
    monkeypatch.setattr(service_module, "FIRST_BACKOFF", 0.01)
    with service.running():
        service.until(lambda: service.counts["recoveries"] and service.service.metrics.health() == "ok")
        service.feed()
    assert {score["id"] for score in service.published("scores")} == set(payments.id[:4_001])
    assert streams.remembered(tmp_path) == (4_001, 4_000, rows.fraud.sum())


def test_offsets_never_pass_an_unacknowledged_score(payments, tmp_path, monkeypatch):
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        service.feed(streams.transactions(payments[:100]))
        monkeypatch.setattr("stream_icll.service.publisher.TIMEOUT", 0.05)
        monkeypatch.setattr(service.broker, "flush", lambda timeout: False)
        service.put("transactions", streams.transactions(payments[100:110]))
        service.until(lambda: service.service.metrics.health() == "no_broker")
    stored = sqlite.SQLite(tmp_path / "state.sqlite").one("SELECT max(next_offset) FROM icll_partitions")
    assert stored == 100 and np.max([0, *service.broker.offsets.values()]) <= 100

"""Each step of the commit protocol failing: every transaction is still scored, and every label learned once."""

import errno
import sqlite3

import numpy as np
import pytest

from stream_icll.errors import BrokerError, StorageError
from stream_icll.service import service as service_module
from stream_icll.settings import StateSettings
from stream_icll.state import checkpoint_stores as vaults
from stream_icll.state import checkpoints, journal, offsets, sqlite
from stream_icll.state import manager as durable
from stream_icll.state import transaction_store as ledger
from tests import streams
from tests.streams import InProcess, WatchedBroker

STEPS = {
    "sending the scores": (WatchedBroker, "send", BrokerError("refused")),
    "storing the transactions": (
        ledger.SqlLedger,
        "write",
        sqlite3.OperationalError("database or disk is full"),
    ),
    "the acknowledgement": (WatchedBroker, "flush", BrokerError("timed out")),
    "advancing the offsets": (offsets.Offsets, "advance", offsets.Fenced("taken over")),
    "appending the lesson": (journal.Journal, "append", sqlite3.OperationalError("disk I/O error")),
    "the end of the transaction": (durable.StateManager, "seal", StorageError("connection lost")),
    "writing a checkpoint": (vaults.os, "fsync", OSError(errno.ENOSPC, "No space left on device")),
    "registering a checkpoint": (
        checkpoints.Checkpoints,
        "register",
        sqlite3.OperationalError("disk I/O error"),
    ),
    "telling the group": (WatchedBroker, "commit", BrokerError("coordinator gone")),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_failure_in(step, payments, tmp_path, monkeypatch):
    owner, name, error = STEPS[step]
    real, calls, rows = getattr(owner, name), [], payments[:6_000]

    def failing(*arguments):
        result = real(*arguments)
        calls.append(name)
        if len(calls) == (30 if name in ("send", "flush", "write", "advance", "append", "seal") else 1):
            raise error
        return result

    service = InProcess(StateSettings(state_dir=tmp_path))
    closing = streams.transactions(payments[6_000:6_001])
    service.put("transactions", streams.transactions(rows) + closing)
    service.put("labels", streams.labels(rows, delay=0))
    monkeypatch.setattr(owner, name, failing)
    monkeypatch.setattr(service_module, "FIRST_REST", 0.01)
    with service.running():
        service.until(lambda: service.counts["recoveries"] and service.service.vitals.health() == "ok")
        service.feed()
    assert {score["id"] for score in service.published("scores")} == set(payments.id[:6_001])
    assert streams.remembered(tmp_path) == (6_001, 6_000, rows.fraud.sum())


def test_offsets_never_pass_an_unacknowledged_score(payments, tmp_path, monkeypatch):
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        service.feed(streams.transactions(payments[:100]))
        monkeypatch.setattr("stream_icll.service.worker.TIMEOUT", 0.05)
        monkeypatch.setattr(service.broker, "flush", lambda timeout: False)
        service.put("transactions", streams.transactions(payments[100:110]))
        service.until(lambda: service.service.vitals.health() == "no_broker")
    stored = sqlite.SQLite(tmp_path / "state.sqlite").one("SELECT max(next_offset) FROM icll_partitions")
    assert stored == 100 and np.max([0, *service.broker.offsets.values()]) <= 100

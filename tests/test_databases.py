"""The state's database as operators set it up: pooled, shared with other tables, locked down, and beside commands."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from stream_icll.errors import StorageError
from stream_icll.state import versions
from stream_icll.state.postgres import PostgreSQL
from stream_icll.state.storage import open_storage
from tests import rig, streams
from tests.streams import InProcess

SETTINGS = "SELECT name, setting FROM pg_settings ORDER BY name"


def serve(url, rows, broker=None):
    with InProcess(streams.shared_state(url), broker).running() as service:
        service.feed(streams.transactions(rows), streams.labels(rows, delay=0))
    assert not service.counts["recoveries"]
    return service.broker


@pytest.mark.skipif(not rig.databases.find_pgbouncer(), reason="PgBouncer is not installed")
@pytest.mark.parametrize("connections", [1, 3])
def test_it_works_behind_a_transaction_pool_and_leaves_nothing_there(database_url, payments, connections):
    with rig.pgbouncer(database_url, connections) as url:
        with psycopg.connect(url) as neighbour:
            before = neighbour.execute(SETTINGS).fetchall()
        broker = serve(url, payments[:3_000])
        serve(url, payments[3_000:4_000], broker)
        with psycopg.connect(url, autocommit=True) as neighbour:
            for _ in range(connections):
                assert neighbour.execute(SETTINGS).fetchall() == before
                assert neighbour.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
    assert streams.remembered(database_url)[0] == 4_000


def test_it_shares_a_schema_and_needs_no_right_to_create_once_its_tables_exist(database_url, payments):
    user = f"user_{secrets.token_hex(4)}"
    own_tables = ("keys", "facts", "journal", "blocks")
    with psycopg.connect(database_url, autocommit=True) as owner:
        for table in own_tables:
            owner.execute(f"CREATE TABLE {table} AS SELECT 'theirs' AS content")
        owner.execute(f"CREATE ROLE {user} LOGIN")
        owner.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        url = database_url.replace("//icll@", f"//{user}@")
        with (
            pytest.raises(StorageError, match="permission denied"),
            open_storage(streams.shared_state(url)),
        ):
            pass

        rig.run("model", "list", "--state-url", database_url, check=True)
        tables = owner.execute("SELECT string_agg(tablename, ',') FROM pg_tables WHERE tablename ~ '^icll_'")
        owner.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {tables.fetchone()[0]} TO {user}")
        serve(url, payments[:3_000])
        assert {owner.execute(f"SELECT * FROM {table}").fetchone() for table in own_tables} == {("theirs",)}
    assert streams.remembered(url)[0] == 3_000


def test_workers_that_start_together_create_the_tables_once(database_url):
    def start(_):
        with open_storage(streams.shared_state(database_url)) as storage:
            return storage.database.all("SELECT format FROM icll_metadata")

    with ThreadPoolExecutor(4) as threads:
        assert [len(rows) for rows in threads.map(start, range(4))] == [1] * 4


HANGS = {
    "between statements": lambda connection: None,
    "in a copy": lambda connection: connection.pgconn.exec_(b"COPY icll_keys FROM STDIN"),
    "while being sent a result": lambda connection: connection.pgconn.send_query(
        b"SELECT repeat('x', 99000000)"
    ),
}


@pytest.mark.parametrize("hang", HANGS)
def test_a_worker_that_hangs_in_its_turn_loses_it(database_url, payments, hang, caplog):
    rows = streams.transactions(payments[:200])
    with InProcess(streams.shared_state(database_url)).running() as service:
        service.feed(rows[:100])
        with closing(PostgreSQL(database_url)) as hung:
            hung.connection.execute(
                "BEGIN"
            )  # without the server's own time-out, so that only eviction can end it
            hung.take_turn()
            HANGS[hang](hung.connection)
            assert len(service.feed(rows[100:])) == 100
    assert "Another worker hung" in caplog.text and not service.counts["recoveries"]


def test_a_long_turn_that_is_busy_is_waited_for_and_nobody_says_ready_meanwhile(database_url, payments):
    with InProcess(streams.shared_state(database_url)).running() as service:
        service.feed(streams.transactions(payments[:100]))
        with closing(PostgreSQL(database_url)) as busy, busy.transaction():
            busy.take_turn()
            service.put("transactions", streams.transactions(payments[100:200]))
            service.until(lambda: busy.one("SELECT true") and service.service.metrics.health() == "not_ready")
        service.until(
            lambda: service.counts["transactions"] == 200 and service.service.metrics.health() == "ok"
        )


@pytest.mark.parametrize("first_step", [True, False])
def test_an_operator_can_freeze_learning_while_a_step_waits_for_kafka(
    state, payments, monkeypatch, first_step
):
    """The first step also registers columns, and this one parks labels."""
    rows = payments[100:120]
    waiting = []
    with InProcess(state).running() as service, open_storage(state) as storage:
        if not first_step:
            service.feed(streams.transactions(payments[:100]))
        with monkeypatch.context() as outage:
            outage.setattr(service.broker, "flush", lambda timeout: waiting.append(time.sleep(0.01)))
            with service.broker.arrival:
                service.put("transactions", streams.transactions(rows))
                service.put("labels", streams.labels(rows))
            service.until(lambda: waiting)
            versions.freeze(storage, True)
        service.feed()
        service.until(lambda: service.detector.frozen)
        assert service.counts["labels"] == 20 and not service.counts["recoveries"]

"""The state's database in PostgreSQL, which workers share.

Nothing outlives a transaction: no setting, lock or prepared statement. So it works behind a pool in transaction
mode, such as PgBouncer, and leaves the pool's connections as it found them.
"""

import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from stream_icll.errors import StorageError, UserError
from stream_icll.state.database import Database, first_line

log = logging.getLogger(__name__)

BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
-- A worker that hangs must not keep its row locks.
SET LOCAL idle_in_transaction_session_timeout = '30s';
-- Tables that have grown since they were last analysed would be scanned whole.
SET LOCAL enable_seqscan = off;
-- That makes a scan of the one-row tables look so costly that it would be compiled, at every call.
SET LOCAL jit = off
"""

NO_IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = 0"

COLUMN_TYPES = "SELECT attname::text, atttypid FROM pg_attribute WHERE attrelid = ?::regclass"

TURN = "hashtext('stream-icll')"
# The wait is longer than the default deadlock_timeout, so that a deadlock is still found.
WAIT_FOR_TURN = f"""
SAVEPOINT turn;
SET LOCAL lock_timeout = '1500ms';
SELECT pg_advisory_xact_lock({TURN});
SET LOCAL lock_timeout = DEFAULT;
RELEASE turn
"""
# A turn is a quick run of statements, so a holder that keeps the server waiting for seconds has hung. No time-out of
# the server's covers all of that: it may be in the middle of a COPY, or of being sent a result.
EVICT_HUNG = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND objid = {TURN}::oid AND objsubid = 1
    AND datname = current_database() AND usename = current_user
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '2500ms'
"""


class PostgreSQL(Database):
    """A turn is an advisory lock."""

    shared = True
    dialect: ClassVar = {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "number": "BIGINT PRIMARY KEY",
        "bytes": "BYTEA",
        "clustered": "",
        "list": "{%s}",
        "among": "= ANY(?::bigint[])",
        # No worker ever waits for another's rows, so none can deadlock: what it skips, it tries again later.
        "unless_taken": "FOR UPDATE SKIP LOCKED",
        "take_chores": "SELECT pg_try_advisory_xact_lock(hashtext('stream-icll chores'))",
        # Not through to_regclass(), whose cache would miss a table that another worker has only just created.
        "columns": "SELECT column_name::text FROM information_schema.columns"
        " WHERE table_name = ? AND table_schema = ANY(current_schemas(false)) ORDER BY ordinal_position",
    }

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise UserError("--state-url needs the postgres extra: pip install '.[postgres]'") from None
        self.failure = psycopg.Error
        self._types: dict[str, dict[str, int]] = {}  # by table and column
        self._turn_is_taken = psycopg.errors.LockNotAvailable
        self._damage = (psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted)
        try:
            self.connection = psycopg.connect(
                url, autocommit=True, connect_timeout=10, prepare_threshold=None
            )
        except psycopg.ProgrammingError:
            # Its own message quotes the URL, password and all.
            raise UserError(
                "--state-url is not a URL like postgresql://user:password@host/database"
            ) from None
        except psycopg.Error as error:
            raise StorageError(f"Cannot reach the state database: {first_line(error)}") from None

    def _begin(self) -> None:
        self.connection.execute(BEGIN)

    def _wait_for_turn(self) -> None:
        while True:
            try:
                self.connection.execute(WAIT_FOR_TURN)
                return
            except self._turn_is_taken:
                self.connection.execute("ROLLBACK TO turn; RELEASE turn; SELECT pg_stat_clear_snapshot()")
            if self.all(EVICT_HUNG):
                log.warning("Another worker hung while it was storing a step; its connection has been ended")

    def _spell(self, sql: str) -> str:
        return super()._spell(sql).replace("?", "%s")

    def run(self, sql: str, *values: object) -> Any:
        return self.connection.execute(self._spell(sql), values, binary=True)

    def insert(self, table: str, **columns: Sequence[object]) -> None:
        if table not in self._types:
            self._types[table] = dict(self.all(COLUMN_TYPES, table))
        statement = f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT BINARY)"
        with self.connection.cursor().copy(statement) as copy:
            copy.set_types([self._types[table][name] for name in columns])
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)

    def stage(self, table: str, numbered_by: str, **columns: Sequence[object]) -> Callable[[int], None]:
        """They are written before the turn, under negative numbers. Renumbering a row does not rewrite its blobs."""
        store = super().stage(table, numbered_by, **columns)
        if self.has_turn:
            return store
        count = len(next(iter(columns.values())))
        # At random, since a number that two workers used would make one wait.
        start = -count - secrets.randbits(62)
        store(start)
        statement = (
            f"UPDATE {table} SET {numbered_by} = {numbered_by} + ? WHERE {numbered_by} BETWEEN ? AND ?"
        )
        return lambda first: self.run(statement, first - start, start, start + count - 1)

    def pages(self, sql: str, size: int) -> Iterator[list[Any]]:
        with self.connection.cursor("pages", binary=True) as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(size):
                yield rows

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.transaction():
            self.connection.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {NO_IDLE_LIMIT}")
            yield

    def wipe_free_space(self) -> None:
        """Old row versions are the server's to vacuum."""

    def _is_damage(self, error: Exception) -> bool:
        return isinstance(error, self._damage)

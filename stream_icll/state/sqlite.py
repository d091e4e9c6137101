"""The state's database as a file, for one worker."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, ClassVar

from stream_icll.errors import StorageError
from stream_icll.state.database import Database

PRAGMAS = (
    "journal_mode=WAL",
    "secure_delete=FAST",  # some builds would write every pruned page again, as zeros
    "cache_size=-65536",
    "wal_autocheckpoint=4000",
)
# The commit that fills the write-ahead log to those pages waits while they are copied to the database and synced. So
# that few are left by then, they are also copied in the background, at most once in so many seconds.
COPY_LOG_EVERY = 0.1

PATIENCE = 60.0  # seconds, for another connection
FILLER = 1 << 20  # bytes of zeros in a row


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=PATIENCE, isolation_level=None, check_same_thread=False)


class _LogCopier:
    """It keeps no writer waiting. A failure is left for the writer's own copying to meet and report."""

    def __init__(self, path: Path) -> None:
        self._connection = _connect(path)
        self._thread = ThreadPoolExecutor(1, "log")
        self._due_at = time.monotonic() + COPY_LOG_EVERY

    def start_if_due(self) -> None:
        if time.monotonic() > self._due_at:
            self._due_at = inf
            self._thread.submit(self._copy)

    def _copy(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._due_at = time.monotonic() + COPY_LOG_EVERY

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()


class SQLite(Database):
    """A turn is SQLite's write lock.

    A commit survives any crash of the process. Unless it is `durable`, a power cut may lose the last few, with their
    offsets.
    """

    shared = False
    failure = sqlite3.Error
    dialect: ClassVar = {
        "serial": "INTEGER PRIMARY KEY",
        "number": "INTEGER PRIMARY KEY",
        "bytes": "BLOB",
        "clustered": "WITHOUT ROWID",
        "list": "[%s]",
        "among": "IN (SELECT value FROM json_each(?))",
        "unless_taken": "",
        "take_chores": "SELECT 1",
        "columns": "SELECT name FROM pragma_table_info(?) ORDER BY cid",
    }

    def __init__(self, path: Path, *, durable: bool = False) -> None:
        try:
            path.touch(0o600)  # the write-ahead log inherits this
            self.connection = _connect(path)
            self._copier = _LogCopier(path)
            for pragma in (*PRAGMAS, f"synchronous={'FULL' if durable else 'NORMAL'}"):
                self.connection.execute(f"PRAGMA {pragma}")
        except (OSError, sqlite3.Error) as error:
            raise self._reported(f"Cannot open {path}", error) from error

    def _begin(self) -> None:
        self.run("BEGIN DEFERRED")
        self._changes_before = self.connection.total_changes

    def _wait_for_turn(self) -> None:
        """A transaction cannot begin to write once another has committed since its first read, so it is renewed."""
        assert self.connection.total_changes == self._changes_before, "written out of turn"
        self.run("COMMIT")
        self._copier.start_if_due()
        self.run("BEGIN IMMEDIATE")

    def close(self) -> None:
        self._copier.close()
        super().close()

    def insert(self, table: str, **columns: Sequence[object]) -> None:
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        self.each(statement, zip(*columns.values(), strict=True))

    def pages(self, sql: str, size: int) -> Iterator[list[Any]]:
        cursor = self.run(sql)
        while rows := cursor.fetchmany(size):
            yield rows

    def wipe_free_space(self) -> None:
        """Free pages are filled with zeros and freed again, and the write-ahead log is emptied."""
        with self.transaction():
            self.take_turn()
            self.run("CREATE TABLE icll_filler (zeros BLOB)")
            while self.one("PRAGMA freelist_count"):
                self.run("INSERT INTO icll_filler VALUES (zeroblob(?))", FILLER)
            self.run("DROP TABLE icll_filler")
        # It does not wait by itself while another connection is checkpointing.
        deadline = time.monotonic() + PATIENCE
        while self._fails_to_empty_log():
            if time.monotonic() > deadline:
                raise StorageError(
                    "A long read, such as a backup, keeps old rows in the log; try again after it"
                )
            time.sleep(0.05)

    def _fails_to_empty_log(self) -> bool:
        try:
            return self.one("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise self._reported("The state database failed", error) from error

    def _is_damage(self, error: Exception) -> bool:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

"""SQLite and PostgreSQL behind one set of statements."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from stream_icll.errors import StorageError, UserError


class Database(ABC):
    """Statements take `?` for a value, and `{name}` for what the dialects spell differently."""

    dialect: ClassVar[dict[str, str]]
    shared: ClassVar[bool]
    connection: Any
    failure: type[Exception]

    @abstractmethod
    def insert(self, table: str, *columns: Sequence[object]) -> None:
        """Many rows at once."""

    def _spell(self, sql: str) -> str:
        return sql.format_map(self.dialect)

    def run(self, sql: str, *values: object) -> Any:
        return self.connection.execute(self._spell(sql), values)

    def all(self, sql: str, *values: object) -> list[Any]:
        return self.run(sql, *values).fetchall()

    def one(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.all(sql, *values)), None)

    def listed(self, numbers: np.ndarray) -> str:
        """The value for an `{among}`."""
        return self.dialect["list"] % msgspec.json.encode(numbers.tolist()).decode()[1:-1]

    def each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.connection.cursor().executemany(self._spell(sql), rows)

    def take_turn(self) -> None:
        """Keep other writers' turns out until this transaction ends."""
        self.run("{take_turn}")

    def take_chores(self) -> bool:
        """Whether this writer is the one to do, until its transaction ends, what only one should."""
        return self.one("{take_chores}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.run("{begin}")
            yield
            self.run("COMMIT")
        except BaseException as error:
            with suppress(self.failure):
                self.run("ROLLBACK")
            if isinstance(error, self.failure):
                raise StorageError(f"The state database failed: {first_line(error)}") from error
            raise

    def close(self) -> None:
        self.connection.close()


class SQLite(Database):
    shared, failure = False, sqlite3.Error
    dialect: ClassVar = {
        "serial": "INTEGER PRIMARY KEY",
        "number": "INTEGER PRIMARY KEY",
        "bytes": "BLOB",
        "clustered": "WITHOUT ROWID",
        "list": "[%s]",
        "among": "IN (SELECT value FROM json_each(?))",
        "unless_taken": "",
        "begin": "BEGIN IMMEDIATE",
        "take_turn": "SELECT 1",  # there is only ever one writer
        "take_chores": "SELECT 1",
    }

    def __init__(self, path: Path) -> None:
        try:
            path.touch(0o600)  # the write-ahead log inherits this
            self.connection = sqlite3.connect(path, timeout=60, isolation_level=None)
            # NORMAL survives any crash of the process. A power cut may lose the last commits, but with their offsets.
            for pragma in (
                "journal_mode=WAL",
                "synchronous=NORMAL",
                "secure_delete=FAST",  # some builds would write every pruned page again, as zeros
                "cache_size=-65536",
                "wal_autocheckpoint=5000",
            ):
                self.connection.execute(f"PRAGMA {pragma}")
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"Cannot open {path}: {error}") from error

    def insert(self, table: str, *columns: Sequence[object]) -> None:
        self.each(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", zip(*columns, strict=True))


class PostgreSQL(Database):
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
        "begin": "BEGIN ISOLATION LEVEL READ COMMITTED",
        "take_turn": "SELECT pg_advisory_xact_lock(hashtext('stream-icll'))",
        "take_chores": "SELECT pg_try_advisory_xact_lock(hashtext('stream-icll chores'))",
    }

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise UserError("--state-url needs the postgres extra: pip install '.[postgres]'") from None
        self.failure = psycopg.Error
        try:
            self.connection = psycopg.connect(url, autocommit=True, connect_timeout=10, prepare_threshold=0)
            # A worker that hangs must not keep its locks.
            self.connection.execute("SET idle_in_transaction_session_timeout = '30s'")
            # The tables start empty, and a plan made then would scan them whole.
            self.connection.execute("SET enable_seqscan = off")
            # That makes a scan of the one-row tables look so costly that it would be compiled, at every call.
            self.connection.execute("SET jit = off")
        except psycopg.ProgrammingError:
            # Its own message quotes the URL, password and all.
            raise UserError(
                "--state-url is not a URL like postgresql://user:password@host/database"
            ) from None
        except psycopg.Error as error:
            raise StorageError(f"Cannot reach the state database: {first_line(error)}") from None

    def _spell(self, sql: str) -> str:
        return super()._spell(sql).replace("?", "%s")

    def run(self, sql: str, *values: object) -> Any:
        return self.connection.execute(self._spell(sql), values, binary=True)

    def insert(self, table: str, *columns: Sequence[object]) -> None:
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in zip(*columns, strict=True):
                copy.write_row(row)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]

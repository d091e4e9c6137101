"""One set of statements for SQLite and PostgreSQL, and one way to write: in turns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, ClassVar

import msgspec
import numpy as np

from stream_icll.errors import DamagedState, StorageError, UserError


class Database(ABC):
    """A connection. Statements take `?` for a value, and `{name}` for what the dialects spell differently.

    A transaction reads without keeping anybody out, and takes its turn before it writes. So a step can score
    between the two, while other workers and an operator's commands go on. One thread uses it at a time.
    """

    dialect: ClassVar[dict[str, str]]
    shared: ClassVar[bool]  # among workers
    connection: Any
    failure: type[Exception]
    has_turn = False

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _wait_for_turn(self) -> None: ...

    @abstractmethod
    def insert(self, table: str, **columns: Sequence[object]) -> None:
        """Many rows at once."""

    def stage(self, table: str, numbered_by: str, **columns: Sequence[object]) -> Callable[[int], None]:
        """Rows whose consecutive numbers only the turn can tell. What is returned takes the first, and stores them."""
        count = len(next(iter(columns.values())))
        return lambda first: self.insert(table, **{numbered_by: range(first, first + count)}, **columns)

    @abstractmethod
    def pages(self, sql: str, size: int) -> Iterator[list[Any]]:
        """A result of any length, so many rows at a time."""

    @abstractmethod
    def wipe_free_space(self) -> None:
        """Overwrite what is left of deleted and rewritten rows, as far as a client can. Call outside a transaction."""

    @abstractmethod
    def _is_damage(self, error: Exception) -> bool: ...

    def snapshot(self) -> AbstractContextManager[None]:
        """A transaction that only reads, and sees nothing that is committed meanwhile."""
        return self.transaction()

    def _reported(self, doing: str, error: Exception) -> UserError:
        if self._is_damage(error):
            return DamagedState(f"The state's database is damaged or cut short ({first_line(error)})")
        return StorageError(f"{doing}: {first_line(error)}")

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

    def columns(self, table: str) -> list[str]:
        """Their names; none if there is no such table."""
        return [name for (name,) in self.all("{columns}", table)]

    def take_turn(self) -> None:
        """Keep other writers out until this transaction ends. All that they have committed is then visible."""
        if not self.has_turn:
            self._wait_for_turn()
            self.has_turn = True

    def take_chores(self) -> bool:
        """Whether this writer is the one to do, until its transaction ends, what only one should."""
        return self.one("{take_chores}")

    def commit_so_far(self) -> None:
        """Inside a transaction: commit, give up the turn, and carry on in a new one."""
        self.run("COMMIT")
        self.has_turn = False
        self._begin()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._begin()
            yield
            self.run("COMMIT")
        except BaseException as error:
            with suppress(self.failure):
                self.run("ROLLBACK")
            if isinstance(error, self.failure):
                raise self._reported("The state database failed", error) from error
            raise
        finally:
            self.has_turn = False

    def close(self) -> None:
        self.connection.close()


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]

"""Where the bytes of checkpoints are kept. Any thread may use a store, so that scoring never waits for one."""

import os
from collections.abc import Iterator, Sequence, Set
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from stream_icll.state.database import Database
from stream_icll.state.durable import UNFINISHED, write_durably
from stream_icll.state.postgres import NO_IDLE_LIMIT, PostgreSQL


class CheckpointStore(Protocol):
    """Files by name."""

    def write(self, name: str, pieces: Sequence[bytes | memoryview]) -> None:
        """Durable once it returns. A reader gets either it or the one that it replaces, whole."""

    def read(self, name: str) -> bytes:
        """One that is gone reads as empty, or raises `OSError`."""

    def names(self) -> set[str]: ...

    def delete(self, name: str) -> None: ...

    def delete_all_but(self, kept: Set[str]) -> None:
        """Those that another process may be writing are spared."""

    def sole_rewriter(self) -> AbstractContextManager[None]:
        """Wait until no other process is replacing files, and keep them from beginning."""


@dataclass
class FolderCheckpointStore:
    """In the state's directory."""

    folder: Path

    def names(self) -> set[str]:
        return {path.name for path in self.folder.glob("checkpoint-*.bin*")}

    def write(self, name: str, pieces: Sequence[bytes | memoryview]) -> None:
        write_durably(self.folder / name, pieces)

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def delete(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def delete_all_but(self, kept: Set[str]) -> None:
        for name in self.names():
            if name.removesuffix(UNFINISHED) not in kept:
                self.delete(name)

    @contextmanager
    def sole_rewriter(self) -> Iterator[None]:
        import fcntl  # which Windows lacks, where a backtest needs no state

        folder = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


@dataclass
class DatabaseCheckpointStore:
    """For workers, which share no folder."""

    url: str

    @contextmanager
    def _connected(self) -> Iterator[Database]:
        with closing(PostgreSQL(self.url)) as database, database.transaction():
            yield database

    def write(self, name: str, pieces: Sequence[bytes | memoryview]) -> None:
        with self._connected() as database:
            database.run(
                "INSERT INTO icll_checkpoint_files VALUES (?, now(), ?)"
                " ON CONFLICT (name) DO UPDATE SET content = excluded.content",
                name,
                b"".join(pieces),
            )

    def read(self, name: str) -> bytes:
        with self._connected() as database:
            return database.one("SELECT content FROM icll_checkpoint_files WHERE name = ?", name) or b""

    def delete_all_but(self, kept: Set[str]) -> None:
        """A young one may be another worker's, and about to be listed."""
        with self._connected() as database:
            database.run(
                "DELETE FROM icll_checkpoint_files WHERE name <> ALL(?) AND written < now() - interval '10 minutes'",
                list(kept),
            )

    def names(self) -> set[str]:
        with self._connected() as database:
            return {name for (name,) in database.all("SELECT name FROM icll_checkpoint_files")}

    def delete(self, name: str) -> None:
        with self._connected() as database:
            database.run("DELETE FROM icll_checkpoint_files WHERE name = ?", name)

    @contextmanager
    def sole_rewriter(self) -> Iterator[None]:
        with self._connected() as database:
            database.run(NO_IDLE_LIMIT)
            database.run("SELECT pg_advisory_xact_lock(hashtext('stream-icll rewriting'))")
            yield

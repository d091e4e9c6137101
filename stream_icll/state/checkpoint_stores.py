"""Where the bytes of checkpoints are kept. Any thread may use a store, so that scoring never waits for one."""

import os
from collections.abc import Iterator, Sequence, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from stream_icll.errors import StorageError
from stream_icll.state.database import Database
from stream_icll.state.postgres import PostgreSQL


class CheckpointStore(Protocol):
    """Files by name."""

    def write(self, name: str, pieces: Sequence[memoryview]) -> None:
        """Durable once it returns."""

    def read(self, name: str) -> bytes:
        """One that is gone reads as empty, or raises `OSError`."""

    def delete_all_but(self, kept: Set[str]) -> None: ...


@dataclass
class FolderCheckpointStore:
    """In the state's directory."""

    folder: Path

    def names(self) -> set[str]:
        return {path.name for path in self.folder.glob("checkpoint-*.bin")}

    def write(self, name: str, pieces: Sequence[memoryview]) -> None:
        path = self.folder / name
        try:
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            folder = os.open(self.folder, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except OSError as error:
            path.unlink(missing_ok=True)
            raise StorageError(f"Cannot write {path}: {error.strerror}") from error

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def delete_all_but(self, kept: Set[str]) -> None:
        for name in self.names() - kept:
            (self.folder / name).unlink()


@dataclass
class DatabaseCheckpointStore:
    """For workers, which share no folder."""

    url: str

    @contextmanager
    def _connected(self) -> Iterator[Database]:
        with closing(PostgreSQL(self.url)) as database, database.transaction():
            yield database

    def write(self, name: str, pieces: Sequence[memoryview]) -> None:
        with self._connected() as database:
            database.run("INSERT INTO icll_checkpoint_files VALUES (?, now(), ?)", name, b"".join(pieces))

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

"""Snapshots of the pipeline. A checkpoint and the journal after it are the whole state."""

import os
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path

import xxhash

from stream_icll.durations import DAY
from stream_icll.errors import StorageError
from stream_icll.plain import Plain, pack_in_pieces, unpack
from stream_icll.state.database import Database

NEWEST, VERSIONS = 2, 16  # kept
OLDEST = 30 * DAY  # the journal is kept as far back as the oldest


@dataclass(frozen=True)
class Checkpoint:
    step: int
    version: int
    time: float  # the stream's
    written: float  # the wall clock's
    transactions: int


class Damaged(Exception):
    pass


def worth_keeping(checkpoints: list[Checkpoint], retention: float) -> list[Checkpoint]:
    """The newest, and the earliest of some versions: dense in the recent past and sparse further back.

    A bad label file makes many versions at once. They are short-lived, so they go before the one that preceded them.
    """
    now = checkpoints[-1].time
    versions = [
        each for each in earliest_by_version(checkpoints) if each.time >= now - min(OLDEST, retention)
    ]
    while len(versions) > VERSIONS:
        served = {
            this: (after.time - this.time) / (now - this.time + 1) for this, after in pairwise(versions[1:-2])
        }
        versions.remove(min(served, key=served.__getitem__))
    return sorted({*checkpoints[-NEWEST:], *versions}, key=lambda checkpoint: checkpoint.step)


def earliest_by_version(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Each has learned least since its version was swapped in."""
    return list({checkpoint.version: checkpoint for checkpoint in reversed(checkpoints)}.values())[::-1]


class Checkpoints:
    """Listed in the database. Their content is in `folder` or, where workers share none, in the database too."""

    def __init__(self, database: Database, folder: Path | None) -> None:
        self._db, self._folder = database, folder

    def kept(self) -> list[Checkpoint]:
        rows = self._db.all(
            "SELECT step, version, time, written, transactions FROM checkpoints ORDER BY step"
        )
        return [Checkpoint(*row) for row in rows]

    def name(self, checkpoint: Checkpoint) -> str:
        return f"checkpoint-{checkpoint.step:012d}.bin"

    def write(self, checkpoint: Checkpoint, state: Plain) -> bytes | None:
        """Safe on any thread. Returns what `register` has to store."""
        pieces, checksum = pack_in_pieces(state), xxhash.xxh3_128()
        for piece in pieces:
            checksum.update(piece)
        pieces.append(memoryview(checksum.digest()))
        if self._folder is None:
            return b"".join(pieces)
        path = self._folder / self.name(checkpoint)
        try:
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            folder = os.open(self._folder, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except OSError as error:
            path.unlink(missing_ok=True)
            raise StorageError(f"Cannot write {path}: {error.strerror}") from error
        return None

    def register(self, checkpoint: Checkpoint, content: bytes | None) -> None:
        self._db.run(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *astuple(checkpoint),
            content,
        )

    def read(self, checkpoint: Checkpoint) -> Plain:
        try:
            if self._folder:
                stored = (self._folder / self.name(checkpoint)).read_bytes()
            else:
                stored = (
                    self._db.one("SELECT content FROM checkpoints WHERE step = ?", checkpoint.step) or b""
                )
        except OSError as error:
            raise Damaged(error.strerror) from error
        content = memoryview(stored)[:-16]
        if xxhash.xxh3_128_digest(content) != stored[-16:]:
            raise Damaged("it is cut short or altered")
        return unpack(content)

    def drop(self, checkpoint: Checkpoint) -> None:
        self._db.run("DELETE FROM checkpoints WHERE step = ?", checkpoint.step)

    def drop_after(self, step: int) -> None:
        self._db.run("DELETE FROM checkpoints WHERE step > ?", step)

    def sweep(self, kept: list[Checkpoint]) -> None:
        """Delete all other files. Call it after the commit that dropped them, with no write under way."""
        names = set(map(self.name, kept))
        for path in self._folder.glob("checkpoint-*.bin") if self._folder else ():
            if path.name not in names:
                path.unlink()

"""Snapshots of the pipeline. A checkpoint and the journal after it are the whole state."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from itertools import pairwise

import xxhash

from stream_icll.durations import DAY
from stream_icll.serialization import StateDict, pack_in_pieces, unpack
from stream_icll.state.checkpoint_stores import Vault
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

    @property
    def name(self) -> str:
        """Two workers may each write one at the same step."""
        return f"checkpoint-{self.step:012d}-{self.written * 1e6:.0f}.bin"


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
    """Listed in the database once their content is in the vault."""

    def __init__(self, database: Database, vault: Vault) -> None:
        self._db, self._vault = database, vault

    def kept(self) -> list[Checkpoint]:
        return [Checkpoint(*row) for row in self._db.all("SELECT * FROM icll_checkpoints ORDER BY step")]

    def write(self, checkpoint: Checkpoint, state: StateDict, kept: list[Checkpoint]) -> None:
        """Safe on any thread. It first makes room, by deleting those that are no longer kept."""
        self._vault.sweep({each.name for each in kept})
        pieces, checksum = pack_in_pieces(state), xxhash.xxh3_128()
        for piece in pieces:
            checksum.update(piece)
        self._vault.write(checkpoint.name, [*pieces, memoryview(checksum.digest())])

    def register(self, checkpoint: Checkpoint) -> None:
        query = "INSERT INTO icll_checkpoints VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._db.run(query, *astuple(checkpoint))

    def read(self, checkpoint: Checkpoint) -> StateDict:
        try:
            stored = self._vault.read(checkpoint.name)
        except OSError as error:
            raise Damaged(error.strerror) from error
        content = memoryview(stored)[:-16]
        if xxhash.xxh3_128_digest(content) != stored[-16:]:
            raise Damaged("it is cut short or altered")
        return unpack(content)

    def drop(self, checkpoints: Iterable[Checkpoint]) -> None:
        self._db.each("DELETE FROM icll_checkpoints WHERE step = ?", [(each.step,) for each in checkpoints])

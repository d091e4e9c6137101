"""Snapshots of all that is in memory. A checkpoint and the journal after it are the whole of that."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import astuple, dataclass, field
from itertools import pairwise
from math import inf

import xxhash

from stream_icll.durations import DAY
from stream_icll.serialization import StateDict, pack_in_pieces, unpack
from stream_icll.state.checkpoint_stores import CheckpointStore
from stream_icll.state.database import Database
from stream_icll.state.formats import CHECKPOINT, FORMAT, check_outline
from stream_icll.state.migrations import upgraded

log = logging.getLogger(__name__)

NEWEST = 2  # that are kept, so that one can be damaged
VERSIONS = 16  # that are kept to roll back to; each can be hundreds of megabytes
OLDEST = 30 * DAY  # of those, since the journal has to be kept as far back

CHECKSUM_BYTES = 16
_COLUMNS = "step, version, time, written, transactions, shown_time, labels, frauds, format"


@dataclass(frozen=True)
class Checkpoint:
    """Its row in the list of checkpoints."""

    step: int
    version: int  # of the model
    time: float  # the stream's
    written: float  # the wall clock's
    transactions: int
    shown_time: float = 0.0  # the stream's, as its producers write it
    labels: int = 0  # learned so far
    frauds: int = 0  # among them
    format: int = field(default=FORMAT, compare=False)  # unless its content, which may be newer, says

    @property
    def name(self) -> str:
        """Two workers may each write one at the same step."""
        return f"checkpoint-{self.step:012d}-{self.written * 1e6:.0f}.bin"


NO_CHECKPOINT = Checkpoint(step=0, version=0, time=-inf, written=0, transactions=0)


class DamagedCheckpoint(Exception):
    """It is listed, but missing or not as it was written."""


def worth_keeping(checkpoints: list[Checkpoint], retention: float) -> list[Checkpoint]:
    """The newest, and the earliest of some versions: dense in the recent past and sparse further back.

    A bad label file makes many versions at once. They are short-lived, so they go before the one that preceded them.
    """
    now = checkpoints[-1].time
    versions = [
        each for each in earliest_by_version(checkpoints) if each.time >= now - min(OLDEST, retention)
    ]
    while len(versions) > VERSIONS:
        # For how long each served, beside how long ago. The oldest and the latest few stay.
        worth = {
            this: (after.time - this.time) / (now - this.time + 1) for this, after in pairwise(versions[1:-2])
        }
        versions.remove(min(worth, key=worth.__getitem__))
    return sorted({*checkpoints[-NEWEST:], *versions}, key=lambda checkpoint: checkpoint.step)


def earliest_by_version(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Each has learned least since its version was swapped in."""
    return list({checkpoint.version: checkpoint for checkpoint in reversed(checkpoints)}.values())[::-1]


class Checkpoints:
    """Each is listed in the database once its content is in the checkpoint store."""

    def __init__(self, database: Database, store: CheckpointStore) -> None:
        self._db = database
        self._store = store

    def listed(self) -> list[Checkpoint]:
        query = f"SELECT {_COLUMNS} FROM icll_checkpoints ORDER BY step"
        return [Checkpoint(*row) for row in self._db.all(query)]

    def make_space(self, listed: list[Checkpoint]) -> None:
        """Delete those that are no longer listed. Safe on any thread."""
        self._store.delete_all_but({each.name for each in listed})

    def delete_unlisted(self, listed: list[Checkpoint]) -> None:
        """Also those that are still being written, which must then never be listed."""
        for name in self._store.names() - {each.name for each in listed}:
            self._store.delete(name)

    def delete(self, checkpoint: Checkpoint) -> None:
        self._store.delete(checkpoint.name)

    def sole_rewriter(self) -> AbstractContextManager[None]:
        return self._store.sole_rewriter()

    def upgrade(self, listed: list[Checkpoint]) -> None:
        """Rewrite those of earlier formats, which held categories in clear. Call outside a transaction."""
        for checkpoint in listed:
            if checkpoint.format == FORMAT:
                continue
            with self.sole_rewriter(), suppress(DamagedCheckpoint):
                self.write(checkpoint, self.read(checkpoint))
            with self._db.transaction():
                self._db.take_turn()
                self._db.run("UPDATE icll_checkpoints SET format = ? WHERE step = ?", FORMAT, checkpoint.step)

    def write(self, checkpoint: Checkpoint, state: StateDict) -> None:
        """Safe on any thread."""
        state = state | {"format": FORMAT}
        check_outline(state, CHECKPOINT)
        pieces = pack_in_pieces(state)
        checksum = xxhash.xxh3_128()
        for piece in pieces:
            checksum.update(piece)
        self._store.write(checkpoint.name, [*pieces, checksum.digest()])

    def register(self, checkpoint: Checkpoint) -> None:
        """Call in this writer's turn."""
        values = astuple(checkpoint)
        places = ", ".join("?" * len(values))
        self._db.run(
            f"INSERT INTO icll_checkpoints ({_COLUMNS}) VALUES ({places}) ON CONFLICT DO NOTHING", *values
        )

    def newest_whole(self, listed: list[Checkpoint]) -> tuple[Checkpoint, StateDict | None]:
        for checkpoint in reversed(listed):
            try:
                return checkpoint, self.read(checkpoint)
            except DamagedCheckpoint as damage:
                log.error("%s is damaged (%s); falling back to the one before", checkpoint.name, damage)
        return NO_CHECKPOINT, None

    def read(self, checkpoint: Checkpoint) -> StateDict:
        try:
            stored = self._store.read(checkpoint.name)
        except OSError as error:
            raise DamagedCheckpoint(error.strerror) from error
        content = memoryview(stored)[:-CHECKSUM_BYTES]
        if xxhash.xxh3_128_digest(content) != stored[-CHECKSUM_BYTES:]:
            raise DamagedCheckpoint("it is cut short or altered")
        state = unpack(content)
        return upgraded("checkpoint", state, state.get("format", checkpoint.format))

    def drop(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Call in this writer's turn."""
        self._db.each("DELETE FROM icll_checkpoints WHERE step = ?", [(each.step,) for each in checkpoints])

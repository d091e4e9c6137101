"""How far each partition has been read, and by whom. These offsets are the true ones; the group's follow them."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from stream_icll.errors import RetryableError
from stream_icll.state.database import Database

Partition = tuple[str, int]

EARLIEST = -1  # in place of an offset: wherever the partition starts when it is next claimed


class Fenced(RetryableError):
    """Another worker has claimed one of this one's partitions."""


@dataclass(frozen=True)
class Progress:
    """How far a worker has got."""

    offsets: Mapping[Partition, int] = field(default_factory=dict)  # from which to go on
    watermark: float = inf  # the time of its next transaction; infinite if it has none


class Offsets:
    """The partitions' table, as one worker sees it."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._owner = secrets.token_hex(8)
        self._claimed = 0
        self.stored = Progress()  # by this worker, since it last claimed

    def claim(self, partitions: Sequence[Partition]) -> dict[Partition, int | None]:
        """Take partitions over, so that their last owner can commit no more. Returns where to go on."""
        self._db.take_turn()
        self._owner = secrets.token_hex(8)
        self._claimed = len(partitions)
        self.stored = Progress(watermark=-inf)
        query = (
            "INSERT INTO icll_partitions (topic, number, owner, watermark) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (topic, number) DO UPDATE SET owner = excluded.owner RETURNING next_offset"
        )
        return {partition: self._db.one(query, *partition, self._owner, -inf) for partition in partitions}

    def advance(self, progress: Progress) -> None:
        """Take this writer's turn, and store its progress unless it has been fenced."""
        self._db.take_turn()
        query = "UPDATE icll_partitions SET watermark = ? WHERE owner = ?"
        if self._db.run(query, progress.watermark, self._owner).rowcount < self._claimed:
            raise Fenced("Another worker has taken over this one's partitions")
        moved = progress.offsets.items() - self.stored.offsets.items()
        self._db.each(
            "UPDATE icll_partitions SET next_offset = ? WHERE topic = ? AND number = ?",
            [(offset, *partition) for partition, offset in moved],
        )
        self.stored = progress

    def restart_topics(self, partitions: Mapping[str, int]) -> None:
        """Have these topics, of so many partitions each, read from their start. Their owners can commit no more."""
        self._db.take_turn()
        for topic, count in partitions.items():
            self._db.run("DELETE FROM icll_partitions WHERE topic = ?", topic)
            self._db.each(
                "INSERT INTO icll_partitions (topic, number, next_offset, owner, watermark) VALUES (?, ?, ?, '', ?)",
                [(topic, number, EARLIEST, -inf) for number in range(count)],
            )

    def watermark(self, topic: str) -> float:
        """The time of the earliest transaction that any worker has yet to score."""
        watermark = self._db.one("SELECT min(watermark) FROM icll_partitions WHERE topic = ?", topic)
        return inf if watermark is None else watermark

    def watermark_of_others(self, topic: str, partitions: int) -> float:
        """The time of the earliest transaction that another worker has yet to score."""
        query = "SELECT min(watermark) FROM icll_partitions WHERE topic = ? AND number < ? AND owner <> ?"
        watermark = self._db.one(query, topic, partitions, self._owner)
        return inf if watermark is None else watermark

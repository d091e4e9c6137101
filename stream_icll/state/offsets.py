"""How far each partition has been read, and by whom. These offsets are the true ones; the group's follow them."""

import secrets
from collections.abc import Mapping, Sequence
from math import inf

from stream_icll.errors import RetryableError
from stream_icll.kafka import Partition
from stream_icll.state.database import Database

EARLIEST = -1  # in place of an offset: wherever the partition starts when it is next claimed


class Fenced(RetryableError):
    pass


class Offsets:
    def __init__(self, database: Database) -> None:
        self._db, self._owner = database, secrets.token_hex(8)
        self._claimed = 0

    def claim(self, partitions: Sequence[Partition]) -> dict[Partition, int | None]:
        """Take partitions over, so that their last owner can commit no more. Returns where to go on."""
        self._db.take_turn()
        self._owner, self._claimed = secrets.token_hex(8), len(partitions)
        query = (
            "INSERT INTO icll_partitions VALUES (?, ?, NULL, ?, ?)"
            " ON CONFLICT (topic, number) DO UPDATE SET owner = excluded.owner RETURNING next_offset"
        )
        return {partition: self._db.one(query, *partition, self._owner, -inf) for partition in partitions}

    def advance(self, offsets: Mapping[Partition, int], frontier: float) -> None:
        """`frontier` is the time of this worker's next transaction: infinite if it has none."""
        self._db.take_turn()
        if (
            self._db.run(
                "UPDATE icll_partitions SET frontier = ? WHERE owner = ?", frontier, self._owner
            ).rowcount
            < self._claimed
        ):
            raise Fenced("Another worker has taken over this one's partitions")
        rows = [(offset, *partition) for partition, offset in offsets.items()]
        self._db.each("UPDATE icll_partitions SET next_offset = ? WHERE topic = ? AND number = ?", rows)

    def restart_topics(self, partitions: Mapping[str, int]) -> None:
        """Have these topics, of so many partitions each, read from their start. Their owners can commit no more."""
        self._db.take_turn()
        for topic, count in partitions.items():
            self._db.run("DELETE FROM icll_partitions WHERE topic = ?", topic)
            rows = [(topic, number, EARLIEST, -inf) for number in range(count)]
            self._db.each("INSERT INTO icll_partitions VALUES (?, ?, ?, '', ?)", rows)

    def frontier_of_others(self, topic: str, partitions: int) -> float:
        query = "SELECT min(frontier) FROM icll_partitions WHERE topic = ? AND number < ? AND owner <> ?"
        frontier = self._db.one(query, topic, partitions, self._owner)
        return inf if frontier is None else frontier

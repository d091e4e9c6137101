"""How far each partition has been read, and by whom. These offsets are the true ones; the group's follow them."""

import secrets
from collections.abc import Mapping, Sequence
from math import inf

from stream_icll.errors import Setback
from stream_icll.io.kafka import Partition
from stream_icll.state.database import Database


class Fenced(Setback):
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
            "INSERT INTO partitions VALUES (?, ?, NULL, ?, ?)"
            " ON CONFLICT (topic, number) DO UPDATE SET owner = excluded.owner RETURNING next_offset"
        )
        return {partition: self._db.one(query, *partition, self._owner, -inf) for partition in partitions}

    def advance(self, offsets: Mapping[Partition, int], frontier: float) -> None:
        """Call in this writer's turn. `frontier` is the time of its next transaction: infinite if it has none."""
        if (
            self._db.run("UPDATE partitions SET frontier = ? WHERE owner = ?", frontier, self._owner).rowcount
            < self._claimed
        ):
            raise Fenced("Another worker has taken over this one's partitions")
        rows = [(offset, *partition) for partition, offset in offsets.items()]
        self._db.each("UPDATE partitions SET next_offset = ? WHERE topic = ? AND number = ?", rows)

    def frontier_of_others(self, topic: str, partitions: int) -> float:
        query = "SELECT min(frontier) FROM partitions WHERE topic = ? AND number < ? AND owner <> ?"
        frontier = self._db.one(query, topic, partitions, self._owner)
        return inf if frontier is None else frontier

"""Where to read from, and what to say when the broker no longer holds that place."""

import logging
from collections.abc import Mapping, Sequence

from stream_icll.errors import UserError
from stream_icll.io.kafka import Partition, Record, Source
from stream_icll.service.feed import Feed
from stream_icll.state.store import Store

log = logging.getLogger(__name__)


class Positions:
    def __init__(self, source: Source, store: Store, skip_lost: bool) -> None:
        self._source, self._store, self._skip_lost = source, store, skip_lost

    def claim(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """The state's offsets; for a partition that it has not read, the group's; else the earliest."""
        if not partitions:
            return {}
        earliest = self._source.earliest(partitions)
        with self._store.database.transaction():
            stored = self._store.offsets.claim(partitions)
        starts = {}
        for partition, offset in stored.items():
            if offset is None and (offset := self._source.committed(partition)):
                log.warning(
                    "This state has never read %s partition %d, but its group has: going on from offset %d."
                    " To read from the start, give a new --group",
                    *partition,
                    offset,
                )
            if offset is not None and offset < earliest[partition]:
                self._lost(partition, offset, f"now starts at {earliest[partition]}")
            starts[partition] = max(offset or 0, earliest[partition])
        return starts

    def check(self, feed: Feed, polled: Mapping[Partition, list[Record]]) -> None:
        """A client that finds its offset out of range starts over in silence, so look for the jump."""
        for partition, lane in feed.lanes.items():
            expected, first = lane.next_offset, polled[partition][0][0] if partition in polled else None
            if (first < expected) if first is not None else (lane.lag or 0) < 0:
                self._lost(partition, expected, "ends before it, so it was probably created anew")
                if first is None:
                    lane.next_offset = self._source.earliest([partition])[partition]
                    self._source.seek(partition, lane.next_offset)
            # Compaction and transactions leave gaps too; these begin at or after the start.
            elif (
                first is not None
                and first > expected + 2
                and self._source.earliest([partition])[partition] > expected
            ):
                self._lost(partition, expected, f"now starts at {first}")

    def _lost(self, partition: Partition, offset: int, why: str) -> None:
        loss = (
            f"Kafka no longer holds offset {offset} of {partition[0]} partition {partition[1]}, which {why}"
        )
        if not self._skip_lost:
            raise UserError(
                f"{loss}.\nTo go on from its earliest record and keep the model, add --skip-lost-offsets"
            )
        log.warning("%s; going on from its earliest record", loss)

"""Where to read from, and what to do when the broker no longer holds that place."""

import logging
from collections.abc import Mapping, Sequence

from stream_icll.errors import Reconnect, UserError
from stream_icll.kafka import Partition, Source, Topic
from stream_icll.state.offsets import EARLIEST
from stream_icll.state.store import Store

log = logging.getLogger(__name__)


class Positions:
    """The state's offsets, checked against the cluster. Records are skipped or read again only if `skip_lost`."""

    def __init__(self, store: Store, skip_lost: bool) -> None:
        self._store = store
        self._skip_lost = skip_lost

    def bind(self, cluster_id: str | None, inputs: Mapping[str, Topic]) -> None:
        """An offset means something only in the topic that it was read from, and a topic is its id, not its name."""
        store = self._store
        with store.database.transaction(), store.facts.amended() as record:
            if _differ(record.cluster_id, cluster_id):
                self._allow(
                    f"This state has read another Kafka cluster, {record.cluster_id}, not {cluster_id}"
                )
                store.offsets.restart_topics({name: topic.partitions for name, topic in inputs.items()})
                record.topic_ids = {}
            record.cluster_id = cluster_id or record.cluster_id
            for name, topic in inputs.items():
                if _differ(record.topic_ids.get(name), topic.id):
                    self._allow(f"Topic {name} was deleted and created anew since this state read it")
                    store.offsets.restart_topics({name: topic.partitions})
                if topic.id:
                    record.topic_ids[name] = topic.id

    def claim(self, source: Source, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """The state's offsets; for a partition that it has not read, the group's; else the earliest."""
        with self._store.database.transaction():
            stored = self._store.offsets.claim(partitions)
        starts = {
            partition: _group_offset(source, partition) if offset is None else offset
            for partition, offset in stored.items()
        }
        unread = [partition for partition, offset in starts.items() if offset == EARLIEST]
        return starts | source.earliest(unread)

    def skip(
        self, source: Source, offsets: Mapping[Partition, int], out_of_range: Sequence[Partition]
    ) -> None:
        """The broker has said that it does not hold these partitions' offsets. It always raises."""
        earliest = source.earliest(list(offsets))
        # Retention usually strikes several partitions, of which the broker has yet to mention some.
        lost = [each for each, offset in offsets.items() if each in out_of_range or offset < earliest[each]]
        for partition in lost:
            topic, number = partition
            offset = offsets[partition]
            why = f"now starts at {earliest[partition]}" if offset < earliest[partition] else "was cut short"
            self._allow(f"Kafka no longer holds offset {offset} of {topic} partition {number}, which {why}")
        with self._store.database.transaction():
            self._store.offsets.advance(dict.fromkeys(lost, EARLIEST), -float("inf"))
        raise Reconnect("The offsets have been moved")

    def _allow(self, problem: str) -> None:
        if not self._skip_lost:
            raise UserError(
                f"{problem}.\nTo go on from the earliest record and keep the model, add --skip-lost-offsets"
            )
        log.warning("%s; going on from the earliest record", problem)


def _differ(known: str | None, found: str | None) -> bool:
    """An old broker has no ids, and neither has a state that has read nothing."""
    return bool(known and found and known != found)


def _group_offset(source: Source, partition: Partition) -> int:
    offset = source.committed(partition)
    if not offset:
        return EARLIEST
    log.warning(
        "This state has never read %s partition %d, but its group has: going on from offset %d."
        " To read from the start, give a new --group",
        *partition,
        offset,
    )
    return offset

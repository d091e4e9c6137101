"""Where to read from, and what to do when the broker no longer holds that place."""

import logging
from collections.abc import Mapping, Sequence
from math import inf

from stream_icll.errors import Reconnect, UserError
from stream_icll.kafka import Partition, Source, Topic
from stream_icll.service.session import Session
from stream_icll.state.offsets import EARLIEST, Progress

log = logging.getLogger(__name__)


class Positions:
    """The state's offsets, checked against the cluster. Records are skipped or read again only if `skip_lost`."""

    def __init__(self, session: Session, skip_lost: bool) -> None:
        self._session = session
        self._skip_lost = skip_lost

    def bind(self, cluster_id: str | None, inputs: Mapping[str, Topic]) -> None:
        """An offset means something only in the topic that it was read from, and a topic is its id, not its name."""
        with self._session.transaction() as storage, storage.metadata.amended() as metadata:
            if _differ(metadata.cluster_id, cluster_id):
                self._allow(
                    f"This state has read another Kafka cluster, {metadata.cluster_id}, not {cluster_id}"
                )
                storage.offsets.restart_topics({name: topic.partitions for name, topic in inputs.items()})
                metadata.topic_ids = {}
            metadata.cluster_id = cluster_id or metadata.cluster_id
            for name, topic in inputs.items():
                if _differ(metadata.topic_ids.get(name), topic.id):
                    self._allow(f"Topic {name} was deleted and created anew since this state read it")
                    storage.offsets.restart_topics({name: topic.partitions})
                if topic.id:
                    metadata.topic_ids[name] = topic.id

    def claim(self, source: Source, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """The state's offsets; for a partition that it has not read, the group's; else the earliest."""
        with self._session.transaction() as storage:
            stored = storage.offsets.claim(partitions)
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
        with self._session.transaction() as storage:
            storage.offsets.advance(Progress(dict.fromkeys(lost, EARLIEST), watermark=-inf))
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

"""The seam, on lists in this process: one partition a topic, and one reader. The demo runs on it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from threading import Condition

from stream_icll.io.kafka.seam import MOST_POLLED, Headers, Outgoing, Partition, Record

KEPT = 200_000  # records of a topic, as a broker's retention would have it


class MemoryBroker:
    """Its own client, source and sender."""

    def __init__(self) -> None:
        self.topics: dict[str, deque[Record]] = defaultdict(lambda: deque(maxlen=KEPT))
        self.offsets: dict[Partition, int] = {}  # as committed
        self._position: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._assigned: list[Partition] | None = None
        self.arrival = Condition()

    def prepare(self, topics: Sequence[str]) -> dict[str, int]:
        return dict.fromkeys(topics, 1)

    def source(self, topics: Sequence[str]) -> "MemoryBroker":
        self._assigned, self._position = [(topic, 0) for topic in topics], {}
        return self

    def sender(self) -> "MemoryBroker":
        return self

    def end(self, topic: str) -> int:
        return self.topics[topic][-1][0] + 1 if self.topics[topic] else 0

    def read(self, topic: str, start: int, most: int) -> list[Record]:
        with self.arrival:
            return list(islice(reversed(self.topics[topic]), self.end(topic) - start))[::-1][:most]

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        with self.arrival:
            self.topics[topic] += [
                (at, key, value) for at, (_, key, value) in enumerate(messages, self.end(topic))
            ]
            self.arrival.notify_all()

    def flush(self, timeout: float) -> bool:
        return True

    def poll(self, timeout: float) -> dict[Partition, list[Record]]:
        with self.arrival:
            polled = {}
            for partition in self.arrival.wait_for(self._unread, timeout):
                polled[partition] = self.read(partition[0], self._position[partition], MOST_POLLED)
                self._position[partition] = polled[partition][-1][0] + 1
            return polled

    def _unread(self) -> list[Partition]:
        return [partition for partition in self._position.keys() - self._paused if self.lag(partition) > 0]

    def reassigned(self) -> list[Partition] | None:
        assigned, self._assigned = self._assigned, None
        return assigned

    def seek(self, partition: Partition, offset: int) -> None:
        self._position[partition] = offset

    def pause(self, partitions: set[Partition]) -> None:
        self._paused = partitions

    def lag(self, partition: Partition) -> int:
        return self.end(partition[0]) - self._position[partition]

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with self.arrival:
            return {(topic, 0): self.end(topic) - len(self.topics[topic]) for topic, _ in partitions}

    def committed(self, partition: Partition) -> int | None:
        return self.offsets.get(partition)

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        self.offsets.update(offsets)

    def close(self) -> None:
        pass

"""The seam, on lists in this process: one partition a topic, and one reader. The demo runs on it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from threading import Condition

from stream_icll.kafka.seam import (
    MOST_POLLED,
    Headers,
    Outgoing,
    Partition,
    Position,
    Record,
    Topic,
)

KEPT = 200_000  # records of a topic, as a broker's retention would have it


class MemoryBroker:
    """Its own client, admin, source and sender."""

    incremental = False

    def __init__(self) -> None:
        self.topics: dict[str, deque[Record]] = defaultdict(lambda: deque(maxlen=KEPT))
        self.offsets: dict[Partition, int] = {}  # as committed
        self.arrival = Condition()
        self._next: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._assigned: list[Partition] | None = None

    def admin(self) -> "MemoryBroker":
        return self

    def source(self, topics: Sequence[str]) -> "MemoryBroker":
        self._assigned = [(topic, 0) for topic in topics]
        self._next = {}
        return self

    def sender(self) -> "MemoryBroker":
        return self

    def cluster_id(self) -> None:
        return None

    def describe(self, topics: Sequence[str]) -> dict[str, Topic]:
        return dict.fromkeys(topics, Topic(id=None, partitions=1))

    def create(self, topic: str, partitions: int) -> None:
        """Every topic exists already."""

    def end(self, topic: str) -> int:
        return self.topics[topic][-1][0] + 1 if self.topics[topic] else 0

    def read(self, topic: str, start: int, most: int) -> list[Record]:
        with self.arrival:
            return list(islice(reversed(self.topics[topic]), self.end(topic) - start))[::-1][:most]

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        with self.arrival:
            numbered = enumerate(messages, self.end(topic))
            self.topics[topic] += [(offset, key, value, headers) for offset, (_, key, value) in numbered]
            self.arrival.notify_all()

    def flush(self, timeout: float) -> bool:
        return True

    def poll(self, timeout: float) -> dict[Partition, list[Record]]:
        with self.arrival:
            polled = {}
            for partition in self.arrival.wait_for(self._unread, timeout):
                polled[partition] = self.read(partition[0], self._next[partition], MOST_POLLED)
                self._next[partition] = polled[partition][-1][0] + 1
            return polled

    def _unread(self) -> list[Partition]:
        return [partition for partition in self._next.keys() - self._paused if self.position(partition).lag]

    def reassigned(self) -> list[Partition] | None:
        assigned = self._assigned
        self._assigned = None
        return assigned

    def start(self, offsets: Mapping[Partition, int]) -> None:
        self._next = dict(offsets)
        self._paused = set()

    def pause(self, partitions: set[Partition]) -> None:
        self._paused = partitions

    def position(self, partition: Partition) -> Position:
        with self.arrival:
            offset = self._next[partition]
            lag = self.end(partition[0]) - offset
            in_range = 0 <= lag <= len(self.topics[partition[0]])
        return Position(offset, lag) if in_range else Position(offset, out_of_range=True)

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with self.arrival:
            return {(topic, 0): self.end(topic) - len(self.topics[topic]) for topic, _ in partitions}

    def committed(self, partition: Partition) -> int | None:
        return self.offsets.get(partition)

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        self.offsets.update(offsets)

    def close(self) -> None:
        """The records outlive any connection."""

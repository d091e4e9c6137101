"""What the service needs of Kafka. Any call may raise `BrokerError`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

Partition = tuple[str, int]
Headers = list[tuple[str, bytes]]
Record = tuple[int, bytes | None, bytes | None, Headers | None]  # offset, key, value, headers
Outgoing = tuple[int, bytes | None, bytes | None]  # partition, key, value

TIMEOUT = 5.0  # seconds that a broker has to answer a question
MOST_POLLED = 5_000  # records; decoding more at once would delay the scores of the first


class Topic(NamedTuple):
    """A topic as the cluster describes it. One that is deleted and created anew has another id."""

    id: str | None  # brokers before Kafka 2.8 have none
    partitions: int
    leaderless: frozenset[int] = frozenset()


class Position(NamedTuple):
    """How far a partition has been polled. Either number is None until the broker has answered a fetch."""

    offset: int | None = None  # the next, which is past any transaction markers and aborted records
    lag: int | None = None  # offsets from there to the last stable one; an open Kafka transaction is no lag
    # The broker says that it does not hold the offset; nothing more will be polled.
    out_of_range: bool = False


class Admin(Protocol):
    """The cluster's metadata. It is used by one thread at a time."""

    def cluster_id(self) -> str | None: ...

    def describe(self, topics: Sequence[str]) -> dict[str, Topic]:
        """Those that exist. One that this client may not describe is an error, and is not taken for missing."""

    def create(self, topic: str, partitions: int) -> None:
        """It is no error if another client was the quicker."""

    def close(self) -> None: ...


class Source(Protocol):
    """A member of the consumer group. It never moves its position by itself, not even one that is out of range."""

    incremental: bool  # the group gives a new member nothing at first, and then hands partitions over to it

    def poll(self, timeout: float) -> dict[Partition, list[Record]]: ...

    def reassigned(self) -> list[Partition] | None:
        """The member's partitions, if the group has rebalanced since the last call. All then await `start`."""

    def start(self, offsets: Mapping[Partition, int]) -> None:
        """Read from these offsets."""

    def pause(self, partitions: set[Partition]) -> None:
        """Pause these, and resume the others that were started."""

    def position(self, partition: Partition) -> Position:
        """As of the last poll. It asks no broker."""

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]: ...

    def committed(self, partition: Partition) -> int | None: ...

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        """Without waiting, and without complaint."""

    def close(self) -> None: ...


class Sender(Protocol):
    """A producer whose messages are acknowledged by all in-sync replicas."""

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        """Without waiting: `flush` does that."""

    def flush(self, timeout: float) -> bool:
        """Whether the broker has acknowledged all that was sent."""

    def close(self) -> None: ...


class Client(Protocol):
    """A client library, with the user's options. None of its connections creates a topic unasked."""

    def admin(self) -> Admin: ...

    def source(self, topics: Sequence[str]) -> Source: ...

    def sender(self) -> Sender: ...

"""What the service needs of Kafka. Any call may raise `BrokerError`."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from stream_icll.errors import UserError
from stream_icll.settings import KafkaSettings

Partition = tuple[str, int]
Record = tuple[int, bytes | None, bytes | None]  # offset, key, value
Outgoing = tuple[int, bytes | None, bytes | None]  # partition, key, value
Headers = list[tuple[str, bytes]]

TIMEOUT = 5.0  # seconds that a broker has to answer a question
MOST_POLLED = 5_000


class Source(Protocol):
    """A member of the consumer group."""

    def poll(self, timeout: float) -> dict[Partition, list[Record]]: ...

    def reassigned(self) -> list[Partition] | None:
        """The member's partitions, if the group has rebalanced since the last call."""

    def seek(self, partition: Partition, offset: int) -> None: ...

    def pause(self, partitions: set[Partition]) -> None:
        """Pause these, and resume all others."""

    def lag(self, partition: Partition) -> int | None:
        """Records not yet polled, as of the last fetch. Negative if the partition ends before the position."""

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]: ...

    def committed(self, partition: Partition) -> int | None: ...

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        """Without waiting, and without complaint."""

    def close(self) -> None: ...


class Sender(Protocol):
    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        """Without waiting: `flush` does that."""

    def flush(self, timeout: float) -> bool:
        """Whether the broker has acknowledged all that was sent."""

    def close(self) -> None: ...


class Client(Protocol):
    def prepare(self, topics: Sequence[str]) -> dict[str, int]:
        """Create the topics that are missing. Returns each one's number of partitions."""

    def source(self, topics: Sequence[str]) -> Source: ...

    def sender(self) -> Sender: ...


def user_options(settings: KafkaSettings) -> dict[str, str]:
    if not all("=" in option for option in settings.kafka_option):
        # It may be a password, so it is not quoted.
        raise UserError("A --kafka-option has no '='; write KEY=VALUE")
    return {key.strip(): value for key, value in (option.split("=", 1) for option in settings.kafka_option)}


def member_name() -> str:
    """The range assignor serves members in the order of their names, so the older keeps a lone partition."""
    return f"stream-icll-{time.time_ns() // 1_000_000}"


def unreachable(settings: KafkaSettings) -> str:
    return f"Cannot reach Kafka at {settings.bootstrap}; check --bootstrap, and any TLS or SASL options"

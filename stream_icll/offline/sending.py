"""What a history and a labels file have in common when they are sent as messages."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from stream_icll.durations import UNITS
from stream_icll.kafka import Sender
from stream_icll.kafka.topics import partition_of
from stream_icll.settings import Roles

SLICE = 4_000  # messages between waits for the broker, since its client has no back-pressure of its own

Message = dict[str, Any]


def written_times(seconds: np.ndarray, roles: Roles, *, dated: bool) -> list[Any]:
    """As ISO 8601 dates, or as numbers in the service's unit."""
    if dated and not roles.time_unit:
        whole = not (seconds % 1).any()
        instants = (seconds * 1e6).round().astype("datetime64[us]")
        return np.datetime_as_string(instants, "s" if whole else "us", "UTC").tolist()
    numbers = seconds / UNITS[roles.time_unit or "s"]
    return (numbers if (numbers % 1).any() else numbers.astype(np.int64)).tolist()


def written_labels(fraud: np.ndarray, kind: type = bool) -> list[Any]:
    """Null where the outcome will never be known."""
    return list(map({0: kind(0), 1: kind(1)}.get, fraud.tolist()))


def send_keyed(
    sender: Sender, topic: str, partitions: int, keys: Sequence[str | None], messages: Sequence[Message]
) -> None:
    encoded = [(key or "").encode() for key in keys]
    numbers = [partition_of(key, partitions) for key in encoded] if partitions > 1 else [0] * len(keys)
    sender.send(topic, zip(numbers, encoded, map(msgspec.json.encode, messages), strict=True))


def wait_for_broker(sender: Sender) -> None:
    while not sender.flush(1.0):
        pass

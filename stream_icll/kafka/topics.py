"""Making sure that topics exist."""

import time
from collections.abc import Sequence
from zlib import crc32

from stream_icll.errors import BrokerError
from stream_icll.kafka.seam import TIMEOUT, Admin, Topic


def ensure_topics(admin: Admin, names: Sequence[str], partitions: int) -> dict[str, Topic]:
    """Create those that are missing, and wait until the metadata, which lags a creation, has their partitions."""
    topics = admin.describe(names)
    for name in dict.fromkeys(names):
        if name not in topics:
            admin.create(name, partitions)
    deadline = time.monotonic() + 2 * TIMEOUT
    while pending := [name for name in names if name not in topics or not topics[name].partitions]:
        if time.monotonic() > deadline:
            raise BrokerError(f"Topic {pending[0]} has no partitions yet")
        time.sleep(0.05)
        topics = admin.describe(names)
    return topics


def partition_of(key: bytes, partitions: int) -> int:
    """The same with either client, whose own partitioners differ."""
    return crc32(key) % partitions

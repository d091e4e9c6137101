"""The consumer group's offsets, which follow the state's for the tools that watch lag."""

import time
from collections.abc import Mapping

from stream_icll.kafka import Partition, Source

# Seconds between commits.
COMMIT_MOVED = 1.0
COMMIT_UNCHANGED = 5.0  # in case the last commit failed


class GroupOffsets:
    """Commits them now and then."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stored: Mapping[Partition, int] = {}
        self._committed: Mapping[Partition, int] = {}
        self._committed_at = time.monotonic()

    def follow(self, stored: Mapping[Partition, int]) -> None:
        self._stored = stored
        interval = COMMIT_UNCHANGED if stored == self._committed else COMMIT_MOVED
        if time.monotonic() - self._committed_at > interval:
            self.commit()

    def commit(self) -> None:
        if self._stored:
            self._source.commit(self._stored)
        self._committed = self._stored
        self._committed_at = time.monotonic()

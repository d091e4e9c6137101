"""Keeping workers in step by event time, so that histories are built in order and labels need not wait."""

import time

import numpy as np

from stream_icll.service.buffers import PATIENCE
from stream_icll.service.feed import CAUGHT_UP, Feed
from stream_icll.service.session import Session

SHARED_BATCH = 1_024  # labels wait for the slowest worker, so workers take shorter steps than a lone one
BATCH_BESIDE_HTTP = 128  # an answer may have to wait for one such step
LIVE_PATIENCE = 1.0  # seconds that a nearly live worker waits for another that does not move


class Pacer:
    """Says how many transactions a worker may take next: none, while it is over a step ahead of another."""

    def __init__(self, session: Session, topic: str, partitions: int) -> None:
        self._session = session
        self._topic = topic
        self._partitions = partitions
        self._others_moved = time.monotonic()
        self._stride = 0.0  # of event time, in the last step
        self.others_watermark = np.inf

    def should_wait(self, feed: Feed) -> bool:
        """Call before each step, and before the journal is read for it."""
        if not self._session.is_shared:
            return False
        with self._session.transaction() as storage:
            watermark = storage.offsets.watermark_of_others(self._topic, self._partitions)
        if watermark != self.others_watermark:
            self.others_watermark = watermark
            self._others_moved = time.monotonic()
        # A worker that does not move may be dead or hung, and the group takes much longer to find that out.
        patience = PATIENCE if feed.is_behind() else LIVE_PATIENCE
        patient = feed.backlog() > CAUGHT_UP and time.monotonic() - self._others_moved < patience
        return patient and feed.watermark() > watermark + self._stride

    def batch_size(self, catching_up: bool, times: np.ndarray) -> int:
        with self._session.locked() as processor:
            size = processor.detector.batch_size(times, catching_up=catching_up)
        if self._session.is_answering:
            size = min(size, BATCH_BESIDE_HTTP)
        if self.others_watermark < np.inf:
            size = min(size, SHARED_BATCH)
        self._stride = times[size - 1] - times[0] if times[0] > -np.inf else 0.0
        return size

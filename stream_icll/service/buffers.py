"""One partition's records that are polled but not yet taken."""

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns
from stream_icll.jit import jit
from stream_icll.kafka import Position
from stream_icll.schema.messages import Parsed

# Records that a buffer's watermark stays short of its end, where a stray time cannot be told yet.
LOOK_AHEAD = 8
PATIENCE = 5.0  # seconds that a backlog waits for a partition: enough for a new leader to be found


@dataclass
class Messages(Columns):
    """Kafka records, as they came and as they were parsed."""

    partition: np.ndarray
    offset: np.ndarray
    key: np.ndarray
    value: np.ndarray
    schema_header: np.ndarray
    content: np.ndarray  # as parsed
    id: np.ndarray
    time: np.ndarray
    received: np.ndarray  # by the wall clock

    def parsed(self) -> Parsed:
        return Parsed(self.content.tolist(), self.id.tolist(), self.time)


def release_times(times: np.ndarray) -> np.ndarray:
    """Rising times by which to release a partition's records. No stray or missing one holds the others up.

    The longest rising subsequence is taken for the partition's true course. Any other record goes with the one before.
    """
    released = np.full(len(times), -np.inf)
    _mark_course(times, np.empty((2, len(times)), np.int64), released)
    return np.maximum.accumulate(released)


@jit
def _mark_course(times: np.ndarray, space: np.ndarray, course: np.ndarray) -> None:
    """Copy the longest rising subsequence to its places in `course`."""
    ends = space[0]  # of the subsequence of each length that ends lowest
    before = space[1]
    longest = 0
    for i, moment in enumerate(times):
        if np.isnan(moment):
            continue
        length = longest
        if longest and moment < times[ends[longest - 1]]:
            low = 0
            while low < length:
                middle = (low + length) // 2
                if moment < times[ends[middle]]:
                    length = middle
                else:
                    low = middle + 1
        ends[length] = i
        before[i] = ends[length - 1] if length else -1
        longest = max(longest, length + 1)

    at = ends[longest - 1] if longest else -1
    while at >= 0:
        course[at] = times[at]
        at = before[at]


class PartitionBuffer:
    """A queue of messages, which knows up to what event time it is complete."""

    def __init__(self) -> None:
        self.position = Position()
        self.release_times = np.empty(0)
        self._times = np.empty(0)
        self._parts: deque[Messages] = deque()
        self._late_since: float | None = None

    def __len__(self) -> int:
        return len(self.release_times)

    @property
    def backlog(self) -> int:
        """Records not yet taken, whether polled or not."""
        return (self.position.lag or 0) + len(self)

    @property
    def next_offset(self) -> int | None:
        """From where to read, once all that was taken is dealt with."""
        return int(self._parts[0].offset[0]) if self._parts else self.position.offset

    @property
    def next_time(self) -> float:
        """Of the first record, or infinite."""
        return self.release_times[0] if len(self) else np.inf

    def watermark(self, wanted: float) -> float:
        """The time before which nothing more will come from here.

        A partition that has stayed short of the `wanted` time for `PATIENCE` is no longer waited for,
        until it has caught up. Its watermark is then infinite, like that of one with nothing more to read.
        """
        if self.position.lag == 0 or self.position.out_of_range:
            watermark = np.inf
        elif len(self):
            watermark = self.release_times[max(0, len(self) - LOOK_AHEAD)]
        else:
            watermark = -np.inf
        if watermark >= wanted:
            self._late_since = None
            return watermark
        if self._late_since is None:
            self._late_since = time.monotonic()
        return watermark if time.monotonic() - self._late_since < PATIENCE else np.inf

    def count_until(self, moment: float) -> int:
        return int(np.searchsorted(self.release_times, moment, "right"))

    def add(self, messages: Messages) -> None:
        self._parts.append(messages)
        self._times = np.append(self._times, messages.time)
        self.release_times = release_times(self._times)

    def take(self, count: int) -> list[Messages]:
        self.release_times = self.release_times[count:]
        self._times = self._times[count:]
        taken = []
        while count:
            part = self._parts.popleft()
            if len(part) > count:
                self._parts.appendleft(part[count:])
            taken.append(part[:count])
            count -= len(taken[-1])
        return taken

"""One partition's records that are read but not yet taken."""

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns
from stream_icll.io.kafka import Record
from stream_icll.io.messages import Parsed

LOOK_AHEAD = 8  # records by which a time is judged
PATIENCE = 5.0  # seconds that a partition which claims to have more is waited for


@dataclass
class Messages(Columns):
    partition: np.ndarray
    offset: np.ndarray
    key: np.ndarray
    value: np.ndarray
    content: np.ndarray  # as parsed
    id: np.ndarray
    time: np.ndarray
    received: np.ndarray  # by the wall clock

    @classmethod
    def parsed(cls, records: list[Record], parsed: Parsed, received: float) -> "Messages":
        count, (offsets, keys, values) = len(records), zip(*records, strict=True)
        objects = [np.fromiter(each, object, count) for each in (keys, values, parsed.content, parsed.ids)]
        return cls(
            *[np.zeros(count, int), np.array(offsets), *objects, parsed.time, np.full(count, received)]
        )


def pace(times: np.ndarray) -> np.ndarray:
    """Rising times by which to release a partition's records. No stray or missing one holds the others up."""
    least = times.copy()
    for ahead in range(1, min(LOOK_AHEAD, len(times))):
        np.fmin(least[:-ahead], times[ahead:], least[:-ahead])
    return np.fmax.accumulate(np.fmax(least, -np.inf))


class Lane:
    def __init__(self, next_offset: int) -> None:
        self.next_offset = next_offset  # to be polled
        self.pace = self._times = np.empty(0)
        self.lag: int | None = None
        self.heard = time.monotonic()
        self._parts: deque[Messages] = deque()

    @property
    def drained(self) -> bool:
        return self.lag is not None and self.lag <= 0

    @property
    def backlog(self) -> int:
        """Records not yet taken, whether read or not."""
        return max(self.lag or 0, 0) + len(self.pace)

    def horizon(self) -> float:
        """The time up to which nothing more can come from here."""
        if self.drained or time.monotonic() - self.heard > PATIENCE:
            return np.inf
        return self.pace[max(0, len(self.pace) - LOOK_AHEAD)] if len(self.pace) else -np.inf

    def count_until(self, moment: float) -> int:
        return int(np.searchsorted(self.pace, moment, "right"))

    def add(self, messages: Messages) -> None:
        self._parts.append(messages)
        self._times = np.append(self._times, messages.time)
        self.pace, self.next_offset = pace(self._times), int(messages.offset[-1]) + 1
        self.heard = time.monotonic()

    def take(self, count: int) -> list[Messages]:
        self.pace, self._times, taken = self.pace[count:], self._times[count:], []
        while count:
            part = self._parts.popleft()
            if len(part) > count:
                self._parts.appendleft(part[count:])
            taken.append(part[:count])
            count -= len(taken[-1])
        return taken

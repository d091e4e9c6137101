"""Many partitions of two topics, read in step by event time."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_icll.columns import Columns
from stream_icll.io.kafka import Partition, Record, Source
from stream_icll.io.messages import Decoder, Parsed

READ_AHEAD = 40_000  # records, over all partitions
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
        offsets, *rest = zip(*records, strict=True)
        objects = (np.fromiter(each, object, len(records)) for each in (*rest, parsed.content, parsed.ids))
        columns = (np.zeros(len(records), int), np.array(offsets), *objects, parsed.time)
        return cls(*[*columns, np.full(len(records), received)])


def pace(times: np.ndarray) -> np.ndarray:
    """Rising times by which to release a partition's records. No stray or missing one holds the others up."""
    least = times.copy()
    for ahead in range(1, min(LOOK_AHEAD, len(times))):
        np.fmin(least[:-ahead], times[ahead:], least[:-ahead])
    return np.fmax.accumulate(np.fmax(least, -np.inf))


@dataclass
class Lane:
    """One partition's records that are read but not yet taken."""

    next_offset: int  # to be polled
    messages: Messages = field(default_factory=Messages.empty)
    pace: np.ndarray = field(default_factory=lambda: np.empty(0))
    lag: int | None = None
    heard: float = field(default_factory=time.monotonic)

    @property
    def drained(self) -> bool:
        return self.lag is not None and self.lag <= 0

    def horizon(self) -> float:
        """The time up to which nothing more can come from here."""
        if self.drained or time.monotonic() - self.heard > PATIENCE:
            return np.inf
        return self.pace[max(0, len(self.pace) - LOOK_AHEAD)] if len(self.pace) else -np.inf

    def take(self, count: int) -> Messages:
        taken, self.messages, self.pace = self.messages[:count], self.messages[count:], self.pace[count:]
        return taken


@dataclass
class Intake:
    transactions: Messages
    labels: Messages
    offsets: dict[Partition, int]  # to go on from, once these are dealt with


class Feed:
    """While catching up, no record is released before every earlier one is. A drained partition is never waited for."""

    def __init__(
        self, source: Source, decoder: Decoder, transactions_topic: str, starts: Mapping[Partition, int]
    ) -> None:
        self._source, self._decoder, self._topic = source, decoder, transactions_topic
        self.lanes = {partition: Lane(offset) for partition, offset in starts.items()}
        self._transactions = {p: lane for p, lane in self.lanes.items() if p[0] == transactions_topic}
        self._labels = {p: lane for p, lane in self.lanes.items() if p[0] != transactions_topic}
        self._reached = -np.inf
        for partition, offset in starts.items():
            source.seek(partition, offset)
        source.pause(set())

    def fill(self, polled: Mapping[Partition, list[Record]]) -> None:
        now = time.monotonic()
        for topic in {topic for topic, _ in polled}:
            # Parsed a topic at a time, since a call costs more than a live partition's few records.
            parts = {p: records for p, records in polled.items() if p[0] == topic and p in self.lanes}
            records = [record for part in parts.values() for record in part]
            if records:
                parse = (
                    self._decoder.parse_transactions if topic == self._topic else self._decoder.parse_labels
                )
                messages = Messages.parsed(records, parse([value for _, _, value in records]), now)
            for partition, part in parts.items():
                lane, new, messages = self.lanes[partition], messages[: len(part)], messages[len(part) :]
                new.partition[:] = partition[1]
                lane.messages, lane.next_offset, lane.heard = (
                    Messages.concat([lane.messages, new]),
                    part[-1][0] + 1,
                    now,
                )
                lane.pace = pace(lane.messages.time)
        room = max(1_000, READ_AHEAD // max(1, len(self.lanes)))
        full = {partition for partition, lane in self.lanes.items() if len(lane.pace) >= room}
        self._source.pause(full)
        for partition, lane in self.lanes.items():
            lane.lag = self._source.lag(partition)
            if partition in full or lane.drained:
                lane.heard = now

    def lag(self) -> int:
        return sum(max(lane.lag or 0, 0) + len(lane.pace) for lane in self.lanes.values())

    def backlog(self) -> int:
        """Transactions not yet taken."""
        return sum(max(lane.lag or 0, 0) + len(lane.pace) for lane in self._transactions.values())

    def frontier(self) -> float:
        """The time of the next transaction, as far as is known; infinite if there is none."""
        lanes = self._transactions.values()
        nexts = (lane.pace[0] if len(lane.pace) else lane.horizon() for lane in lanes)
        return float(max(self._reached, min(nexts, default=np.inf)))

    def take(self, room: Callable[[np.ndarray], int]) -> Intake | None:
        """As many of the next transactions as `room(times)` allows, and the labels up to the last of them."""
        horizon = min((lane.horizon() for lane in self.lanes.values()), default=np.inf)
        ready = [
            lane.pace[: np.searchsorted(lane.pace, horizon, "right")] for lane in self._transactions.values()
        ]
        times = np.concatenate([[], *ready])
        order = np.argsort(times, kind="stable")
        order = order[: room(times[order]) if len(times) else 0]
        if len(order):
            self._reached = times[order[-1]]
        if len(order) < len(times):
            horizon = self._reached

        lane_of = (
            np.repeat(np.arange(len(ready)), list(map(len, ready)))[order] if ready else np.empty(0, int)
        )
        counts = np.bincount(lane_of, minlength=len(ready))
        taken = {
            p: lane.take(n) for (p, lane), n in zip(self._transactions.items(), counts, strict=True) if n
        }
        transactions = _joined(taken.values())[np.argsort(np.argsort(order))]
        due = {p: int(np.searchsorted(lane.pace, horizon, "right")) for p, lane in self._labels.items()}
        labels = {p: self._labels[p].take(count) for p, count in due.items() if count}
        offsets = {partition: int(part.offset[-1]) + 1 for partition, part in (taken | labels).items()}
        return Intake(transactions, _joined(labels.values()), offsets) if offsets else None


def _joined(parts: Iterable[Messages]) -> Messages:
    return Messages.concat([*parts] or [Messages.empty()])

"""Many partitions of two topics, read in step by event time."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from stream_icll.io.kafka import Partition, Record, Source
from stream_icll.io.messages import Decoder, Parsed
from stream_icll.service.lanes import Lane, Messages

READ_AHEAD = 40_000  # records, over all partitions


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
        self._source, self._decoder = source, decoder
        self.lanes = {partition: Lane(offset) for partition, offset in starts.items()}
        self._transactions = {p: lane for p, lane in self.lanes.items() if p[0] == transactions_topic}
        self._labels = {p: lane for p, lane in self.lanes.items() if p[0] != transactions_topic}
        self._reached = -np.inf
        for partition, offset in starts.items():
            source.seek(partition, offset)
        source.pause(set())

    def fill(self, polled: Mapping[Partition, list[Record]]) -> None:
        now = time.monotonic()
        self._add(
            {p: polled[p] for p in self._transactions if p in polled}, self._decoder.parse_transactions, now
        )
        self._add({p: polled[p] for p in self._labels if p in polled}, self._decoder.parse_labels, now)
        room = max(1_000, READ_AHEAD // max(1, len(self.lanes)))
        full = {partition for partition, lane in self.lanes.items() if len(lane.pace) >= room}
        self._source.pause(full)
        for partition, lane in self.lanes.items():
            lane.lag = self._source.lag(partition)
            if partition in full or lane.drained:
                lane.heard = now

    def _add(
        self, parts: Mapping[Partition, list[Record]], parse: Callable[[list], Parsed], now: float
    ) -> None:
        """A topic is parsed at once, since a call costs more than a live partition's few records."""
        if records := list(chain.from_iterable(parts.values())):
            messages = Messages.parsed(records, parse([value for _, _, value in records]), now)
            for partition, part in parts.items():
                new, messages = messages[: len(part)], messages[len(part) :]
                new.partition[:] = partition[1]
                self.lanes[partition].add(new)

    def lag(self) -> int:
        return sum(lane.backlog for lane in self.lanes.values())

    def backlog(self) -> int:
        """Transactions not yet taken."""
        return sum(lane.backlog for lane in self._transactions.values())

    def frontier(self) -> float:
        """The time of the next transaction, as far as is known; infinite if there is none."""
        lanes = self._transactions.values()
        nexts = (lane.pace[0] if len(lane.pace) else lane.horizon() for lane in lanes)
        return float(max(self._reached, min(nexts, default=np.inf)))

    def take(self, room: Callable[[np.ndarray], int]) -> Intake | None:
        """As many of the next transactions as `room(times)` allows, and the labels up to the last of them."""
        horizon = min((lane.horizon() for lane in self.lanes.values()), default=np.inf)
        ready = [lane.pace[: lane.count_until(horizon)] for lane in self._transactions.values()]
        times = np.concatenate([[], *ready])
        order = np.argsort(times, kind="stable")
        order = order[: room(times[order]) if len(times) else 0]
        if len(order):
            self._reached = times[order[-1]]
        if len(order) < len(times):
            horizon = self._reached

        lane_of = np.searchsorted(np.cumsum([len(each) for each in ready]), order, "right")
        counts = np.bincount(lane_of, minlength=len(ready)).tolist()
        transactions, offsets = _take(self._transactions, counts)
        due = [lane.count_until(horizon) for lane in self._labels.values()]
        labels, label_offsets = _take(self._labels, due)
        if (np.diff(order) < 0).any():
            transactions = transactions[np.argsort(np.argsort(order))]
        return Intake(transactions, labels, offsets | label_offsets) if offsets or label_offsets else None


def _take(lanes: Mapping[Partition, Lane], counts: Iterable[int]) -> tuple[Messages, dict[Partition, int]]:
    """So many of each lane's records, lane after lane, and the offsets that follow them."""
    taken = {p: lane.take(count) for (p, lane), count in zip(lanes.items(), counts, strict=True) if count}
    offsets = {partition: int(parts[-1].offset[-1]) + 1 for partition, parts in taken.items()}
    return Messages.concat([*chain.from_iterable(taken.values())] or [Messages.empty()]), offsets

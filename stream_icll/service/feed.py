"""Many partitions of two topics, merged by event time."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from stream_icll.engine.detector import LARGEST_BATCH
from stream_icll.kafka import Partition, Record, Source
from stream_icll.schema.messages import SCHEMA_HEADER, Decoder, Parsed
from stream_icll.service.buffers import Messages, PartitionBuffer

READ_AHEAD = 40_000  # records, over all partitions

# Transactions waiting. The feed is catching up from when there are more than the first until there are fewer
# than the second.
BEHIND = 2 * LARGEST_BATCH
CAUGHT_UP = 256

Buffers = dict[Partition, PartitionBuffer]


@dataclass
class Intake:
    """The messages of one step."""

    transactions: Messages
    labels: Messages

    @classmethod
    def empty(cls) -> "Intake":
        return cls(Messages.empty(), Messages.empty())

    def __len__(self) -> int:
        return len(self.transactions) + len(self.labels)


class Feed:
    """Releases the records of a worker's partitions.

    While it is catching up, no transaction is released before every earlier record is, so that a backlog scores as
    it would have live. Once it is live, a transaction waits for nothing: labels least of all.
    """

    def __init__(
        self, source: Source, decoder: Decoder, transactions_topic: str, starts: Mapping[Partition, int]
    ) -> None:
        self._source = source
        self._decoder = decoder
        self._buffers = {partition: PartitionBuffer() for partition in starts}
        self._transactions = {p: each for p, each in self._buffers.items() if p[0] == transactions_topic}
        self._labels = {p: each for p, each in self._buffers.items() if p[0] != transactions_topic}
        self._reached = -np.inf  # the release time of the last transaction taken
        self._catching_up = True
        source.start(starts)

    def fill(self, polled: Mapping[Partition, list[Record]]) -> None:
        """Take in what the source has just polled."""
        self._add(self._transactions, polled, self._decoder.parse_transactions)
        self._add(self._labels, polled, self._decoder.parse_labels)
        capacity = max(1_000, READ_AHEAD // max(1, len(self._buffers)))
        self._source.pause({partition for partition, each in self._buffers.items() if len(each) >= capacity})
        for partition, buffer in self._buffers.items():
            buffer.position = self._source.position(partition)
        self._catching_up |= self.is_behind()

    def _add(
        self, buffers: Buffers, polled: Mapping[Partition, list[Record]], parse: Callable[..., Parsed]
    ) -> None:
        """A topic is parsed at once, since a call costs more than a live partition's few records."""
        parts = {partition: polled[partition] for partition in buffers if partition in polled}
        if not parts:
            return
        messages = _parsed(list(chain.from_iterable(parts.values())), parse)
        for partition, records in parts.items():
            own = messages[: len(records)]
            own.partition[:] = partition[1]
            buffers[partition].add(own)
            messages = messages[len(records) :]

    def lag(self) -> int:
        """Records not yet taken."""
        return sum(each.backlog for each in self._buffers.values())

    def backlog(self) -> int:
        """Transactions not yet taken."""
        return sum(each.backlog for each in self._transactions.values())

    def is_behind(self) -> bool:
        return self.backlog() > BEHIND

    def offsets(self) -> dict[Partition, int]:
        """From where to read, once all that was taken is dealt with."""
        return {p: offset for p, each in self._buffers.items() if (offset := each.next_offset) is not None}

    def out_of_range(self) -> list[Partition]:
        """The partitions whose next record the broker does not hold."""
        return [p for p, each in self._buffers.items() if each.position.out_of_range and not len(each)]

    def watermark(self) -> float:
        """The time of the next transaction, as far as is known; infinite if there is none."""
        next_time = self._next_time()
        return float(max(self._reached, min(next_time, _watermark(self._transactions, next_time))))

    def take(self, batch_size: Callable[[np.ndarray], int]) -> Intake:
        """As many of the next transactions as `batch_size(times)` allows, and the labels up to the last of them."""
        transactions = self._take_transactions(batch_size)
        more_to_come = len(transactions) and self._next_time() < np.inf
        labels = self._take_labels(self._reached if more_to_come else self.watermark())
        lags_are_known = all(each.position.lag is not None for each in self._transactions.values())
        if lags_are_known and self.backlog() < CAUGHT_UP and (len(transactions) or not self.backlog()):
            self._catching_up = False
        return Intake(transactions, labels)

    def _next_time(self) -> float:
        return min((each.next_time for each in self._transactions.values()), default=np.inf)

    def _take_transactions(self, batch_size: Callable[[np.ndarray], int]) -> Messages:
        limit = _watermark(self._buffers, self._next_time())
        if not self._catching_up:
            limit = np.inf
        ready = [each.release_times[: each.count_until(limit)] for each in self._transactions.values()]
        times = np.concatenate([[], *ready])
        if not len(times):
            return Messages.empty()
        order = np.argsort(times, kind="stable")
        order = order[: batch_size(times[order])]
        self._reached = times[order[-1]]
        buffer_of = np.searchsorted(np.cumsum(list(map(len, ready))), order, "right")
        messages = _take(self._transactions, np.bincount(buffer_of, minlength=len(ready)).tolist())
        return messages[np.argsort(np.argsort(order))] if (np.diff(order) < 0).any() else messages

    def _take_labels(self, until: float) -> Messages:
        """A flood of them is spread over steps, so that live transactions get in between."""
        most = READ_AHEAD if self._catching_up else 1 + LARGEST_BATCH // max(1, len(self._labels))
        return _take(self._labels, [min(most, each.count_until(until)) for each in self._labels.values()])


def _watermark(buffers: Buffers, wanted: float) -> float:
    return min((each.watermark(wanted) for each in buffers.values()), default=np.inf)


def _take(buffers: Buffers, counts: Iterable[int]) -> Messages:
    """So many of each buffer's records, one buffer after another."""
    taken = [each.take(count) for each, count in zip(buffers.values(), counts, strict=True) if count]
    return Messages.concat([*chain.from_iterable(taken)] or [Messages.empty()])


def _parsed(records: Sequence[Record], parse: Callable[..., Parsed]) -> Messages:
    count = len(records)
    offsets, keys, values, headers = zip(*records, strict=True)
    schemas = [dict(each or ()).get(SCHEMA_HEADER) for each in headers] if any(headers) else [None] * count
    parsed = parse(values, schemas)
    return Messages(
        partition=np.zeros(count, int),
        offset=np.array(offsets),
        key=np.fromiter(keys, object, count),
        value=np.fromiter(values, object, count),
        schema_header=np.fromiter(schemas, object, count),
        content=np.fromiter(parsed.content, object, count),
        id=np.fromiter(parsed.ids, object, count),
        time=parsed.time,
        received=np.full(count, time.monotonic()),
    )

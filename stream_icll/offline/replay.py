"""A history sent as the messages that a live system would have sent."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import repeat
from threading import Event
from typing import Any

import numpy as np

from stream_icll.durations import UNITS
from stream_icll.kafka import Client, Sender
from stream_icll.kafka.topics import ensure_topics
from stream_icll.offline.sending import (
    SLICE,
    Message,
    send_keyed,
    wait_for_broker,
    written_labels,
    written_times,
)
from stream_icll.offline.timeline import Timeline
from stream_icll.schema.cells import to_column
from stream_icll.schema.history import Chunk, History
from stream_icll.schema.times import parse_times
from stream_icll.settings import KafkaSettings, Roles

TICK = 0.02  # seconds between sends, when paced: smooth to the eye, yet still in batches


@dataclass
class Replay:
    """Sends a history's transactions, and its labels when they fall due.

    `roles` are those that `serve` will be given, which may be fewer than were inferred for the history. What only
    the files could settle, a decimal mark or a day order, is settled in what is sent.
    """

    history: History
    timeline: Timeline
    roles: Roles
    kafka: KafkaSettings
    id_prefix: str = ""
    speed: float | None = None  # times real time; flat out if None
    stop: Event = field(default_factory=Event)
    labels_sent: int = 0

    def run(self, client: Client) -> Iterator[int]:
        """Yields the number of transactions that the broker has acknowledged, slice by slice."""
        names = [self.kafka.transactions_topic, self.kafka.labels_topic]
        with closing(client.admin()) as admin:
            self._topics = ensure_topics(admin, names, self.kafka.partitions)
        self._origin: tuple[float, float] | None = None
        sender = client.sender()
        try:
            for chunk in self.history.chunks():
                yield from self._send_chunk(sender, chunk)
                if self.stop.is_set():
                    return
            while self.timeline.next_known() < np.inf and not self.stop.is_set():
                self._send_labels(sender, self._wait_until(self.timeline.next_known()))
        finally:
            sender.close()

    def _send_chunk(self, sender: Sender, chunk: Chunk) -> Iterator[int]:
        ids = [self.id_prefix + each for each in chunk.ids.to_pylist()]
        self.timeline.schedule(chunk, np.array(ids, object))
        names = [*chunk.table.column_names, self.roles.id_field, self.roles.time_fields[0]]
        key_column = next((name for name in self.history.roles.entity if name in names), None)
        end = 0
        while end < len(ids) and not self.stop.is_set():
            now = self._wait_until(min(chunk.time[end], self.timeline.next_known()))
            start = end
            end = min(start + SLICE, int(np.searchsorted(chunk.time, now, "right")))
            columns = chunk.table[start:end].to_pydict()
            rows = zip(
                *columns.values(), ids[start:end], self._exact_times(chunk.time[start:end]), strict=True
            )
            messages = list(map(dict, map(zip, repeat(names), rows)))
            self._send(
                sender,
                self.kafka.transactions_topic,
                columns[key_column] if key_column else ids[start:end],
                messages,
            )
            self._send_labels(sender, min(now, chunk.time[min(end, len(ids) - 1)]))
            yield end - start

    def _send_labels(self, sender: Sender, until: float) -> None:
        due = self.timeline.due(np.nextafter(until, np.inf))
        for start in range(0, max(1, len(due)), SLICE):
            part = due[start : start + SLICE]
            # With a --fraud-value, the service would take a 1 for just another value.
            labels = written_labels(
                part.fraud, bool if self.roles.fraud_value or self.roles.unknown_value else int
            )
            rows = zip(part.subject.tolist(), labels, self._times(part.known), strict=True)
            messages = [{"id": subject, "label": label, "time": known} for subject, label, known in rows]
            self._send(sender, self.kafka.labels_topic, part.subject.tolist(), messages)
            wait_for_broker(sender)
        self.labels_sent += len(due)

    def _send(self, sender: Sender, topic: str, keys: Sequence[str | None], messages: list[Message]) -> None:
        send_keyed(sender, topic, self._topics[topic].partitions, keys, messages)

    def _exact_times(self, seconds: np.ndarray) -> list[Any]:
        """Times that the service reads back to the last bit, since a transaction's digest includes its time."""
        times = self._times(seconds)
        if self.history.dated and not self.roles.time_unit and not (seconds % 1).any():
            return times
        wrong = np.flatnonzero(parse_times([to_column(times)], self.roles) != seconds)
        if not len(wrong):
            return times
        # A date stops at microseconds, and a change of unit can round to a neighbouring float.
        nearest = seconds[wrong] / UNITS[self.roles.time_unit or "s"]
        for numbers in (np.nextafter(nearest, -np.inf), np.nextafter(nearest, np.inf), nearest):
            exact = parse_times([to_column(numbers.tolist())], self.roles) == seconds[wrong]
            for row, number in zip(wrong[exact].tolist(), numbers[exact].tolist(), strict=True):
                times[row] = number
        return times

    def _times(self, seconds: np.ndarray) -> list[Any]:
        return written_times(seconds, self.roles, dated=self.history.dated)

    def _wait_until(self, moment: float) -> float:
        """Wait until the stream has reached this time. Returns how far it has got."""
        if self.speed is None:
            return np.inf
        if self._origin is None:
            self._origin = (time.monotonic(), moment)
        began, first = self._origin
        self.stop.wait(max(TICK, began + (moment - first) / self.speed - time.monotonic()))
        return max(moment, first + (time.monotonic() - began) * self.speed)

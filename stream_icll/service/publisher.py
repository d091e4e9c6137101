"""What the service publishes: scores, dead letters and incidents."""

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from threading import Event

import numpy as np

from stream_icll.errors import BrokerError
from stream_icll.kafka import Sender
from stream_icll.kafka.seam import TIMEOUT
from stream_icll.kafka.topics import partition_of
from stream_icll.schema.messages import SCHEMA_HEADER, Deletion, Unreadable
from stream_icll.service.buffers import Messages
from stream_icll.service.reporting import Reporter
from stream_icll.settings import KafkaSettings
from stream_icll.state.outbox import Parcel

log = logging.getLogger(__name__)

# In bytes. A message over a broker's default limit would be refused at every attempt, and stop the service.
LARGEST_LETTER = 900_000
LARGEST_KEY = 65_536
LARGEST_HEADER = 1_024

MOST_KINDS = 1_000  # of dead letters, of which the first is always logged
_NUMBERS = re.compile(r"\d+")  # such as schema ids, which make no other kind


def _cut(key: bytes | None) -> bytes | None:
    return key and key[:LARGEST_KEY]


class Publisher:
    """Writes each kind of message to its topic, whose number of partitions is in `partitions`."""

    def __init__(
        self,
        sender: Sender,
        settings: KafkaSettings,
        partitions: Mapping[str, int],
        reporter: Reporter,
        stop: Event,
    ) -> None:
        self._sender = sender
        self._settings = settings
        self._partitions = partitions
        self._reporter = reporter
        self._stop = stop
        self._quiet_until = 0.0
        self._logged_kinds: set[tuple[str, str]] = set()

    def scores(self, messages: Messages, scores: Sequence[bytes]) -> None:
        """A score goes to the same partition number as its transaction, so that a key's scores stay in order."""
        topic = self._settings.scores_topic
        partitions = (messages.partition % self._partitions[topic]).tolist()
        keys = map(_cut, messages.key.tolist())
        self._sender.send(topic, zip(partitions, keys, scores, strict=True))
        self._reporter.sent(len(scores), messages.received.min())

    def parcels(self, parcels: Sequence[Parcel]) -> None:
        """Scores that were answered over HTTP are keyed by their ids. Incidents stay in order, in one partition."""
        scores = [message for each in parcels if each.kind == "scores" for message in each.messages]
        incidents = [message for each in parcels if each.kind == "drift" for message in each.messages]
        topic = self._settings.scores_topic
        count = self._partitions[topic]
        if scores:
            self._sender.send(topic, [(partition_of(key, count), key, value) for key, value in scores])
        if incidents:
            self._sender.send(self._settings.drift_topic, [(0, key, value) for key, value in incidents])

    def dead_letters(self, origin: str, messages: Messages) -> Messages:
        """Pass the unreadable messages on as they came, and return those that are neither that nor deletions."""
        unusable = [row for row, each in enumerate(messages.content.tolist()) if isinstance(each, Unreadable)]
        if not unusable:
            return messages
        dead = [row for row in unusable if not isinstance(messages.content[row], Deletion)]
        for row in dead:
            self._dead_letter(origin, messages, row)
        if dead:
            self._reporter.refused(len(dead), str(messages.content[dead[-1]]))
            self.wait_until_delivered()
        self._reporter.count(Counter(dead_letters=len(dead), deletes=len(unusable) - len(dead)))
        return messages[np.delete(np.arange(len(messages)), unusable)]

    def _dead_letter(self, origin: str, messages: Messages, row: int) -> None:
        value = messages.value[row] or b""
        about = {
            "topic": origin,
            "partition": messages.partition[row],
            "offset": messages.offset[row],
            "reason": messages.content[row],
            "size": len(value),
        }
        headers = [(name, str(fact).encode()) for name, fact in about.items()]
        if schema := messages.schema_header[row]:  # without it the value could not be read again
            headers.append((SCHEMA_HEADER, schema[:LARGEST_HEADER]))
        topic = self._settings.dead_letters_topic
        partition = int(messages.partition[row]) % self._partitions[topic]
        self._sender.send(topic, [(partition, _cut(messages.key[row]), value[:LARGEST_LETTER])], headers)
        # The counter and the topic have the rest.
        kind = (origin, _NUMBERS.sub("", str(messages.content[row])))
        is_new = kind not in self._logged_kinds and len(self._logged_kinds) < MOST_KINDS
        if is_new or time.monotonic() > self._quiet_until:
            if is_new:
                self._logged_kinds.add(kind)
            log.warning(
                "Dead letter from %(topic)s partition %(partition)d offset %(offset)d: %(reason)s", about
            )
            self._quiet_until = time.monotonic() + 1

    def wait_until_delivered(self) -> None:
        """All that was sent; or raise."""
        began = time.monotonic()
        warned = False
        while not self._sender.flush(1.0):
            if time.monotonic() - began < TIMEOUT:
                continue
            if self._stop.is_set():
                raise BrokerError("Kafka has not acknowledged the last scores, so they will be sent again")
            if not warned:
                log.warning("Kafka is not acknowledging scores; waiting for it")
                warned = True
            self._reporter.waiting_for_broker()

"""What the service publishes: scores, dead letters and incidents."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from stream_icll.decisions.reasons import Reason
from stream_icll.engine.records import Entries
from stream_icll.kafka import Sender
from stream_icll.monitor.incidents import Incident
from stream_icll.schema.messages import SCHEMA_HEADER, Unreadable
from stream_icll.service.buffers import Messages
from stream_icll.settings import KafkaSettings, Roles

log = logging.getLogger(__name__)

# In bytes. A message over a broker's default limit would be refused at every attempt, and stop the service.
LARGEST_LETTER = 900_000
LARGEST_KEY = 65_536
LARGEST_HEADER = 1_024


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    id: Any
    time: Any
    score: float
    alert: bool
    model_version: int
    warming_up: bool
    layer1: float | None = None
    layer2: float | None = None
    reasons: list[Reason] | None = None


def _cut(key: bytes | None) -> bytes | None:
    return key and key[:LARGEST_KEY]


class Outbox:
    def __init__(
        self, sender: Sender, settings: KafkaSettings, roles: Roles, partitions: Mapping[str, int]
    ) -> None:
        self.sender, self._settings, self._roles, self._partitions = sender, settings, roles, partitions
        self._encode, self._quiet_until = msgspec.json.Encoder().encode, 0.0

    def scores(self, messages: Messages, answers: Entries, reasons: Mapping[int, list[Reason]]) -> None:
        """A score goes to the same partition number as its transaction, so that a key's scores stay in order."""
        rows = messages.content.tolist()
        id_name, (time_name, *more) = self._roles.id_field, self._roles.time_fields
        ids, times = [row[id_name] for row in rows], [row.get(time_name) for row in rows]
        if more:
            times = [
                [first, *rest] if any(rest := list(map(row.get, more))) else first
                for first, row in zip(times, rows, strict=True)
            ]
        columns = answers.score, answers.alert, answers.version, answers.warming_up
        scores = list(map(Score, ids, times, *(column.tolist() for column in columns)))
        for row, why in reasons.items():
            score = scores[row]
            score.layer1 = answers.layer1[row].item()
            score.layer2 = answers.layer2[row].item()
            score.reasons = why
        topic = self._settings.scores_topic
        partitions = (messages.partition % self._partitions[topic]).tolist()
        self.sender.send(
            topic, zip(partitions, map(_cut, messages.key.tolist()), map(self._encode, scores), strict=True)
        )

    def dead_letters(self, origin: str, messages: Messages) -> Messages:
        """Pass the unreadable messages on as they came, and return the others."""
        dead = [row for row, each in enumerate(messages.content.tolist()) if type(each) is Unreadable]
        topic = self._settings.dead_letters_topic
        for row in dead:
            partition, offset, reason = messages.partition[row], messages.offset[row], messages.content[row]
            value = messages.value[row] or b""
            facts = {
                "topic": origin,
                "partition": partition,
                "offset": offset,
                "reason": reason,
                "size": len(value),
            }
            letter = (
                int(partition) % self._partitions[topic],
                _cut(messages.key[row]),
                value[:LARGEST_LETTER],
            )
            headers = [(name, str(fact).encode()) for name, fact in facts.items()]
            if schema := messages.schema_header[row]:  # without it the value could not be read again
                headers.append((SCHEMA_HEADER, schema[:LARGEST_HEADER]))
            self.sender.send(topic, [letter], headers)
            if time.monotonic() > self._quiet_until:  # the counter and the topic have the rest
                log.warning(
                    "Dead letter from %s partition %d offset %d: %s", origin, partition, offset, reason
                )
                self._quiet_until = time.monotonic() + 1
        return messages[np.delete(np.arange(len(messages)), dead)] if dead else messages

    def incidents(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            log.warning("%s", incident.summary, extra={"incident": incident.id})
            self.sender.send(self._settings.drift_topic, [(0, incident.id.encode(), self._encode(incident))])

"""What the service publishes: scores, dead letters and incidents."""

import logging
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from stream_icll.decisions.reasons import Reason
from stream_icll.engine.explaining import Notes
from stream_icll.engine.records import ScoredTransactions
from stream_icll.kafka import Sender
from stream_icll.monitor.incidents import Incident
from stream_icll.schema.actions import DECISIONS, Action
from stream_icll.schema.messages import SCHEMA_HEADER, Unreadable
from stream_icll.service.buffers import Messages
from stream_icll.settings import KafkaSettings, Roles

log = logging.getLogger(__name__)

# In bytes. A message over a broker's default limit would be refused at every attempt, and stop the service.
LARGEST_LETTER = 900_000
LARGEST_KEY = 65_536
LARGEST_HEADER = 1_024

MOST_KINDS = 1_000  # of dead letters, of which the first is always logged
_NUMBERS = re.compile(r"\d+")  # such as schema ids, which make no other kind

_encode = msgspec.json.Encoder().encode


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    """A message on the scores topic. The fields with defaults are left out where they do not apply."""

    id: Any
    time: Any
    score: float
    alert: bool
    model_version: int
    warming_up: bool
    decision: str
    holdout: bool = False
    rule: str | None = None
    layer1: float | None = None
    layer2: float | None = None
    reasons: list[Reason] | None = None


def _cut(key: bytes | None) -> bytes | None:
    return key and key[:LARGEST_KEY]


class Outbox:
    """Writes each kind of message to its topic, whose number of partitions is in `partitions`."""

    def __init__(
        self, sender: Sender, settings: KafkaSettings, roles: Roles, partitions: Mapping[str, int]
    ) -> None:
        self.sender = sender
        self._settings = settings
        self._roles = roles
        self._partitions = partitions
        self._quiet_until = 0.0
        self._logged_kinds: set[tuple[str, str]] = set()

    def scores(self, messages: Messages, answers: ScoredTransactions, notes: Notes) -> None:
        """A score goes to the same partition number as its transaction, so that a key's scores stay in order."""
        rows = messages.content.tolist()
        id_field = self._roles.id_field
        scores = answers.scores
        action = answers.decisions.published_action
        published = list(
            map(
                Score,
                [row[id_field] for row in rows],
                self._times_as_sent(rows),
                scores.score.tolist(),
                (action != Action.ALLOW).tolist(),
                scores.version.tolist(),
                scores.warming_up.tolist(),
                map(DECISIONS.__getitem__, action.tolist()),
                (action == Action.HOLD_OUT).tolist(),
            )
        )
        for row, rule in notes.rules.items():
            published[row].rule = rule
        for row, why in notes.reasons.items():
            published[row].layer1 = scores.layer1[row].item()
            published[row].layer2 = scores.layer2[row].item()
            published[row].reasons = why
        topic = self._settings.scores_topic
        partitions = (messages.partition % self._partitions[topic]).tolist()
        keys = map(_cut, messages.key.tolist())
        self.sender.send(topic, zip(partitions, keys, map(_encode, published), strict=True))

    def _times_as_sent(self, rows: list[dict[str, Any]]) -> list[Any]:
        """A time that came in several fields is a list of them."""
        first_field, *other_fields = self._roles.time_fields
        times = [row.get(first_field) for row in rows]
        if other_fields:
            for at, row in enumerate(rows):
                others = list(map(row.get, other_fields))
                if any(others):
                    times[at] = [times[at], *others]
        return times

    def dead_letters(self, origin: str, messages: Messages) -> Messages:
        """Pass the unreadable messages on as they came, and return the others."""
        dead = [row for row, content in enumerate(messages.content.tolist()) if type(content) is Unreadable]
        for row in dead:
            self._dead_letter(origin, messages, row)
        return messages[np.delete(np.arange(len(messages)), dead)] if dead else messages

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
        self.sender.send(topic, [(partition, _cut(messages.key[row]), value[:LARGEST_LETTER])], headers)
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

    def incidents(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            log.warning("%s", incident.summary, extra={"incident": incident.id})
            self.sender.send(self._settings.drift_topic, [(0, incident.id.encode(), _encode(incident))])

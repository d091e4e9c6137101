"""A transaction's score as users get it, from the scores topic and over HTTP alike."""

from collections.abc import Sequence
from typing import Any

import msgspec

from stream_icll.decisions.reasons import Reason
from stream_icll.engine.explaining import Notes
from stream_icll.engine.records import ScoredTransactions
from stream_icll.schema.actions import DECISIONS, Action
from stream_icll.schema.payloads import Fields
from stream_icll.settings import Roles

_encode = msgspec.json.Encoder().encode


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    """What was made of a transaction. The fields with defaults are left out where they do not apply."""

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


def encode_scores(
    roles: Roles, rows: Sequence[Fields], answers: ScoredTransactions, notes: Notes
) -> list[bytes]:
    """As JSON, each with the id and time that its row was sent with."""
    scores = answers.scores
    action = answers.decisions.published_action
    messages = list(
        map(
            Score,
            [row[roles.id_field] for row in rows],
            _times_as_sent(roles, rows),
            scores.score.tolist(),
            (action != Action.ALLOW.value).tolist(),
            scores.version.tolist(),
            scores.warming_up.tolist(),
            map(DECISIONS.__getitem__, action.tolist()),
            (action == Action.HOLD_OUT.value).tolist(),
        )
    )
    for row, rule in notes.rules.items():
        messages[row].rule = rule
    for row, why in notes.reasons.items():
        messages[row].layer1 = scores.layer1[row].item()
        messages[row].layer2 = scores.layer2[row].item()
        messages[row].reasons = why
    return list(map(_encode, messages))


def _times_as_sent(roles: Roles, rows: Sequence[Fields]) -> list[Any]:
    """A time that came in several fields is a list of them."""
    first_field, *other_fields = roles.time_fields
    times = [row.get(first_field) for row in rows]
    if other_fields:
        for at, row in enumerate(rows):
            others = list(map(row.get, other_fields))
            if any(others):
                times[at] = [times[at], *others]
    return times

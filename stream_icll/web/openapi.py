"""The API's description, in OpenAPI 3.1. The schemas of its answers follow from their classes."""

from importlib.metadata import version
from typing import Any

import msgspec

from stream_icll.engine.answers import Score
from stream_icll.monitor.usual_day import UsualDay
from stream_icll.state.lookup import NOT_STORED, Explanation
from stream_icll.web.api import DEADLINE, LARGEST_BODY, MOST_MESSAGES

Schema = dict[str, Any]

_ID = {"type": ["string", "number"]}
_TIME = {"type": ["string", "number"], "description": "An ISO 8601 date, or a number in the stream's unit."}
_REQUESTS = {
    "Transaction": {
        "type": "object",
        "description": "Any fields. The id and the time are required, under the names that --id and --time give.",
        "properties": {"id": _ID, "time": _TIME},
        "additionalProperties": True,
        "examples": [{"id": "t1", "time": "2026-01-05T09:30:00Z", "amount": 25.9, "card": "c17"}],
    },
    "Label": {
        "type": "object",
        "description": "It needs a label, an outcome or an undo. Its time is when it became known.",
        "required": ["id"],
        "properties": {
            "id": _ID,
            "time": _TIME,
            "label": {
                "type": ["boolean", "number", "string", "null"],
                "description": "Whether it was fraud.",
            },
            "outcome": {"enum": ["declined", "approved"]},
            "source": {"enum": ["chargeback", "review"]},
            "file_id": {"type": "string", "description": "Names the file that the label is from."},
            "undo": {"type": "string", "description": "Takes back what the file with this file_id has said."},
        },
        "examples": [{"id": "t1", "label": True}],
    },
}
_PROBLEMS = {
    400: "A message cannot be used, and nothing was taken.",
    401: "The token is missing or wrong.",
    404: f"{NOT_STORED}.",
    413: f"More than {LARGEST_BODY:,} bytes, or {MOST_MESSAGES:,} messages.",
    415: "The body is compressed.",
    503: f"Overloaded, recovering, or without an answer after {DEADLINE:g} s. It is safe to try again.",
}


class Accepted(msgspec.Struct):
    """How many labels are now stored."""

    accepted: int


class Problem(msgspec.Struct):
    """Why a request failed."""

    error: str


def describe_api() -> Schema:
    answers = [Score, Accepted, Explanation, UsualDay, Problem]
    _, schemas = msgspec.json.schema_components(answers, ref_template=_named("{name}")["$ref"])
    id_in_path = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
    score = _operation("score", "Score transactions, and store them.", _one_or_many("Score"), 400, 413, 415)
    learn = _operation("label", "Store labels and outcomes.", _named("Accepted"), 400, 413, 415)
    explain = _operation(
        "explain", "Why it got its decision, and what became of it.", _named("Explanation"), 404
    )
    usual = _operation(
        "usualDay", "The labels of a usual day.", {"oneOf": [_named("UsualDay"), {"type": "null"}]}
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-icll", "version": version("stream-icll")},
        "security": [{"token": []}],
        "paths": {
            "/v1/transactions": {"post": score | _taking("Transaction")},
            "/v1/transactions/{id}": {"get": explain | {"parameters": [id_in_path]}},
            "/v1/labels": {"post": learn | _taking("Label")},
            "/v1/labels/usual-day": {"get": usual},
        },
        "components": {
            "schemas": _REQUESTS | schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(name: str, summary: str, answer: Schema, *problems: int) -> Schema:
    responses = {"200": {"description": "Done."} | _json(answer)}
    for status in sorted([*problems, 401, 503]):
        responses[str(status)] = {"description": _PROBLEMS[status]} | _json(_named("Problem"))
    return {"operationId": name, "summary": summary, "responses": responses}


def _taking(name: str) -> Schema:
    return {"requestBody": {"required": True} | _json(_one_or_many(name))}


def _one_or_many(name: str) -> Schema:
    return {"oneOf": [_named(name), {"type": "array", "items": _named(name), "maxItems": MOST_MESSAGES}]}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}

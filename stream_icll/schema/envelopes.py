"""A row out of what Kafka Connect and Debezium wrap it in."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

import msgspec

Fields = dict[str, Any]

LONGEST_DECIMAL = 64  # characters of base64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CONNECT = "org.apache.kafka.connect.data"


class Change(Enum):
    """What happened to the row."""

    NEW = "new"
    UPDATE = "update"  # or a snapshot, which may be of a row that was seen before
    DELETE = "delete"  # or anything else that brings no row


_OPERATIONS = {
    "c": Change.NEW,
    "r": Change.UPDATE,
    "u": Change.UPDATE,
    "d": Change.DELETE,
    "t": Change.DELETE,
    "m": Change.DELETE,
}


class Row(NamedTuple):
    """A message's own fields."""

    fields: Fields
    change: Change = Change.NEW
    changed_at: Any = None  # epoch milliseconds, as the connector gives them


def may_be_wrapped(fields: Fields) -> bool:
    return "payload" in fields or "op" in fields or "__op" in fields or "__deleted" in fields


def unwrap(fields: Fields) -> Row:
    """Any other message is returned as it is.

    >>> unwrap({"before": None, "after": {"id": 7}, "op": "u", "ts_ms": 5})
    Row(fields={'id': 7}, change=<Change.UPDATE: 'update'>, changed_at=5)
    """
    if fields.keys() == {"schema", "payload"} and isinstance(fields["payload"], dict | None):
        if fields["payload"] is None:
            return Row({}, Change.DELETE)
        fields = _decoded(fields["payload"], fields["schema"])
    if "__op" in fields or "__deleted" in fields:
        return _flattened_event(fields)
    change = _OPERATIONS.get(str(fields.get("op")))
    if change is None or not ("after" in fields or {"source", "ts_ms"} <= fields.keys()):
        return Row(fields)
    if change is Change.DELETE:
        return Row({}, change)
    row = fields.get("after")
    if isinstance(row, str):  # as from MongoDB
        with suppress(msgspec.DecodeError):
            row = msgspec.json.decode(row)
    return Row(row, change, fields.get("ts_ms")) if isinstance(row, dict) else Row(fields)


def _flattened_event(fields: Fields) -> Row:
    """As Debezium's ExtractNewRecordState leaves it."""
    change = _OPERATIONS.get(str(fields.get("__op")), Change.NEW)
    if change is Change.DELETE or fields.get("__deleted") in (True, "true"):
        return Row({}, Change.DELETE)
    own = {name: value for name, value in fields.items() if not name.startswith("__")}
    return Row(own, change, fields.get("__ts_ms") or fields.get("__source_ts_ms"))


def _decoded(value: Any, schema: Any) -> Any:
    """With decimals as numbers and times as ISO 8601. What does not fit its schema is left as it is."""
    if value is None or not isinstance(schema, dict):
        return value
    with suppress(ValueError, TypeError, KeyError, AttributeError, ArithmeticError):
        if decode := _LOGICAL_TYPES.get(schema.get("name", "")):
            return decode(value, schema)
        if schema.get("type") == "struct":
            inner = {each["field"]: each for each in schema["fields"] if "name" in each or "fields" in each}
            return value | {name: _decoded(value.get(name), each) for name, each in inner.items()}
    return value


def _decimal(unscaled: str, scale: int | str) -> int | float:
    if len(unscaled) > LONGEST_DECIMAL or abs(int(scale)) > LONGEST_DECIMAL:
        raise ValueError
    whole = int.from_bytes(b64decode(unscaled, validate=True), "big", signed=True)
    return whole if int(scale) == 0 else float(Decimal(f"{whole}e{-int(scale)}"))


def _moment(unit: str, per_unit: int = 1) -> Callable[[int, Fields], str]:
    return lambda count, _: (_EPOCH + timedelta(**{unit: count // per_unit})).isoformat()


def _day(count: int, _: Fields) -> str:
    return (_EPOCH + timedelta(days=count)).date().isoformat()


def _time_of_day(unit: str, per_unit: int = 1) -> Callable[[int, Fields], str]:
    return lambda count, _: (_EPOCH + timedelta(**{unit: count // per_unit})).time().isoformat()


_LOGICAL_TYPES: dict[str, Callable[[Any, Fields], Any]] = {
    f"{_CONNECT}.Decimal": lambda value, schema: _decimal(value, schema["parameters"]["scale"]),
    "io.debezium.data.VariableScaleDecimal": lambda value, _: _decimal(value["value"], value["scale"]),
    f"{_CONNECT}.Timestamp": _moment("milliseconds"),
    "io.debezium.time.Timestamp": _moment("milliseconds"),
    "io.debezium.time.MicroTimestamp": _moment("microseconds"),
    "io.debezium.time.NanoTimestamp": _moment("microseconds", 1_000),
    f"{_CONNECT}.Date": _day,
    "io.debezium.time.Date": _day,
    f"{_CONNECT}.Time": _time_of_day("milliseconds"),
    "io.debezium.time.Time": _time_of_day("milliseconds"),
    "io.debezium.time.MicroTime": _time_of_day("microseconds"),
    "io.debezium.time.NanoTime": _time_of_day("microseconds", 1_000),
}

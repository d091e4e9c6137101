"""Avro records, decoded to the values that JSON would have carried."""

import json
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro

from stream_icll.schema.payloads import Unreadable

MAX_DECIMAL_BYTES = 128  # about 308 digits, the range of a float; more would be slow to convert
MAX_SCALE = 300  # likewise

# fastavro's own logical types round decimals, respell UUIDs and refuse a record for one date out of range. Its
# table of readers is shared by the whole process, so ours go under other names.
_NAMESPACE = "stream_icll."
_EPOCH = datetime(1970, 1, 1)
_BIG_DECIMAL = {
    "type": "record",
    "name": "BigDecimal",
    "fields": [{"name": "unscaled", "type": "bytes"}, {"name": "scale", "type": "int"}],
}


class AvroSchema:
    """A writer's schema. `references` are the schemas it draws on, each after those that it draws on itself."""

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for reference in references:
                fastavro.parse_schema(_load(reference), named)
            # Only a record keeps the named types it was parsed with, and the schema may be a union.
            fields = [{"name": "value", "type": _load(text)}]
            self._root = fastavro.parse_schema({"type": "record", "name": "_Root_", "fields": fields}, named)
            for schema in named.values():
                for field in schema.get("fields", ()):
                    _bound_arrays(field["type"], named)
        except Exception:  # a damaged schema can fail in any way
            raise Unreadable("its schema is not valid Avro") from None

    def decode(self, payload: bytes) -> Any:
        stream = BytesIO(payload)
        try:
            root = _spell_bytes(fastavro.schemaless_reader(stream, self._root))
        except Exception:  # and so can a damaged record
            raise Unreadable("not valid under its Avro schema") from None
        if stream.tell() < len(payload):  # the only sign, often, that it was written with another schema
            raise Unreadable("longer than its Avro schema describes")
        return root["value"]


def _load(text: str) -> Any:
    def adapt(node: dict[str, Any]) -> dict[str, Any]:
        node.pop("default", None)  # never used in decoding, yet fastavro refuses one of the wrong type
        if "logicalType" in node:
            node["logicalType"] = f"{_NAMESPACE}{node['logicalType']}"
        return node

    return json.loads(text, object_hook=adapt)


def _bound_arrays(schema: Any, named: dict[str, Any]) -> None:
    """Require an array to be empty if its items take no bytes, since four bytes could declare millions of them."""
    match schema:
        case list():
            for branch in schema:
                _bound_arrays(branch, named)
        case {"type": "array", "items": items} if _takes_no_bytes(items, named):
            schema["items"] = []  # a union that no item can match
        case {"type": "array", "items": inner} | {"type": "map", "values": inner}:
            _bound_arrays(inner, named)


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    match schema:
        case "null" | {"type": "null"} | {"type": "fixed", "size": 0}:
            return True
        case {"type": "record" | "error", "fields": fields}:
            return all(_takes_no_bytes(field["type"], named) for field in fields)
        case str(name) | {"type": str(name)} if name in named:
            return _takes_no_bytes(named[name], named)
    return False


def _spell_bytes(value: Any) -> Any:
    match value:
        case dict():
            return {name: _spell_bytes(each) for name, each in value.items()}
        case list():
            return list(map(_spell_bytes, value))
        case bytes():
            return value.hex()
    return value


def _exact(unscaled: bytes, scale: int) -> int | float | str:
    """A decimal as an integer if it is whole, as a float if that has the same digits, and otherwise as text.

    >>> [_exact((10**19 + last).to_bytes(9), 18) for last in (0, 10**17, 1)]
    [10, 10.1, '10.000000000000000001']
    """
    if len(unscaled) > MAX_DECIMAL_BYTES or abs(scale) > MAX_SCALE:
        raise ValueError("too many digits")
    number = Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")  # arithmetic would round it
    if number == int(number):
        return int(number)
    if number == Decimal(repr(float(number))):
        return float(number)
    return f"{number:f}".rstrip("0")


def _decimal(unscaled: bytes, schema: dict[str, Any], _: object) -> int | float | str:
    return _exact(unscaled, int(schema.get("scale", 0)))


def _big_decimal(encoded: bytes, *_: object) -> int | float | str:
    parts: Any = fastavro.schemaless_reader(BytesIO(encoded), _BIG_DECIMAL)
    return _exact(parts["unscaled"], parts["scale"])


def _uuid(raw: bytes, *_: object) -> str | bytes:
    return str(UUID(bytes=raw)) if len(raw) == 16 else raw


def _out_of_range(count: int) -> str:
    """Producers write such values for "never". As a bare number, it could pass for a time in another unit."""
    return f"{count} (out of range)"


def _date(days: int, *_: object) -> str:
    try:
        return date.fromordinal(_EPOCH.toordinal() + days).isoformat()
    except (OverflowError, ValueError):
        return _out_of_range(days)


def _time_of_day(count: int, *_: object, unit_ns: int) -> str:
    if not 0 <= count * unit_ns < 86_400 * 10**9:
        return _out_of_range(count)
    return (_EPOCH + timedelta(microseconds=count * unit_ns // 1_000)).time().isoformat()


def _timestamp(count: int, *_: object, unit_ns: int, offset: str) -> str:
    microseconds, nanoseconds = divmod(count * unit_ns, 1_000)
    try:
        moment = _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return _out_of_range(count)
    if nanoseconds:
        return f"{moment.isoformat(timespec='microseconds')}{nanoseconds:03}{offset}"
    return moment.isoformat() + offset


_LOGICAL_TYPES: dict[tuple[str, str], Callable[..., Any]] = {
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("bytes", "big-decimal"): _big_decimal,
    ("fixed", "uuid"): _uuid,
    ("int", "date"): _date,
    ("int", "time-millis"): partial(_time_of_day, unit_ns=10**6),
    ("long", "time-micros"): partial(_time_of_day, unit_ns=10**3),
    ("long", "timestamp-millis"): partial(_timestamp, unit_ns=10**6, offset="+00:00"),
    ("long", "timestamp-micros"): partial(_timestamp, unit_ns=10**3, offset="+00:00"),
    ("long", "timestamp-nanos"): partial(_timestamp, unit_ns=1, offset="+00:00"),
    ("long", "local-timestamp-millis"): partial(_timestamp, unit_ns=10**6, offset=""),
    ("long", "local-timestamp-micros"): partial(_timestamp, unit_ns=10**3, offset=""),
    ("long", "local-timestamp-nanos"): partial(_timestamp, unit_ns=1, offset=""),
}
fastavro.read.LOGICAL_READERS.update(
    {f"{base}-{_NAMESPACE}{name}": read for (base, name), read in _LOGICAL_TYPES.items()}
)

"""Messages to columns. A message that cannot be used gets a reason, which never quotes its content."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from stream_icll.features.featurizer import MAX_COLUMNS
from stream_icll.hashing import hash_ids
from stream_icll.schema.encoder import LARGEST, Encoder, Transactions, canonical
from stream_icll.schema.labels import Labels, Status
from stream_icll.schema.values import BLANK, UNREADABLE, parse_amounts, parse_labels, parse_times

MAX_DEPTH = 8
MAX_ID_LENGTH = 256
MAX_PREFIX_LENGTH = 1_000  # a nested object's name is copied into each of its fields'
SCHEMA_HEADER = "__value_schema_id"
LATEST = 1e13  # seconds; no stream's clock gets there

Fields = dict[str, Any]
SchemaHeaders = Sequence[bytes | None] | None  # each record's `SCHEMA_HEADER`


class Unreadable(Exception):
    """Why a message is a dead letter."""


class Framed(NamedTuple):
    """A message that names its schema: in `header` or, without one, at the start of `value`."""

    value: bytes
    header: bytes | None


class FramedReader(Protocol):
    """What `Decoder` needs of a schema registry's reader."""

    def read(self, messages: Sequence[Framed], plain: int) -> list[Fields | Unreadable]: ...


def _flat(fields: Fields | Unreadable) -> Fields | Unreadable:
    if isinstance(fields, Unreadable) or not {dict, list} & set(map(type, fields.values())):
        return fields
    try:
        return _flatten(fields)
    except Unreadable as reason:
        return Unreadable(*reason.args)  # without the traceback, which holds the message


def _flatten(fields: Fields, prefix: str = "", depth: int = 1) -> Fields:
    """Nested objects become dotted names, and a list becomes one category."""
    if len(prefix) > MAX_PREFIX_LENGTH:
        raise Unreadable(f"a nested object's name is longer than {MAX_PREFIX_LENGTH} characters")
    flat: Fields = {}
    for name, value in fields.items():
        if isinstance(value, dict | list) and _depth(value, MAX_DEPTH - depth) + depth > MAX_DEPTH:
            raise Unreadable(f"nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.", depth + 1)
        else:
            flat[prefix + name] = json.dumps(value) if isinstance(value, list) else value
    return flat


def _depth(value: Any, most: int) -> int:
    if not isinstance(value, dict | list):
        return 0
    inner = value.values() if isinstance(value, dict) else value
    return 1 + (max((_depth(each, most - 1) for each in inner), default=0) if most > 0 else 0)


_decode = msgspec.json.Decoder().decode
_decode_flat = msgspec.json.Decoder(dict[str, str | int | float | bool | None]).decode


def parse_json(value: bytes) -> Any:
    try:
        try:
            return _decode(value)
        except msgspec.DecodeError:
            # Python's own producers write NaN and Infinity, which only its own parser reads.
            fields = json.loads(value.decode("utf-8-sig"))
            json.dumps(fields, ensure_ascii=False).encode()
            return fields
    except UnicodeError:
        raise Unreadable("not valid UTF-8") from None
    except RecursionError:
        raise Unreadable(f"nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        raise Unreadable("not valid JSON") from None


def _column(values: list[Any], spell: Callable[[Any], str] = str) -> pa.Array:
    """Numbers or text, whatever the mix of types."""
    try:
        column = pa.array(values)
        if column.type in (pa.float64(), pa.int64(), pa.bool_(), pa.string(), pa.null()):
            return column
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array([None if value is None else spell(value) for value in values], pa.string())


def _spell_feature(value: Any) -> str:
    """A number too large for a quantity is missing among numbers, so it must not be a category among texts."""
    return "" if type(value) is not str and abs(value) >= LARGEST else str(value)


def _cells(rows: Sequence[Fields], name: str) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))


def _lengths(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, values), np.intp, len(values))


@dataclass
class Parsed:
    """A batch of messages, with the id and time of each."""

    content: list[Any]  # a transaction's fields or a label's status; `Unreadable` if it cannot be used
    ids: list[str]
    time: np.ndarray  # NaN where there is none

    def refuse(self, rows: np.ndarray, reason: str) -> None:
        for row in np.flatnonzero(rows):
            if type(self.content[row]) is not Unreadable:
                self.content[row] = Unreadable(reason)


class Decoder:
    """Parses a topic's messages, and makes the detector's batches of the readable ones."""

    def __init__(self, cells: Encoder, max_bytes: int, registry: FramedReader | None = None) -> None:
        self._cells = cells
        self._max_bytes = max_bytes
        self._registry = registry
        self._roles = roles = cells.roles
        self._no_features = {roles.id_field, *roles.time_fields, roles.label, *roles.ignore} - {*roles.entity}

    def _object(self, value: bytes | None, header: bytes | None) -> Fields | Framed | Unreadable:
        """A JSON object needs no schema, so it is read as it is even if a header names one."""
        if not value:
            return Unreadable("empty (a tombstone)")
        if len(value) > self._max_bytes:
            return Unreadable(f"larger than {self._max_bytes} bytes")
        if value[0] == 0:
            return Framed(value, header)
        try:
            fields = parse_json(value)
            if type(fields) is not dict:
                raise Unreadable("not an object")
        except Unreadable as reason:
            return Unreadable(*reason.args) if header is None else Framed(value, header)
        return _flat(fields)

    def _read_framed(self, messages: Sequence[Framed], plain: int) -> list[Fields | Unreadable]:
        if self._registry is None:
            return [Unreadable("not valid JSON; if it has a schema, give --schema-registry")] * len(messages)
        return list(map(_flat, self._registry.read(messages, plain)))

    def _objects(self, values: Sequence[Any], headers: SchemaHeaders) -> tuple[list[Any], list[Fields]]:
        """Each message's fields or why it has none; and the same with no fields in place of a reason."""
        with suppress(TypeError, ValueError, msgspec.DecodeError):  # most batches hold only flat JSON objects
            if max(map(len, values)) <= self._max_bytes:
                objects = list(map(_decode_flat, values))
                return objects.copy(), objects
        content: list[Any] = list(map(self._object, values, repeat(None) if headers is None else headers))
        if framed := {row: each for row, each in enumerate(content) if type(each) is Framed}:
            plain = sum(type(each) is dict for each in content)
            for row, fields in zip(framed, self._read_framed(list(framed.values()), plain), strict=True):
                content[row] = fields
        return content, [each if type(each) is dict else {} for each in content]

    def _parse(
        self, values: Sequence[bytes | None], headers: SchemaHeaders, id_name: str, time_names: Sequence[str]
    ) -> tuple[Parsed, list[Fields]]:
        content, objects = self._objects(values, headers)
        first, *rest = (_column(_cells(objects, name)) for name in time_names)
        time = parse_times([first, *rest], self._roles)
        if rest:  # the first may hold the whole time, as `replay` sends it
            whole = np.all([column.is_null() for column in rest], axis=0)
            time = np.where(whole, parse_times([first], self._roles), time)
        ids = _cells(objects, id_name)
        if bool in set(map(type, ids)):
            ids = [None if type(each) is bool else each for each in ids]
        parsed = Parsed(content, canonical(ids), np.where(np.abs(time) < LATEST, time, np.nan))
        parsed.refuse(_lengths(objects) > MAX_COLUMNS, f"more than {MAX_COLUMNS} fields")
        lengths = _lengths(parsed.ids)
        parsed.refuse(lengths == 0, f"no id in {id_name!r}")
        parsed.refuse(lengths > MAX_ID_LENGTH, f"an id longer than {MAX_ID_LENGTH} characters")
        return parsed, objects

    def parse_transactions(
        self, values: Sequence[bytes | None], schema_headers: SchemaHeaders = None
    ) -> Parsed:
        names = self._roles.time_fields
        parsed, _ = self._parse(values, schema_headers, self._roles.id_field, names)
        parsed.refuse(np.isnan(parsed.time), f"no readable time in {' and '.join(map(repr, names))}")
        return parsed

    def parse_labels(self, values: Sequence[bytes | None], schema_headers: SchemaHeaders = None) -> Parsed:
        parsed, objects = self._parse(values, schema_headers, "id", ["time"])
        said = _cells(objects, "label")
        status = parse_labels(_column(said), self._roles.fraud_value)
        if bool in set(map(type, said)):  # true is fraud, whatever the --fraud-value
            status[:] = [
                s if type(s) is bool else read for s, read in zip(said, status.tolist(), strict=True)
            ]
        absent = ~np.fromiter(map(dict.__contains__, objects, repeat("label")), bool)
        parsed.refuse(absent | (status == UNREADABLE), "no readable 'label'; send true, false or null")
        if (undated := np.isnan(parsed.time)).any():
            dated = np.array([time is not None for time in _cells(objects, "time")])
            parsed.refuse(undated & dated, "no readable time in 'time'")
        status[status == BLANK] = Status.VOID
        parsed.content = [
            each if type(each) is Unreadable else says
            for each, says in zip(parsed.content, status.tolist(), strict=True)
        ]
        return parsed

    def transactions(self, rows: Sequence[Fields], ids: list[str], time: np.ndarray) -> Transactions:
        names = set().union(*rows)
        if len(names) > MAX_COLUMNS:
            names = {name for name, _ in Counter(chain.from_iterable(rows)).most_common(MAX_COLUMNS)}
        columns = {}
        for name in names - self._no_features:
            values = _cells(rows, name)
            if name in self._roles.entity:
                columns[name] = pa.array(canonical(values), pa.string())
            else:
                column = _column(values, _spell_feature)
                columns[name] = pa.array(parse_amounts(column)) if name == self._roles.amount else column
        return self._cells.read(ids, time, columns)

    def labels(self, status: Sequence[int], ids: list[str], time: np.ndarray) -> Labels:
        return Labels(hash_ids(ids), time, np.array(status, np.int8))

"""A message's bytes to its fields. One that cannot be used gets a reason, which never quotes its content."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import msgspec

from stream_icll.schema.cells import flatten
from stream_icll.schema.envelopes import Change, Fields, may_be_wrapped, unwrap

MAX_DEPTH = 8  # deeper than any payment schema, and far from Python's recursion limit
MAX_PREFIX_LENGTH = 1_000  # a nested object's name is copied into each of its fields'

SchemaHeaders = Sequence[bytes | None] | None  # each record's schema id, where a header gives one

_decode = msgspec.json.Decoder().decode
_decode_flat = msgspec.json.Decoder(dict[str, str | int | float | bool | None]).decode


class Unreadable(Exception):
    """Why a message is a dead letter."""

    field: str | None = None  # whose value was missing or unreadable, if that is why


class Deletion(Unreadable):
    """A change event without a row, or the tombstone after it. It is passed over, and is no dead letter."""


class Update(dict[str, Any]):
    """The fields of a row that may have been sent before."""


class Framed(NamedTuple):
    """A message that names its schema: in `header` or, without one, at the start of `value`."""

    value: bytes
    header: bytes | None


class FramedReader(Protocol):
    """What `PayloadReader` needs of a schema registry's reader."""

    def read(self, messages: Sequence[Framed], plain: int) -> list[Fields | Unreadable]: ...


class PayloadReader:
    """Reads JSON, or has a registry read what is framed, into fields with dotted names."""

    def __init__(self, max_bytes: int, registry: FramedReader | None) -> None:
        self._max_bytes = max_bytes
        self._registry = registry

    def read(self, values: Sequence[Any], headers: SchemaHeaders) -> tuple[list[Any], list[Fields]]:
        """Each message's fields or why it has none; and the same with no fields in place of a reason."""
        with suppress(TypeError, ValueError, msgspec.DecodeError):  # most batches hold only flat JSON objects
            if max(map(len, values)) <= self._max_bytes:
                objects = list(map(_decode_flat, values))
                if not any(map(may_be_wrapped, objects)):
                    return objects.copy(), objects
        content: list[Any] = list(map(self._read_one, values, repeat(None) if headers is None else headers))
        framed = {row: each for row, each in enumerate(content) if type(each) is Framed}
        if framed:
            plain = sum(isinstance(each, dict) for each in content)
            for row, fields in zip(framed, self._read_framed(list(framed.values()), plain), strict=True):
                content[row] = fields
        return content, [each if isinstance(each, dict) else {} for each in content]

    def _read_one(self, value: bytes | None, header: bytes | None) -> Fields | Framed | Unreadable:
        """A JSON object needs no schema, so it is read as it is even if a header names one."""
        if value is None:
            return Deletion("a tombstone")
        if not value:
            return Unreadable("empty")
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
        return _own_fields(fields)

    def _read_framed(self, messages: Sequence[Framed], plain: int) -> list[Fields | Unreadable]:
        if self._registry is None:
            return [Unreadable("not valid JSON; if it has a schema, give --schema-registry")] * len(messages)
        return list(map(_own_fields, self._registry.read(messages, plain)))


def parse_json(value: bytes) -> Any:
    try:
        try:
            return _decode(value)
        except msgspec.DecodeError:
            # Python's own producers write NaN and Infinity, which only its own parser reads.
            fields = json.loads(value.decode("utf-8-sig"))
            json.dumps(fields, ensure_ascii=False).encode()  # raises on half a surrogate pair
            return fields
    except UnicodeError:
        raise Unreadable("not valid UTF-8") from None
    except RecursionError:
        raise Unreadable(f"nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        raise Unreadable("not valid JSON") from None


def _own_fields(message: Fields | Unreadable) -> Fields | Unreadable:
    if isinstance(message, Unreadable):
        return message
    if not may_be_wrapped(message):
        return _flat(message)
    try:
        row = unwrap(message)
    except RecursionError:
        return Unreadable(f"nested more than {MAX_DEPTH} levels deep")
    if row.change is Change.DELETE:
        return Deletion("a delete event")
    fields = _flat(row.fields)
    return Update(fields) if row.change is Change.UPDATE and isinstance(fields, dict) else fields


def _flat(fields: Fields) -> Fields | Unreadable:
    if not {dict, list} & set(map(type, fields.values())):
        return fields
    if _is_deeper(fields, MAX_DEPTH):
        return Unreadable(f"nested more than {MAX_DEPTH} levels deep")
    if _longest_prefix(fields) > MAX_PREFIX_LENGTH:
        return Unreadable(f"a nested object's name is longer than {MAX_PREFIX_LENGTH} characters")
    return flatten(fields)


def _is_deeper(container: Fields | list[Any], levels: int) -> bool:
    if levels == 0:
        return True
    inner = container.values() if isinstance(container, dict) else container
    return any(_is_deeper(each, levels - 1) for each in inner if isinstance(each, dict | list))


def _longest_prefix(fields: Fields) -> int:
    """The length of the longest dotted name of a nested object, with its last dot."""
    nested = [(name, value) for name, value in fields.items() if isinstance(value, dict)]
    return max((len(name) + 1 + _longest_prefix(value) for name, value in nested), default=0)

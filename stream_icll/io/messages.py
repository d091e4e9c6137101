"""Messages to columns. A message that cannot be used gets a reason, which never quotes its content."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_icll.engine.records import Labels, Status
from stream_icll.features.cells import Cells, Transactions, canonical
from stream_icll.features.featurizer import MAX_COLUMNS
from stream_icll.features.hashing import hash_ids
from stream_icll.io.values import BLANK, UNREADABLE, parse_amounts, parse_labels, parse_times
from stream_icll.settings import Roles

MAX_DEPTH, MAX_ID_LENGTH = 8, 256
LATEST = 1e13  # seconds; no stream's clock gets there

Fields = dict[str, Any]


class Unreadable(Exception):
    pass


def id_field(roles: Roles) -> str:
    return roles.id or "id"


def time_fields(roles: Roles) -> tuple[str, ...]:
    return roles.time or ("time",)


def _flatten(fields: Fields, prefix: str = "", depth: int = 1) -> Fields:
    """Nested objects become dotted names, and a list becomes one category."""
    flat: Fields = {}
    for name, value in fields.items():
        if isinstance(value, dict | list) and _depth(value, MAX_DEPTH - depth) + depth > MAX_DEPTH:
            raise Unreadable(f"nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.", depth + 1)
        else:
            flat[prefix + name] = json.dumps(value, default=str) if isinstance(value, list) else value
    return flat


def _depth(value: Any, most: int) -> int:
    if not isinstance(value, dict | list):
        return 0
    inner = value.values() if isinstance(value, dict) else value
    return 1 + (max((_depth(each, most - 1) for each in inner), default=0) if most > 0 else 0)


_decode = msgspec.json.Decoder().decode


def _parse_json(value: bytes) -> Any:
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


def _column(values: list[Any]) -> pa.Array:
    """Numbers or text, whatever the mix of types."""
    try:
        column = pa.array(values)
        if pa.types.is_floating(column.type) or column.type in (
            pa.string(),
            pa.int64(),
            pa.bool_(),
            pa.null(),
        ):
            return column
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())


@dataclass
class Parsed:
    """Each message's fields, or why it has none; its canonical id; and its time, NaN if it has none."""

    fields: list[Fields | Unreadable]
    ids: list[str]
    time: np.ndarray


class Decoder:
    def __init__(self, cells: Cells, max_bytes: int, avro: Callable[[bytes], Any] | None = None) -> None:
        self._cells, self._roles, self._max_bytes, self._avro = cells, cells.roles, max_bytes, avro
        roles = self._roles
        self._no_features = {id_field(roles), *time_fields(roles), roles.label, *roles.ignore} - {
            *roles.entity
        }

    def _parse(self, value: bytes | None, id_name: str) -> tuple[Fields | Unreadable, str]:
        try:
            if not value:
                raise Unreadable("empty (a tombstone)")
            if len(value) > self._max_bytes:
                raise Unreadable(f"larger than {self._max_bytes} bytes")
            if is_avro := value[0] == 0:
                if not self._avro:
                    raise Unreadable("not valid JSON; if it is Avro, give --schema-registry")
                fields = self._avro(value)
            else:
                fields = _parse_json(value)
            if type(fields) is not dict:
                raise Unreadable("not an object")
            if is_avro or b"[" in value or value.count(b"{") > 1:
                fields = _flatten(fields)
            if len(fields) > MAX_COLUMNS:
                raise Unreadable(f"more than {MAX_COLUMNS} fields")
            given = fields.get(id_name)
            if given is None or given != given or type(given) is bool or not (text := canonical(given)):
                raise Unreadable(f"no id in {id_name!r}")
            if len(text) > MAX_ID_LENGTH:
                raise Unreadable(f"an id longer than {MAX_ID_LENGTH} characters")
            return fields, text
        except Unreadable as reason:
            return reason.with_traceback(None), ""

    def _parse_all(
        self, values: Sequence[bytes | None], id_name: str, time_names: Sequence[str]
    ) -> tuple[Parsed, list[Fields]]:
        fields, ids = map(list, zip(*[self._parse(value, id_name) for value in values], strict=True))
        objects = [each if type(each) is dict else {} for each in fields]
        first, *rest = (_column([each.get(name) for each in objects]) for name in time_names)
        time = parse_times([first, *rest], self._roles)
        if rest:  # the first may hold the whole time, as `replay` sends it
            whole = np.all([column.is_null() for column in rest], axis=0)
            time = np.where(whole, parse_times([first], self._roles), time)
        return Parsed(fields, ids, np.where(np.abs(time) < LATEST, time, np.nan)), objects

    def parse_transactions(self, values: Sequence[bytes | None]) -> Parsed:
        names = time_fields(self._roles)
        parsed, objects = self._parse_all(values, id_field(self._roles), names)
        for i in np.flatnonzero(np.isnan(parsed.time)):
            if objects[i]:
                parsed.fields[i] = Unreadable(f"no readable time in {' and '.join(map(repr, names))}")
        return parsed

    def parse_labels(self, values: Sequence[bytes | None]) -> Parsed:
        """Each label's `label` field is replaced by its status."""
        parsed, objects = self._parse_all(values, "id", ["time"])
        said = [each.get("label") for each in objects]
        status = parse_labels(
            _column([None if type(s) is bool else s for s in said]), self._roles.fraud_value
        ).tolist()
        for i, (fields, undated) in enumerate(zip(objects, np.isnan(parsed.time).tolist(), strict=True)):
            if not fields:
                continue
            if "label" not in fields or status[i] == UNREADABLE:
                parsed.fields[i] = Unreadable("no readable 'label'; send true, false or null")
            elif undated and fields.get("time") is not None:
                parsed.fields[i] = Unreadable("no readable time in 'time'")
            else:
                fields["label"] = (
                    said[i] if type(said[i]) is bool else Status.VOID if status[i] == BLANK else status[i]
                )
        return parsed

    def transactions(self, rows: Sequence[Fields], ids: list[str], time: np.ndarray) -> Transactions:
        names = set().union(*rows)
        if len(names) > MAX_COLUMNS:
            names = {name for name, _ in Counter(chain.from_iterable(rows)).most_common(MAX_COLUMNS)}
        columns = {}
        for name in names - self._no_features:
            values = [row.get(name) for row in rows]
            if name in self._roles.entity:
                columns[name] = pa.array(
                    [None if v is None or v != v else canonical(v) for v in values], pa.string()
                )
            else:
                column = _column(values)
                columns[name] = pa.array(parse_amounts(column)) if name == self._roles.amount else column
        return self._cells.read(ids, time, columns)

    def labels(self, rows: Sequence[Fields], ids: list[str], time: np.ndarray) -> Labels:
        return Labels(hash_ids(ids), time, np.array([row["label"] for row in rows], np.int8))

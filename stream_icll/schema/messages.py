"""Transaction and label messages to the detector's batches."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from stream_icll.schema.cells import follow_aliases, spell, spell_all, spell_column, to_column
from stream_icll.schema.encoder import MAX_COLUMNS, Encoder, Transactions, id_keys
from stream_icll.schema.labels import NO_FILE, RETRACTION, Labels, Source, Status
from stream_icll.schema.numbers import BASE64_ADVICE, is_base64
from stream_icll.schema.outcomes import BLANK, UNREADABLE, parse_labels
from stream_icll.schema.payloads import (
    Deletion,
    Fields,
    FramedReader,
    PayloadReader,
    SchemaHeaders,
    Unreadable,
    Update,
)
from stream_icll.schema.times import parse_times

__all__ = ["SCHEMA_HEADER", "Decoder", "Deletion", "Parsed", "Unreadable"]

log = logging.getLogger(__name__)

MAX_ID_LENGTH = 256  # an id is copied into its score; this holds several UUIDs
SCHEMA_HEADER = "__value_schema_id"
LABEL_FIELDS = ("id", "time", "label", "outcome", "source", "file_id", "undo")


@dataclass(frozen=True)
class Said:
    """What a label message says, and who says it."""

    status: int
    source: int
    file: int = NO_FILE


_SAID = {
    (status, source): Said(status, source)
    for status in (*map(int, Status), RETRACTION, UNREADABLE)
    for source in map(int, Source)
}
_OUTCOMES = {"declined": Status.DECLINED, "approved": Status.WAITING}


@dataclass
class Parsed:
    """A batch of messages, with the id and time of each."""

    content: list[Any]  # a transaction's fields or what a label `Said`; `Unreadable` if it cannot be used
    ids: list[str]
    time: np.ndarray  # NaN where there is none

    @classmethod
    def empty(cls) -> "Parsed":
        return cls([], [], np.empty(0))

    def readable(self) -> "Parsed":
        rows = [row for row, each in enumerate(self.content) if not isinstance(each, Unreadable)]
        if len(rows) == len(self.content):
            return self
        return Parsed([self.content[row] for row in rows], [self.ids[row] for row in rows], self.time[rows])

    def refuse(self, rows: np.ndarray, reason: str, field: str | None = None) -> None:
        """Make dead letters of the masked rows. A row keeps its first reason."""
        refusal = Unreadable(reason)
        refusal.field = field
        for row in np.flatnonzero(rows):
            if not isinstance(self.content[row], Unreadable):
                self.content[row] = refusal


class Decoder:
    """Parses a topic's messages, and makes the detector's batches of the readable ones."""

    def __init__(self, encoder: Encoder, max_bytes: int, registry: FramedReader | None = None) -> None:
        roles = encoder.roles
        self._encoder = encoder
        self.roles = roles
        self._payloads = PayloadReader(max_bytes, registry)
        self._no_features = {roles.id_field, *roles.time_fields, roles.label} - roles.entity_columns
        self._label_aliases = {
            new: old for new, old in roles.aliases.items() if old in LABEL_FIELDS and new not in LABEL_FIELDS
        }
        self._aliases = roles.aliases
        self._label_fields = roles.label_fields
        self._has_warned = False

    def parse_transactions(
        self, values: Sequence[bytes | None], schema_headers: SchemaHeaders = None
    ) -> Parsed:
        names = self.roles.time_fields
        content, objects = self._payloads.read(values, schema_headers)
        if self._aliases:
            for fields in objects:
                follow_aliases(fields, self._aliases)
        parsed = self._identified(content, objects, self.roles.id_field, names)
        parsed.refuse(
            np.isnan(parsed.time), f"no readable time in {' and '.join(map(repr, names))}", names[0]
        )
        return parsed

    def parse_labels(self, values: Sequence[bytes | None], schema_headers: SchemaHeaders = None) -> Parsed:
        content, objects = self._payloads.read(values, schema_headers)
        objects = [self._by_role(each) for each in objects] if self._needs_renaming(objects) else objects
        parsed = self._identified(content, objects, "id", ["time"])
        status = self._outcomes(_cells(objects, "label"))
        has_label = np.fromiter(map(dict.__contains__, objects, repeat("label")), bool)
        no_answer = status == BLANK
        status[no_answer] = Status.VOID
        # Beside an answer, `outcome` is a field of the user's own.
        outcome = _words(_cells(objects, "outcome"), _OUTCOMES)
        is_outcome = no_answer & (outcome != UNREADABLE)
        status[is_outcome] = outcome[is_outcome]
        undone = _file_keys(_cells(objects, "undo"))
        is_undo = (undone != NO_FILE) & ~has_label & ~is_outcome
        status[is_undo] = RETRACTION
        parsed.refuse(
            ~(has_label | is_outcome | is_undo) | (status == UNREADABLE),
            "no readable 'label'; send true, false or null, or an 'outcome' of declined or approved",
            "label",
        )
        # So is any other `source`.
        by_review = _words(_cells(objects, "source"), {"review": Source.REVIEW}) == Source.REVIEW
        source = np.where(by_review, Source.REVIEW, Source.CHARGEBACK)
        undated = np.isnan(parsed.time)
        if undated.any():
            written = np.array([time is not None and spell(time) != "" for time in _cells(objects, "time")])
            parsed.refuse(undated & written, "no readable time in 'time'", "time")
        said = map(_SAID.__getitem__, zip(status.tolist(), source.tolist(), strict=True))
        file = np.where(is_undo, undone, _file_keys(_cells(objects, "file_id")))
        if file.any():
            said = map(Said, status.tolist(), source.tolist(), file.tolist())
        parsed.content = [
            each if isinstance(each, Unreadable) else says
            for each, says in zip(parsed.content, said, strict=True)
        ]
        return parsed

    def transactions(self, rows: Sequence[Fields], ids: list[str], time: np.ndarray) -> Transactions:
        names = set().union(*rows)
        if len(names) > MAX_COLUMNS:
            names = {name for name, _ in Counter(chain.from_iterable(rows)).most_common(MAX_COLUMNS)}
        names = {name for name in names - self._no_features if not self.roles.is_unused(name)}
        columns = {name: to_column(_cells(rows, name)) for name in names}
        transactions = self._encoder.read(ids, time, columns)
        if Update in map(type, rows):
            transactions.is_update = np.array([type(row) is Update for row in rows])
        if self.roles.amount and not self._has_warned:
            self._check_amounts(rows, transactions.amount, self.roles.amount)
        return transactions

    def _check_amounts(self, rows: Sequence[Fields], amount: np.ndarray, name: str) -> None:
        cells = [rows[row].get(name) for row in np.isnan(amount).nonzero()[0].tolist()]
        if any(type(cell) is str and is_base64(spell(cell)) for cell in cells):
            self._has_warned = True
            log.error("Transactions are scored without their %r: %s", name, BASE64_ADVICE)

    def labels(self, said: Sequence[Said], ids: list[str], time: np.ndarray) -> Labels:
        status = np.array([each.status for each in said], np.int8)
        source = np.array([each.source for each in said], np.int8)
        file = np.array([each.file for each in said], np.int64)
        return Labels(id_keys(ids), time, status, source, file)

    def _needs_renaming(self, labels: list[Fields]) -> bool:
        is_usual = all("id" in each and "label" in each for each in labels)
        return bool(self._label_fields or self._label_aliases or not is_usual)

    def _by_role(self, label: Fields) -> Fields:
        """A name that the user gives wins over the usual one, and that over the transactions' own."""
        follow_aliases(label, self._label_aliases)
        borrowed = {"id": self.roles.id, "label": self.roles.label}
        found = {role: label[name] for role, name in borrowed.items() if name in label}
        found |= {role: label[role] for role in LABEL_FIELDS if role in label}
        found |= {role: label[name] for role, name in self._label_fields.items() if name in label}
        if self._label_fields.get("label") == "" and found.keys().isdisjoint(("label", "outcome", "undo")):
            found["label"] = True
        return found

    def _identified(
        self, content: list[Any], objects: list[Fields], id_name: str, time_names: Sequence[str]
    ) -> Parsed:
        """What transactions and labels have in common."""
        parsed = Parsed(content, _ids(_cells(objects, id_name)), self._times(objects, time_names))
        parsed.refuse(_lengths(objects) > MAX_COLUMNS, f"more than {MAX_COLUMNS} fields")
        lengths = _lengths(parsed.ids)
        parsed.refuse(lengths == 0, f"no id in {id_name!r}", id_name)
        parsed.refuse(lengths > MAX_ID_LENGTH, f"an id longer than {MAX_ID_LENGTH} characters", id_name)
        return parsed

    def _times(self, objects: list[Fields], names: Sequence[str]) -> np.ndarray:
        first, *rest = (to_column(_cells(objects, name)) for name in names)
        time = parse_times([first, *rest], self.roles)
        if not rest:
            return time
        # The first field may hold the whole time, as `replay` sends it.
        whole = np.all([spell_column(column).is_null() for column in rest], axis=0)
        return np.where(whole, parse_times([first], self.roles), time)

    def _outcomes(self, cells: list[Any]) -> np.ndarray:
        """A JSON boolean says whether it was fraud, whatever the --fraud-value."""
        outcomes = parse_labels(to_column(cells), self.roles.fraud_value, self.roles.unknown_value)
        if self.roles.fraud_value is not None or self.roles.unknown_value is not None:
            for row, cell in enumerate(cells):
                if type(cell) is bool:
                    outcomes[row] = cell
        return outcomes


def column_of(rows: Sequence[Fields], name: str) -> pa.Array | None:
    """None if no row has a value for it."""
    cells = _cells(rows, name)
    return None if cells.count(None) == len(cells) else to_column(cells)


def _words(cells: list[Any], meanings: Mapping[str, int]) -> np.ndarray:
    """The meaning of each cell, in any case, or UNREADABLE."""
    if cells.count(None) == len(cells):
        return np.full(len(cells), UNREADABLE, np.int8)
    return np.array([meanings.get(text.lower(), UNREADABLE) for text in spell_all(cells)], np.int8)


def _file_keys(cells: list[Any]) -> np.ndarray:
    if cells.count(None) == len(cells):
        return np.full(len(cells), NO_FILE, np.int64)
    texts = spell_all(cells)
    return np.where(_lengths(texts) > 0, id_keys(texts).view(np.int64), NO_FILE)


def _ids(cells: list[Any]) -> list[str]:
    """A JSON boolean is a mistake in the producer, and would give all its transactions one of two ids."""
    if bool in set(map(type, cells)):
        cells = [None if type(cell) is bool else cell for cell in cells]
    return spell_all(cells)


def _cells(rows: Sequence[Fields], name: str) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))


def _lengths(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, values), np.intp, len(values))

"""Transaction and label messages to the detector's batches."""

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
from stream_icll.schema.outcomes import BLANK, UNREADABLE, parse_labels
from stream_icll.schema.payloads import Fields, FramedReader, PayloadReader, SchemaHeaders, Unreadable
from stream_icll.schema.times import parse_times

__all__ = ["SCHEMA_HEADER", "Decoder", "Parsed", "Unreadable"]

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
        rows = [row for row, each in enumerate(self.content) if type(each) is not Unreadable]
        if len(rows) == len(self.content):
            return self
        return Parsed([self.content[row] for row in rows], [self.ids[row] for row in rows], self.time[rows])

    def refuse(self, rows: np.ndarray, reason: str, field: str | None = None) -> None:
        """Make dead letters of the masked rows. A row keeps its first reason."""
        refusal = Unreadable(reason)
        refusal.field = field
        for row in np.flatnonzero(rows):
            if type(self.content[row]) is not Unreadable:
                self.content[row] = refusal


class Decoder:
    """Parses a topic's messages, and makes the detector's batches of the readable ones."""

    def __init__(self, encoder: Encoder, max_bytes: int, registry: FramedReader | None = None) -> None:
        roles = encoder.roles
        self._encoder = encoder
        self.roles = roles
        self._payloads = PayloadReader(max_bytes, registry)
        self._no_features = {
            roles.id_field,
            *roles.time_fields,
            roles.label,
            *roles.ignore,
        } - roles.entity_columns
        self._label_aliases = {
            new: old for new, old in roles.aliases.items() if old in LABEL_FIELDS and new not in LABEL_FIELDS
        }
        self._aliases = roles.aliases

    def parse_transactions(
        self, values: Sequence[bytes | None], schema_headers: SchemaHeaders = None
    ) -> Parsed:
        names = self.roles.time_fields
        parsed, _ = self._parse(values, schema_headers, self._aliases, self.roles.id_field, names)
        parsed.refuse(
            np.isnan(parsed.time), f"no readable time in {' and '.join(map(repr, names))}", names[0]
        )
        return parsed

    def parse_labels(self, values: Sequence[bytes | None], schema_headers: SchemaHeaders = None) -> Parsed:
        parsed, objects = self._parse(values, schema_headers, self._label_aliases, "id", ["time"])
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
            each if type(each) is Unreadable else says
            for each, says in zip(parsed.content, said, strict=True)
        ]
        return parsed

    def transactions(self, rows: Sequence[Fields], ids: list[str], time: np.ndarray) -> Transactions:
        names = set().union(*rows)
        if len(names) > MAX_COLUMNS:
            names = {name for name, _ in Counter(chain.from_iterable(rows)).most_common(MAX_COLUMNS)}
        columns = {name: to_column(_cells(rows, name)) for name in names - self._no_features}
        return self._encoder.read(ids, time, columns)

    def labels(self, said: Sequence[Said], ids: list[str], time: np.ndarray) -> Labels:
        status = np.array([each.status for each in said], np.int8)
        source = np.array([each.source for each in said], np.int8)
        file = np.array([each.file for each in said], np.int64)
        return Labels(id_keys(ids), time, status, source, file)

    def _parse(
        self,
        values: Sequence[bytes | None],
        headers: SchemaHeaders,
        aliases: Mapping[str, str],
        id_name: str,
        time_names: Sequence[str],
    ) -> tuple[Parsed, list[Fields]]:
        """What transactions and labels have in common, and each message's fields."""
        content, objects = self._payloads.read(values, headers)
        if aliases:
            for fields in objects:
                follow_aliases(fields, aliases)
        parsed = Parsed(content, _ids(_cells(objects, id_name)), self._times(objects, time_names))
        parsed.refuse(_lengths(objects) > MAX_COLUMNS, f"more than {MAX_COLUMNS} fields")
        lengths = _lengths(parsed.ids)
        parsed.refuse(lengths == 0, f"no id in {id_name!r}", id_name)
        parsed.refuse(lengths > MAX_ID_LENGTH, f"an id longer than {MAX_ID_LENGTH} characters", id_name)
        return parsed, objects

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
        outcomes = parse_labels(to_column(cells), self.roles.fraud_value)
        if self.roles.fraud_value is not None:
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

"""Every step's entry, in the order of the commits. It rebuilds a process, and it tells workers of each other's."""

from collections.abc import Callable
from dataclasses import astuple
from typing import TypeVar

from msgspec import DecodeError

from stream_icll.columns import Columns
from stream_icll.engine.clock import Clock
from stream_icll.engine.journal_entry import AppliedLabels, InputSample, JournalEntry, RoleCount
from stream_icll.engine.records import LabelChanges, Outcomes, ScoredTransactions
from stream_icll.errors import DamagedState
from stream_icll.model.examples import Examples
from stream_icll.rules.tally import RuleCounts, Tally
from stream_icll.serialization import StateDict, pack, unpack
from stream_icll.state.compression import compress, decompress
from stream_icll.state.database import Database
from stream_icll.state.formats import FORMAT, JOURNAL_ENTRY, check_outline
from stream_icll.state.migrations import upgraded
from stream_icll.state.undo import Redated, Undo, Unparked

PAGE = 32  # entries read at once; each can be megabytes
# Entries in one step. Days of entries expire together, and deleting them at once would stall the scoring.
MOST_PRUNED = 8

C = TypeVar("C", bound=Columns)


class Journal:
    """Entries by the number of their step, which counts from 1."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def first(self) -> int:
        return self._db.one("SELECT min(step) FROM icll_journal") or 1

    def last(self) -> int:
        return self._db.one("SELECT max(step) FROM icll_journal") or 0

    def page_after(self, step: int) -> list[tuple[int, JournalEntry]]:
        query = "SELECT step, entry, format FROM icll_journal WHERE step > ? ORDER BY step LIMIT ?"
        return [
            (step, _entry(_unpacked(blob, version)))
            for step, blob, version in self._db.all(query, step, PAGE)
        ]

    def undoable(self, step: int) -> tuple[JournalEntry, Undo]:
        ((blob, version),) = self._db.all("SELECT entry, format FROM icll_journal WHERE step = ?", step)
        stored = _unpacked(blob, version)
        return _entry(stored), Undo(_table(Unparked, stored["unparked"]), _table(Redated, stored["redated"]))

    def stage(self, entry: JournalEntry, undo: Undo) -> Callable[[int], None]:
        """What is returned appends it as that step. Call that in this writer's turn."""
        return self._db.stage("icll_journal", "step", format=[FORMAT], entry=[_packed(_stored(entry, undo))])

    def rewrite(self, step: int, change: Callable[[StateDict], None]) -> None:
        """Change an entry as it is stored, unless it has been pruned. Call in this writer's turn."""
        for blob, version in self._db.all("SELECT entry, format FROM icll_journal WHERE step = ?", step):
            stored = _unpacked(blob, version)
            change(stored)
            self._db.run(
                "UPDATE icll_journal SET entry = ?, format = ? WHERE step = ?", _packed(stored), FORMAT, step
            )

    def prune(self, before: int) -> None:
        """Call in this writer's turn."""
        self._db.run("DELETE FROM icll_journal WHERE step < ?", min(before, self.first() + MOST_PRUNED))


def _stored(entry: JournalEntry, undo: Undo) -> StateDict:
    def table(rows: Columns) -> StateDict | None:
        return rows.flat() if len(rows) else None

    labels = entry.labels
    stored = {
        "clock": vars(entry.clock),
        "transactions": table(entry.transactions),
        "categories": entry.categories,
        "respelled": entry.respelled,
        "examples": table(entry.examples),
        "inputs": table(entry.inputs),
        "changed": table(labels.changes.transactions),
        "previous": table(labels.changes.previous),
        "first_row": labels.changes.first_row,
        "frauds": table(labels.frauds),
        "fraud_categories": labels.fraud_categories,
        "labels_until": labels.until,
        "strays": entry.strays,
        "rule_hits": {name: astuple(counts) for name, counts in entry.rule_hits.items()},
        "rule_frauds": {name: astuple(counts) for name, counts in labels.rule_frauds.items()},
        "roles": {name: tuple(count) for name, count in entry.roles.items()},
        "segment_names": entry.segment_names,
        "is_frozen": entry.is_frozen,
        "unparked": table(undo.unparked),
        "redated": table(undo.redated),
    }
    check_outline(stored, JOURNAL_ENTRY)
    return stored


def _packed(stored: StateDict) -> bytes:
    values = [
        [stored[name][key] for key in keys] if keys and stored[name] else stored[name]
        for name, keys in JOURNAL_ENTRY.items()
    ]
    return compress(pack(values))


def _unpacked(blob: bytes, version: int) -> StateDict:
    try:
        stored = unpack(decompress(blob, version))
    except (DecodeError, ValueError) as error:
        raise DamagedState("An entry of the state's journal is damaged") from error
    if version == FORMAT:
        return {
            name: dict(zip(keys, value, strict=True)) if keys and value else value
            for (name, keys), value in zip(JOURNAL_ENTRY.items(), stored, strict=True)
        }
    return upgraded("journal_entry", stored, version)


def _table(kind: type[C], stored: StateDict | None) -> C:
    return kind.from_flat(stored) if stored else kind.empty()


def _entry(stored: StateDict) -> JournalEntry:
    def table(kind: type[C], name: str) -> C:
        return _table(kind, stored[name])

    def tally(key: str) -> Tally:
        return {name: RuleCounts(*counts) for name, counts in stored[key].items()}

    changes = LabelChanges(
        table(ScoredTransactions, "changed"), table(Outcomes, "previous"), stored["first_row"]
    )
    return JournalEntry(
        clock=Clock(**stored["clock"]),
        transactions=table(ScoredTransactions, "transactions"),
        categories=stored["categories"],
        respelled=stored["respelled"],
        examples=table(Examples, "examples"),
        inputs=table(InputSample, "inputs"),
        labels=AppliedLabels(
            changes,
            table(Examples, "frauds"),
            stored["fraud_categories"],
            stored["labels_until"],
            tally("rule_frauds"),
        ),
        strays=stored["strays"],
        rule_hits=tally("rule_hits"),
        roles={name: RoleCount(*count) for name, count in stored["roles"].items()},
        segment_names=list(map(tuple, stored["segment_names"])),
        is_frozen=stored["is_frozen"],
    )

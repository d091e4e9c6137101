"""The ledger in SQL. The caller holds the transaction."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from stream_icll.columns import widen
from stream_icll.engine.records import Details, Entries, Labels
from stream_icll.features.featurizer import Column
from stream_icll.state.database import Database
from stream_icll.state.facts import Facts

MOST_PRUNED = 20_000  # in one step
_ENTRY = "place, status, known, entry FROM transactions"


def _layout(entities: int) -> np.dtype:
    """The part of an entry that never changes."""
    kinds = {
        "<u8": ("key", "digest"),
        "<f8": ("time", "active", "amount", "score", "margin"),
        "<f4": ("deviation", "layer1", "layer2"),
        "<i4": ("version",),
        "?": ("alert", "warming_up"),
    }
    return np.dtype(
        [*((name, kind) for kind in kinds for name in kinds[kind]), ("entities", "<u8", (entities,))]
    )


def _blobs(*parts: np.ndarray) -> list[bytes]:
    """Each row's bytes."""
    joined = np.hstack([np.ascontiguousarray(part).view(np.uint8).reshape(len(part), -1) for part in parts])
    return joined.view(f"V{joined.shape[1]}").ravel().tolist()


def _signed(keys: np.ndarray) -> list[int]:
    return keys.view(np.int64).tolist()


class SqlLedger:
    def __init__(self, database: Database, facts: Facts, entities: int) -> None:
        self._db, self._facts, self._layout = database, facts, _layout(entities)
        self._added: list[tuple[Entries, Details]] = []
        self._unmatched: list[int] = []

    def add(self, entries: Entries, details: Details) -> None:
        """Held until `write`, so that the scores can be on their way meanwhile."""
        if len(entries):
            self._added.append((entries, details))

    def write(self) -> None:
        for entries, details in self._added:
            fixed = np.empty(len(entries), self._layout)
            for name in self._layout.names or ():
                fixed[name] = getattr(entries, name)
            count = np.full(len(entries), details.categories.shape[1], "<u2")
            blobs = _blobs(fixed), _blobs(count, details.categories, details.features)
            self._db.each(
                "INSERT INTO transactions (key, time, entry, details, known, status) VALUES (?, ?, ?, ?, ?, -1)",
                zip(_signed(entries.key), entries.time.tolist(), *blobs, repeat(-np.inf)),
            )

    def introduce(self) -> None:
        """Wake the labels whose transactions are here now. In this writer's turn, so that no two miss each other."""
        keys, self._unmatched = self._unmatched, []
        added, self._added = [key for entries, _ in self._added for key in _signed(entries.key)], []
        if (keys or added) and self._db.one(
            "SELECT key FROM parked_labels WHERE unmatched = 1 LIMIT 1"
        ) is not None:
            found = self._db.all("SELECT key FROM transactions WHERE key {among}", self._db.among(keys))
            self._db.run(
                "UPDATE parked_labels SET unmatched = 0 WHERE place IN"
                " (SELECT place FROM parked_labels WHERE unmatched = 1 AND key {among} {unless_taken})",
                self._db.among([*added, *(key for (key,) in found)]),
            )

    def has_due(self, before: float, maturity: float) -> bool:
        """Whether another step would find labels to apply or transactions to mature."""
        return self._db.one(
            "SELECT (SELECT min(known) FROM parked_labels WHERE unmatched = 0) < ?"
            " OR (SELECT min(time) FROM transactions WHERE status = -1) < ?",
            before,
            before - maturity,
        )

    def _entries(self, rows: list) -> Entries:
        place, status, known, blobs = zip(*sorted(rows), strict=True) if rows else ((),) * 4
        fixed = np.frombuffer(b"".join(blobs), self._layout)
        columns = {name: fixed[name].copy() for name in self._layout.names or ()}
        return Entries(
            **columns,
            place=np.array(place, np.int64),
            status=np.array(status, np.int8),
            known=np.array(known, float),
        )

    def find(self, keys: np.ndarray, *, to_mark: bool = False) -> Entries:
        query = f"SELECT {_ENTRY} WHERE key {{among}}" + " {unless_taken}" * to_mark
        return self._entries(self._db.all(query, self._db.among(_signed(keys))) if len(keys) else [])

    def details(self, entries: Entries) -> Details:
        places = entries.place.tolist()
        blobs = dict(
            self._db.all(
                "SELECT place, details FROM transactions WHERE place {among}", self._db.among(places)
            )
        )
        parts = []
        for blob in map(blobs.__getitem__, places):
            count = int.from_bytes(blob[:2], "little")
            parts.append(
                (np.frombuffer(blob, "<u8", count, 2), np.frombuffer(blob, "<f4", offset=2 + 8 * count))
            )
        columns = [(rows, max(map(len, rows))) for rows in zip(*parts, strict=True)]
        return Details(
            *(np.concatenate([widen(row[None], width) for row in rows]) for rows, width in columns)
        )

    def waiting(self, before: float, most: int) -> Entries:
        query = f"SELECT {_ENTRY} WHERE status = -1 AND time < ? ORDER BY time LIMIT ? {{unless_taken}}"
        return self._entries(self._db.all(query, before, most))

    def mark(self, entries: Entries) -> None:
        rows = zip(entries.status.tolist(), entries.known.tolist(), entries.place.tolist(), strict=True)
        self._db.each("UPDATE transactions SET status = ?, known = ? WHERE place = ?", rows)

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        keys, shared = _signed(labels.key), (int(unmatched), now, self._facts.step)
        self._db.each(
            "INSERT INTO parked_labels (key, known, status, unmatched, since, after_step) VALUES (?, ?, ?, ?, ?, ?)",
            (
                (*label, *shared)
                for label in zip(keys, labels.known.tolist(), labels.status.tolist(), strict=True)
            ),
        )
        self._unmatched += keys * unmatched

    def unpark(self, before: float, most: int) -> Labels:
        rows = self._db.all(
            "DELETE FROM parked_labels WHERE place IN (SELECT place FROM parked_labels"
            " WHERE unmatched = 0 AND known < ? ORDER BY known LIMIT ? {unless_taken})"
            " RETURNING place, key, known, status",
            before,
            most,
        )
        _, key, known, status = zip(*sorted(rows), strict=True) if rows else ((),) * 4
        return Labels(
            np.array(key, np.int64).view(np.uint64), np.array(known, float), np.array(status, np.int8)
        )

    def prune(self, before: float, now: float) -> int:
        db = self._db
        oldest = db.one("SELECT time FROM transactions ORDER BY place LIMIT 1")
        if oldest is not None and oldest < before:
            # Rows are stored nearly in time order, so the expired ones are those before the first that is not.
            end = db.one(
                "SELECT place FROM transactions WHERE time >= ? OR place >= (SELECT min(place) FROM transactions) + ?"
                " ORDER BY place LIMIT 1",
                before,
                MOST_PRUNED,
            )
            db.run(
                "DELETE FROM transactions WHERE place IN"
                " (SELECT place FROM transactions WHERE place < ? {unless_taken})",
                end or 0,
            )
        chosen = "WHERE place IN (SELECT place FROM parked_labels WHERE since {} ? LIMIT ? {{unless_taken}})"
        # Labels that came before the first transaction only begin to age with it.
        db.run(f"UPDATE parked_labels SET since = ? {chosen.format('=')}", now, -np.inf, MOST_PRUNED)
        return db.run(
            f"DELETE FROM parked_labels {chosen.format('<')} AND since > ?", before, MOST_PRUNED, -np.inf
        ).rowcount

    def register(self, known: Sequence[Column], new: Sequence[Column]) -> Sequence[Column]:
        with self._facts.amended() as facts:
            facts.columns += [column for column in new if column not in facts.columns]
        return facts.columns

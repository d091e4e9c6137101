"""Labels in SQL that wait: for their time, or for their transaction."""

import numpy as np

from stream_icll.engine.records import Labels
from stream_icll.state.database import Database

MOST_PRUNED = 20_000  # in one step


class Parking:
    def __init__(self, database: Database) -> None:
        self._db = database

    def park(self, labels: Labels, now: float, step: int, *, unmatched: bool) -> None:
        self._db.insert(
            "parked_labels (key, known, status, unmatched, since, after_step)",
            *(column.tolist() for column in (labels.key.view(np.int64), labels.known, labels.status)),
            *([shared] * len(labels) for shared in (int(unmatched), float(now), step)),
        )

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

    def next_due(self) -> float:
        known = self._db.one("SELECT min(known) FROM parked_labels WHERE unmatched = 0")
        return np.inf if known is None else known

    def has_unmatched(self) -> bool:
        return self._db.one("SELECT min(key) FROM parked_labels WHERE unmatched = 1") is not None

    def match(self, keys: np.ndarray) -> None:
        """These transactions are here now."""
        self._db.among(
            "UPDATE parked_labels SET unmatched = 0 WHERE place IN"
            " (SELECT place FROM parked_labels WHERE unmatched = 1 AND key {among} {unless_taken}) RETURNING place",
            keys.view(np.int64),
        )

    def prune(self, before: float, now: float) -> int:
        """Returns how many were given up on."""
        if (oldest := self._db.one("SELECT min(since) FROM parked_labels")) is None or oldest >= before:
            return 0
        chosen = "WHERE place IN (SELECT place FROM parked_labels WHERE since {} ? LIMIT ? {{unless_taken}})"
        # Labels that came before the first transaction only begin to age with it.
        self._db.run(f"UPDATE parked_labels SET since = ? {chosen.format('=')}", now, -np.inf, MOST_PRUNED)
        return self._db.run(
            f"DELETE FROM parked_labels {chosen.format('<')} AND since > ?", before, MOST_PRUNED, -np.inf
        ).rowcount

    def withdraw(self, step: int) -> int:
        """Drop those that came after this step. Returns how many."""
        return self._db.run("DELETE FROM parked_labels WHERE after_step >= ?", step).rowcount

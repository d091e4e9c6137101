"""Labels in SQL that wait: for their time, or for their transaction."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stream_icll.schema.labels import Labels
from stream_icll.state.database import Database

MOST_PRUNED = 20_000  # in one step
_DROP = "DELETE FROM icll_parked_labels"


class Parking:
    """What a step parks, unparks and prunes is held back until `write`, which is called in the writer's turn."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._held: list[Callable[[], None]] = []
        self._unparked: set[int] = set()

    def write(self) -> None:
        for change in self._held:
            change()
        self._held.clear()
        self._unparked.clear()

    def park(self, labels: Labels, now: float, step: int, *, unmatched: bool) -> None:
        columns = [column.tolist() for column in (labels.key.view(np.int64), labels.known, labels.status)]
        columns += [[shared] * len(labels) for shared in (int(unmatched), float(now), step)]
        table = "icll_parked_labels (key, known, status, unmatched, since, after_step)"
        self._held.append(partial(self._db.insert, table, *columns))

    def unpark(self, before: float, most: int) -> Labels:
        query = "WHERE unmatched = 0 AND known < ? ORDER BY known LIMIT ? {unless_taken}"
        rows = self._db.all(f"SELECT place, key, known, status FROM icll_parked_labels {query}", before, most)
        self._held.append(partial(self._change, _DROP, rows))
        self._unparked.update(row[0] for row in rows)
        _, key, known, status = zip(*sorted(rows), strict=True) if rows else ((),) * 4
        return Labels(
            np.array(key, np.int64).view(np.uint64), np.array(known, float), np.array(status, np.int8)
        )

    def next_due(self) -> float:
        known = self._db.one("SELECT min(known) FROM icll_parked_labels WHERE unmatched = 0")
        return np.inf if known is None else known

    def has_unmatched(self) -> bool:
        return self._db.one("SELECT min(key) FROM icll_parked_labels WHERE unmatched = 1") is not None

    def match(self, keys: np.ndarray) -> None:
        """These transactions are here now."""
        query = "SELECT place FROM icll_parked_labels WHERE unmatched = 1 AND key {among} {unless_taken}"
        found = self._db.all(query, self._db.listed(keys.view(np.int64)))
        self._change("UPDATE icll_parked_labels SET unmatched = 0", found)

    def prune(self, before: float, now: float) -> int:
        """Returns how many were given up on."""
        query = "SELECT place, since FROM icll_parked_labels WHERE since < ? LIMIT ? {unless_taken}"
        old = [row for row in self._db.all(query, before, MOST_PRUNED) if row[0] not in self._unparked]
        # Labels that came before the first transaction only begin to age with it.
        ageless = [row for row in old if row[1] == -np.inf]
        expired = [row for row in old if row[1] > -np.inf]
        self._held.append(partial(self._change, "UPDATE icll_parked_labels SET since = ?", ageless, now))
        self._held.append(partial(self._change, _DROP, expired))
        return len(expired)

    def withdraw(self, step: int) -> int:
        """Drop those that came after this step. Returns how many."""
        return self._db.run("DELETE FROM icll_parked_labels WHERE after_step >= ?", step).rowcount

    def _change(self, statement: str, rows: list[tuple[Any, ...]], *values: object) -> None:
        """By a list of places, since PostgreSQL may run a locking subquery again for every row."""
        if rows:
            places = self._db.listed(np.array([row[0] for row in rows]))
            self._db.run(f"{statement} WHERE place {{among}}", *values, places)

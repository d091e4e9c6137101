"""Labels in SQL that wait: for their time, or for their transaction."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stream_icll.schema.labels import Labels
from stream_icll.state.database import Database
from stream_icll.state.undo import Unparked

MOST_PRUNED = 20_000  # in one step, so that none holds the scoring up for long
_DELETE = "DELETE FROM icll_parked_labels"


class LabelsInUse(Exception):
    """A worker's step is applying some of them."""


class ParkedLabels:
    """What a step parks, unparks and prunes is held back until `write`, which is called in the writer's turn."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._held: list[Callable[[], None]] = []
        self._unparked_ids: set[int] = set()
        self.unparked = Unparked.empty()  # by the step in hand

    def write(self) -> None:
        for change in self._held:
            change()
        self._held.clear()
        self._unparked_ids.clear()
        self.unparked = Unparked.empty()

    def park(self, labels: Labels, now: float, after_step: int, *, unmatched: bool) -> None:
        parked = Unparked(labels, np.full(len(labels), float(now)), np.full(len(labels), after_step))
        self._held.append(partial(self.insert, parked, unmatched=unmatched))

    def insert(self, parked: Unparked, *, unmatched: bool) -> None:
        """Call in this writer's turn."""
        labels = parked.labels
        self._db.insert(
            "icll_parked_labels",
            key=labels.key.view(np.int64).tolist(),
            label_time=labels.time.tolist(),
            status=labels.status.tolist(),
            source=labels.source.tolist(),
            file=labels.file.tolist(),
            unmatched=[int(unmatched)] * len(labels),
            parked_at=parked.parked_at.tolist(),
            after_step=parked.after_step.tolist(),
        )

    def unpark(self, before: float, most: int) -> Labels:
        ids, unparked = self._select(
            "unmatched = 0 AND label_time < ? ORDER BY label_time, id LIMIT ? {unless_taken}", before, most
        )
        if ids:
            self._held.append(partial(self._change, _DELETE, ids))
            self._unparked_ids.update(ids)
            self.unparked = Unparked.concat([self.unparked, unparked])
        return unparked.labels

    def waiting_for(self, keys: np.ndarray) -> Labels:
        """In the order of their parking. They stay parked."""
        listed = self._db.listed(keys.view(np.int64))
        return self._select("unmatched IN (0, 1) AND key {among}", listed)[1].labels

    def _select(self, condition: str, *values: object) -> tuple[list[int], Unparked]:
        query = (
            "SELECT id, key, label_time, status, source, file, parked_at, after_step FROM icll_parked_labels"
        )
        rows = sorted(self._db.all(f"{query} WHERE {condition}", *values))
        if not rows:
            return [], Unparked.empty()
        ids, keys, times, statuses, sources, files, parked_at, after_steps = zip(*rows, strict=True)
        labels = Labels(
            key=np.array(keys, np.int64).view(np.uint64),
            time=np.array(times, float),
            status=np.array(statuses, np.int8),
            source=np.array(sources, np.int8),
            file=np.array(files, np.int64),
        )
        return list(ids), Unparked(labels, np.array(parked_at, float), np.array(after_steps, np.int64))

    def next_due(self) -> float:
        time = self._db.one("SELECT min(label_time) FROM icll_parked_labels WHERE unmatched = 0")
        return np.inf if time is None else time

    def has_unmatched(self) -> bool:
        return self._db.one("SELECT min(key) FROM icll_parked_labels WHERE unmatched = 1") is not None

    def match(self, keys: np.ndarray) -> None:
        """These transactions are here now. Call in this writer's turn."""
        query = "SELECT id FROM icll_parked_labels WHERE unmatched = 1 AND key {among} {unless_taken}"
        found = self._db.all(query, self._db.listed(keys.view(np.int64)))
        self._change("UPDATE icll_parked_labels SET unmatched = 0", [id_ for (id_,) in found])

    def prune(self, before: float, now: float) -> int:
        """Returns how many were given up on."""
        query = "SELECT id, parked_at FROM icll_parked_labels WHERE parked_at < ? LIMIT ? {unless_taken}"
        old = [row for row in self._db.all(query, before, MOST_PRUNED) if row[0] not in self._unparked_ids]
        # Labels that came before the first transaction only begin to age with it.
        ageless = [id_ for id_, parked_at in old if parked_at == -np.inf]
        expired = [id_ for id_, parked_at in old if parked_at > -np.inf]
        self._held.append(partial(self._change, "UPDATE icll_parked_labels SET parked_at = ?", ageless, now))
        self._held.append(partial(self._change, _DELETE, expired))
        return len(expired)

    def withdraw(self, step: int) -> int:
        """Drop those that came after this step, and return how many. Call in this writer's turn.

        A worker may hold some while it waits for its own turn, so waiting for it would be a deadlock.
        """
        query = "SELECT id FROM icll_parked_labels WHERE after_step >= ?"
        ids = [id_ for (id_,) in self._db.all(query + " {unless_taken}", step)]
        if len(ids) < len(self._db.all(query, step)):
            raise LabelsInUse
        self._change(_DELETE, ids)
        return len(ids)

    def _change(self, statement: str, ids: list[int], *values: object) -> None:
        """By a list of ids, since PostgreSQL may run a locking subquery again for every row."""
        if ids:
            self._db.run(f"{statement} WHERE id {{among}}", *values, self._db.listed(np.array(ids)))

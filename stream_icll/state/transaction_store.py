"""The ledger in SQL. The caller holds the transaction.

A step reads without locks and holds its changes until `write`, so workers wait for each other only in their turns.
"""

from collections.abc import Sequence

import numpy as np

from stream_icll.engine.records import Details, Entries
from stream_icll.errors import StaleStateError
from stream_icll.features.featurizer import Column
from stream_icll.schema.labels import Labels
from stream_icll.state.blocks import Blocks
from stream_icll.state.database import Database
from stream_icll.state.keys import Keys
from stream_icll.state.metadata import Facts
from stream_icll.state.parking import Parking


class Contended(StaleStateError):
    """Two workers' steps changed the same entry, and this one came second."""


class SqlLedger:
    def __init__(self, database: Database, facts: Facts, entities: int) -> None:
        self._db, self._facts = database, facts
        self._blocks, self._parking = Blocks(database, entities), Parking(database)
        self._keys = Keys(database, self._blocks)
        self._begin()

    def _begin(self) -> None:
        self._added: list[tuple[Entries, Details]] = []
        self._marked: list[tuple[Entries, np.ndarray, np.ndarray]] = []
        self._unmatched: list[np.ndarray] = []
        self._expiry = -np.inf

    def follow(self) -> None:
        """Come to see what other workers have stored. Call before reading the journal, never after: a label must not
        find a transaction whose lesson this worker has yet to apply."""
        self._keys.follow()

    def add(self, entries: Entries, details: Details) -> None:
        if len(entries):
            self._added.append((entries, details))

    def find(self, keys: np.ndarray) -> Entries:
        return self._blocks.find(keys, self._keys.blocks_of(keys)) if len(keys) else Entries.empty()

    def details(self, entries: Entries) -> Details:
        return self._blocks.details(entries.place)

    def waiting(self, before: float, most: int) -> Entries:
        if self._blocks.oldest_waiting() < before and self._db.take_chores():
            return self._blocks.waiting(before, most)
        return Entries.empty()

    def mark(self, entries: Entries, status: np.ndarray, known: np.ndarray) -> None:
        self._marked.append((entries, status, known))

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        self._parking.park(labels, now, self._facts.step, unmatched=unmatched)
        if unmatched:
            self._unmatched.append(labels.key)

    def unpark(self, before: float, most: int) -> Labels:
        return self._parking.unpark(before, most)

    def prune(self, before: float, now: float) -> int:
        self._expiry = before
        return self._parking.prune(before, now)

    def register(self, known: Sequence[Column], new: Sequence[Column]) -> Sequence[Column]:
        with self._facts.amended() as facts:
            facts.columns += [column for column in new if column not in facts.columns]
        # Committed by itself, so that the turn is not held while the step waits for Kafka. It comes before anything
        # else that the step locks, and a column that a failed step has registered does no harm.
        self._db.commit_so_far()
        return facts.columns

    def has_due(self, before: float, maturity: float) -> bool:
        """Whether another step would find labels to apply or transactions to mature."""
        return self._parking.next_due() < before or self._blocks.oldest_waiting() < before - maturity

    def write(self) -> None:
        """Store the step's changes. Call in this writer's turn."""
        self.follow()
        self._parking.write()
        if not all(self._blocks.mark(*marked) for marked in self._marked):
            raise Contended("Another worker has just labelled the same transaction")
        for entries, details in self._added:
            self._blocks.append(entries, details)
            self._keys.file()
        if expired := self._blocks.prune(self._expiry):
            self._keys.sweep(expired)
        self._introduce()
        self._begin()

    def _introduce(self) -> None:
        """Wake the labels whose transactions are here now. As this is done in turns, no two miss each other."""
        if (self._added or self._unmatched) and self._parking.has_unmatched():
            found = [*map(self.find, self._unmatched), *(entries for entries, _ in self._added)]
            self._parking.match(np.concatenate([entries.key for entries in found]))

"""The transaction store in SQL. The caller holds the database transaction.

A step reads without locks and holds its changes until `write`, so workers wait for each other only in their turns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_icll.engine.records import Details, LoggedLabels, Outcomes, ScoredTransactions
from stream_icll.errors import StaleStateError
from stream_icll.features.listing import Feature
from stream_icll.schema.labels import Labels
from stream_icll.state.blocks import SIZE, BlockTable, Heads, Queue
from stream_icll.state.database import Database
from stream_icll.state.formats import Metadata
from stream_icll.state.key_index import KeyIndex
from stream_icll.state.label_log import LabelLog
from stream_icll.state.metadata import MetadataTable, check_current
from stream_icll.state.parked_labels import ParkedLabels
from stream_icll.state.reviews import ReviewQueue
from stream_icll.state.undo import Redated, Undo


class WriteConflict(StaleStateError):
    """Two workers' steps added or changed the same transaction, and this one came second."""


@dataclass
class _Unwritten:
    """What the step in hand has changed."""

    added: list[tuple[ScoredTransactions, Details]] = field(default_factory=list)
    staged: list[Callable[[], Heads]] = field(default_factory=list)  # for each of those
    outcomes: list[tuple[ScoredTransactions, Outcomes]] = field(default_factory=list)
    logged: list[LoggedLabels] = field(default_factory=list)
    unmatched_keys: list[np.ndarray] = field(default_factory=list)
    expiry: float = -np.inf


class SqlTransactionStore:
    """A `TransactionStore` that workers can share.

    `loaded` is the metadata that this one was built by, and `last_step` gives the journal entry that it has reached.
    """

    def __init__(
        self, database: Database, metadata: MetadataTable, loaded: Metadata, last_step: Callable[[], int]
    ) -> None:
        self._db = database
        self._metadata = metadata
        self._loaded = loaded
        self._last_step = last_step
        self._blocks = BlockTable(database)
        self._keys = KeyIndex(database, self._blocks)
        self._parked = ParkedLabels(database)
        self._label_log = LabelLog(database)
        self.reviews = ReviewQueue(database)
        self._unwritten = _Unwritten()

    def follow(self) -> None:
        """Come to see what other workers have stored.

        Call it before reading the journal, never after: a label must not find a transaction whose journal entry this
        worker has yet to apply.
        """
        self._keys.follow()

    def add(self, transactions: ScoredTransactions, details: Details) -> None:
        if len(transactions):
            self._unwritten.added.append((transactions, details))

    def find(self, keys: np.ndarray, since: float) -> ScoredTransactions:
        if not len(keys):
            return ScoredTransactions.empty()
        blocks = self._keys.blocks_of(keys)
        return self._blocks.find(keys, since, blocks) if len(blocks) else ScoredTransactions.empty()

    def details(self, transactions: ScoredTransactions) -> Details:
        return self._blocks.details(transactions.row_id, self._loaded.retirements)

    def waiting(self, before: float, most: int) -> ScoredTransactions:
        return self._oldest("waiting", before, most)

    def unquiet(self, before: float, most: int) -> ScoredTransactions:
        return self._oldest("unquiet", before, most)

    def _oldest(self, queue: Queue, before: float, most: int) -> ScoredTransactions:
        """Nothing, while another worker is dealing with them."""
        if self._blocks.oldest_time(queue) < before and self._db.take_chores():
            return self._blocks.oldest(queue, before, most)
        return ScoredTransactions.empty()

    def set_outcomes(self, transactions: ScoredTransactions, outcomes: Outcomes) -> None:
        self._unwritten.outcomes.append((transactions, outcomes))

    def logged_labels(self, row_ids: np.ndarray) -> LoggedLabels:
        return self._label_log.read(row_ids)

    def log_labels(self, labels: LoggedLabels) -> None:
        self._unwritten.logged.append(labels)

    def parked_for(self, keys: np.ndarray) -> Labels:
        return self._parked.waiting_for(keys)

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        self._parked.park(labels, now, self._last_step(), unmatched=unmatched)
        if unmatched:
            self._unwritten.unmatched_keys.append(labels.key)

    def unpark(self, before: float, most: int) -> Labels:
        return self._parked.unpark(before, most)

    def prune(self, before: float, now: float) -> int:
        self._unwritten.expiry = before
        return self._parked.prune(before, now)

    def register(self, features: Sequence[Feature]) -> Sequence[Feature]:
        had_turn = self._db.has_turn
        with self._metadata.amended() as metadata:
            check_current(self._loaded, metadata)
            listed = set(metadata.features)
            metadata.features += [feature for feature in features if feature not in listed]
        # Committed by itself, so that the turn is not held for the rest of the step. It comes before anything
        # else that the step locks, and a feature that a failed step has registered does no harm.
        if not had_turn:
            self._db.commit_so_far()
        return metadata.features

    def has_due(self, labels_until: float, mature_before: float) -> bool:
        """Whether another step would find labels to apply or transactions to mature."""
        return self._parked.next_due() < labels_until or self._blocks.oldest_time("waiting") < mature_before

    def stage(self) -> Undo:
        """Do what needs no turn, once the step is complete."""
        unwritten = self._unwritten
        unwritten.staged = [self._blocks.stage(*added) for added in unwritten.added]
        redated = [_redated(*changed) for changed in unwritten.outcomes]
        return Undo(self._parked.unparked, Redated.concat([Redated.empty(), *redated]))

    def write(self) -> None:
        """Store the step's changes. Call in this writer's turn, after `stage`."""
        unwritten = self._unwritten
        self._unwritten = _Unwritten()
        if meanwhile := self._keys.follow():
            for transactions, _ in unwritten.added:
                if np.isin(transactions.key, meanwhile.records["key"]).any():
                    raise WriteConflict("Another worker has just scored the same transaction")
        self._parked.write()
        for transactions, outcomes in unwritten.outcomes:
            if not self._blocks.set_outcomes(transactions.row_id, outcomes, transactions.outcomes):
                raise WriteConflict("Another worker has just labelled the same transaction")
            self.reviews.follow(transactions, outcomes.status)
        for (transactions, _), append in zip(unwritten.added, unwritten.staged, strict=True):
            heads = append()
            transactions.row_id = heads.row_ids
            self._keys.add(heads)
        for labels in unwritten.logged:
            self._label_log.append(labels, self._last_step() + 1)
        if expired := self._blocks.prune(unwritten.expiry):
            self._label_log.prune(expired.stop * SIZE)
            self.reviews.prune(expired.stop * SIZE)
            self._keys.sweep(expired)
        self._match(unwritten)

    def _match(self, unwritten: _Unwritten) -> None:
        """Wake the labels whose transactions are here now. As this is done in turns, no two miss each other."""
        if (unwritten.added or unwritten.unmatched_keys) and self._parked.has_unmatched():
            keys = [self.find(each, unwritten.expiry).key for each in unwritten.unmatched_keys]
            keys += [transactions.key for transactions, _ in unwritten.added]
            self._parked.match(np.concatenate(keys))


def _redated(transactions: ScoredTransactions, after: Outcomes) -> Redated:
    """A first label is undone by its change of status, which leaves few."""
    before = transactions.outcomes
    is_first = (before.label_time == -np.inf) & (before.status != after.status)
    differs = (before.label_time != after.label_time) | (before.source != after.source)
    return Redated(transactions.row_id, before)[differs & ~is_first]

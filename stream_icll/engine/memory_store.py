"""The transaction store for a run that need not outlive its process."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Buffer, Columns, column
from stream_icll.engine.records import Details, LoggedLabels, Outcomes, ScoredTransactions
from stream_icll.features.listing import Feature
from stream_icll.hashtable import NO_ROW, HashTable
from stream_icll.jit import jit
from stream_icll.schema.labels import Labels, Status

EXPIRED_SHARE = 0.2  # of the rows, at which they are deleted: that moves all the others, so it should be rare


@dataclass
class _Rows(Columns):
    """Transactions, with what it takes to search them."""

    transactions: ScoredTransactions = column(ScoredTransactions)
    earlier_row_id: np.ndarray = column(np.int64)  # with the same key, or NO_ROW
    latest_time: np.ndarray = column(np.float64)  # up to and including this row


@dataclass
class _HeldDetails(Columns):
    """The details of some rows."""

    row_id: np.ndarray = column(np.int64)
    details: Details = column(Details)


@dataclass
class _ParkedLabels(Columns):
    """Labels that wait."""

    labels: Labels = column(Labels)
    unmatched: np.ndarray = column(np.bool_)
    parked_at: np.ndarray = column(np.float64)


@jit
def _link(latest: np.ndarray, slots: np.ndarray, row_ids: np.ndarray) -> np.ndarray:
    """Make each row the latest of its key. Returns the one that was."""
    earlier = np.empty_like(row_ids)
    for i, slot in enumerate(slots):
        earlier[i] = latest[slot, 0]
        latest[slot, 0] = row_ids[i]
    return earlier


class MemoryTransactionStore:
    """A `TransactionStore` whose row ids count the rows from 0, and are set in the table that is added.

    Details are most of a row, and are only ever read for alerts, rules and frauds. A caller that knows the keys of
    all the frauds to come can give them as `fraud_keys`, and the others' are then not held. That reaches no score.
    """

    def __init__(self, fraud_keys: np.ndarray | None = None) -> None:
        self._rows = Buffer(_Rows.empty())
        self._details = Buffer(_HeldDetails.empty())
        self._latest = HashTable(blank=np.full(1, NO_ROW))  # each key's latest row id
        self._parked = _ParkedLabels.empty()
        self._logged = LoggedLabels.empty()
        self._features: list[Feature] = []
        self._first_row_id = 0  # that is still held
        self._first_waiting = [0, 0]  # no earlier row id is waiting; or waiting and not quiet
        self._latest_time = -np.inf
        self._lateness = 0.0  # by which any row has been older than one before it
        self._fraud_keys = None
        if fraud_keys is not None:
            self._fraud_keys = HashTable(blank=np.zeros(1, np.int8))
            self._fraud_keys.add(fraud_keys)

    def add(self, transactions: ScoredTransactions, details: Details) -> None:
        if not len(transactions):
            return
        row_ids = self._first_row_id + len(self._rows.rows) + np.arange(len(transactions))
        transactions.row_id = row_ids
        slots = self._latest.add(transactions.key)
        earlier = _link(self._latest.values, slots, row_ids)
        latest_time = np.maximum(np.maximum.accumulate(transactions.time), self._latest_time)
        self._latest_time = latest_time[-1]
        self._lateness = max(self._lateness, (latest_time - transactions.time).max())
        self._rows.put(_Rows(transactions, earlier, latest_time))

        held = _HeldDetails(row_ids, details)
        if self._fraud_keys is not None:
            is_noted = transactions.decisions.alert | details.rules.astype(bool)
            held = held[is_noted | (self._fraud_keys.find(transactions.key) != NO_ROW)]
        self._details.put(held)
        if len(self._parked):
            self._parked.unmatched &= ~np.isin(self._parked.labels.key, transactions.key)

    def find(self, keys: np.ndarray, since: float) -> ScoredTransactions:
        rows = self._rows.rows
        slots = self._latest.find(keys)
        row_ids = self._latest.values[slots[slots != NO_ROW], 0]
        if not len(row_ids):
            return ScoredTransactions.empty()
        found = []
        while len(at := row_ids[row_ids >= self._first_row_id] - self._first_row_id):
            found.append(at)
            row_ids = rows.earlier_row_id[at]
        at = np.sort(np.concatenate(found))
        distinct = np.diff(at, prepend=-1) > 0
        return rows.transactions[at[distinct & (rows.transactions.time[at] >= since)]]

    def details(self, transactions: ScoredTransactions) -> Details:
        held = self._details.rows
        at = np.searchsorted(held.row_id, transactions.row_id)
        assert (held.row_id[at] == transactions.row_id).all(), "a fraud was not among the fraud_keys"
        return held.details[at]

    def waiting(self, before: float, most: int) -> ScoredTransactions:
        return self._waiting(before, most, unless_quiet=False)

    def unquiet(self, before: float, most: int) -> ScoredTransactions:
        return self._waiting(before, most, unless_quiet=True)

    def _waiting(self, before: float, most: int, *, unless_quiet: bool) -> ScoredTransactions:
        transactions = self._rows.rows.transactions
        start = max(0, self._first_waiting[unless_quiet] - self._first_row_id)
        end = start + np.searchsorted(self._rows.rows.latest_time[start:], before + self._lateness)
        outcomes = transactions.outcomes[start:end]
        at = start + np.flatnonzero((outcomes.status == Status.WAITING) & ~(outcomes.is_quiet & unless_quiet))
        self._first_waiting[unless_quiet] = int(self._first_row_id + (at[0] if len(at) else end))
        return transactions[at[transactions.time[at] < before][:most]]

    def set_outcomes(self, transactions: ScoredTransactions, outcomes: Outcomes) -> None:
        at = transactions.row_id - self._first_row_id
        stored = self._rows.rows.transactions.outcomes.flat()
        for name, values in outcomes.flat().items():
            stored[name][at] = values
        approved = transactions.row_id[
            (outcomes.status == Status.WAITING) & (transactions.outcomes.status != Status.WAITING)
        ]
        self._first_waiting = [int(approved.min(initial=first)) for first in self._first_waiting]

    def log_labels(self, labels: LoggedLabels) -> None:
        kept = self._logged[self._logged.row_id >= self._first_row_id]
        self._logged = LoggedLabels.concat([kept, labels])

    def logged_labels(self, row_ids: np.ndarray) -> LoggedLabels:
        return self._logged[np.isin(self._logged.row_id, row_ids)] if len(self._logged) else self._logged

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        parked = _ParkedLabels(labels, np.full(len(labels), unmatched), np.full(len(labels), float(now)))
        self._parked = _ParkedLabels.concat([self._parked, parked])

    def unpark(self, before: float, most: int) -> Labels:
        parked = self._parked
        if not len(parked):
            return parked.labels
        due = np.flatnonzero(~parked.unmatched & (parked.labels.time < before))
        due = np.sort(due[np.argsort(parked.labels.time[due], kind="stable")[:most]])
        self._parked = parked[np.delete(np.arange(len(parked)), due)]
        return parked.labels[due]

    def prune(self, before: float, now: float) -> int:
        self._prune_rows(before)
        parked = self._parked
        if not len(parked):
            return 0
        # Labels that came before the first transaction only begin to age with it.
        parked.parked_at[parked.parked_at == -np.inf] = now
        self._parked = parked[parked.parked_at >= before]
        return len(parked) - len(self._parked)

    def _prune_rows(self, before: float) -> None:
        count = len(self._rows.rows)
        expired = int(np.searchsorted(self._rows.rows.latest_time, before))
        if expired > EXPIRED_SHARE * count:
            self._first_row_id += expired
            self._rows.keep(np.arange(expired, count))
            self._latest.keep(self._latest.values[: self._latest.size, 0] >= self._first_row_id)
            self._details.keep(self._details.rows.row_id >= self._first_row_id)

    def register(self, features: Sequence[Feature]) -> Sequence[Feature]:
        listed = set(self._features)
        self._features += [feature for feature in features if feature not in listed]
        return self._features

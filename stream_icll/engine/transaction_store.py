"""Where transactions wait for their labels, and labels for their transactions or their time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from stream_icll.columns import Buffer
from stream_icll.engine.records import Details, Entries
from stream_icll.errors import UserError
from stream_icll.features.featurizer import Column
from stream_icll.hashtable import NO_ROW, Table, locate
from stream_icll.schema.labels import Labels, Status


class Ledger(Protocol):
    def add(self, entries: Entries, details: Details) -> None: ...

    def find(self, keys: np.ndarray) -> Entries:
        """The entries with any of these keys, oldest first."""

    def details(self, entries: Entries) -> Details: ...

    def waiting(self, before: float, most: int) -> Entries:
        """The oldest entries without a label."""

    def mark(self, entries: Entries, status: np.ndarray, known: np.ndarray) -> None:
        """Give these entries, as they were found, a new status and the time that it became known."""

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        """Keep labels until their time comes or, if `unmatched`, until their transaction does."""

    def unpark(self, before: float, most: int) -> Labels: ...

    def prune(self, before: float, now: float) -> int:
        """Forget what is older than this. Returns how many labels never found their transaction."""

    def register(self, known: Sequence[Column], new: Sequence[Column]) -> Sequence[Column]:
        """Agree on the order of the columns with whoever shares this ledger."""


@dataclass
class _Held(Details):
    place: np.ndarray


class MemoryLedger:
    """For a run that need not outlive its process. It holds details only for alerts and keys that it `expect`s."""

    def __init__(self) -> None:
        self._entries, self._added, self._settled = Buffer(Entries.empty()), 0, 0
        self._latest = Table(blank=np.zeros(1, np.int64))  # a key's place
        self._expected = Table(blank=np.zeros(1, np.int8))
        self._details = Buffer(_Held.empty())
        self._timed = self._unmatched = Labels.empty()

    def expect(self, keys: np.ndarray) -> None:
        """Name the transactions that a label will call fraud. It saves memory, and reaches no score."""
        self._expected.add(keys)

    def _rows(self, places: Any) -> Any:
        return places - (self._added - len(self._entries.rows))

    def add(self, entries: Entries, details: Details) -> None:
        entries.place = np.arange(self._added, self._added + len(entries))
        self._entries.put(entries)
        self._added += len(entries)
        at = self._latest.add(entries.key)
        self._latest.values[at, 0] = entries.place
        held = entries.alert | (self._expected.find(entries.key) != NO_ROW)
        self._details.put(_Held.of(details[held], place=entries.place[held]))
        if len(self._unmatched):
            matched = self._latest.find(self._unmatched.key) != NO_ROW
            self._timed = Labels.concat([self._timed, self._unmatched[matched]])
            self._unmatched = self._unmatched[~matched]

    def find(self, keys: np.ndarray) -> Entries:
        at = self._latest.find(keys)
        places = np.sort(self._latest.values[at[at != NO_ROW], 0])
        return self._entries.rows[self._rows(places[np.diff(places, prepend=-1) > 0])]

    def details(self, entries: Entries) -> Details:
        held = self._details.rows
        if ((at := locate(entries.place, held.place)) == NO_ROW).any():
            raise UserError(
                "An id occurs twice, and only its later row is labelled fraud;"
                " give each transaction one row and an id of its own"
            )
        return held[at]

    def waiting(self, before: float, most: int) -> Entries:
        rows, start = self._entries.rows, max(0, self._rows(self._settled))
        end = start + np.searchsorted(rows.time[start:], before)
        at = start + np.flatnonzero(rows.status[start:end] == Status.WAITING)[:most]
        self._settled = int(self._added - len(rows) + (at[0] if len(at) else end))
        return rows[at]

    def mark(self, entries: Entries, status: np.ndarray, known: np.ndarray) -> None:
        rows, at = self._entries.rows, self._rows(entries.place)
        rows.status[at], rows.known[at] = status, known

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        if unmatched:
            self._unmatched = Labels.concat([self._unmatched, labels])
        else:
            self._timed = Labels.concat([self._timed, labels])

    def unpark(self, before: float, most: int) -> Labels:
        due = self._timed.known < before
        labels, self._timed = self._timed[due], self._timed[~due]
        return labels

    def prune(self, before: float, now: float) -> int:
        rows = self._entries.rows
        old = np.searchsorted(rows.time, before)
        if old <= len(rows) // 5:
            return 0
        first = self._added - len(rows) + old
        self._entries.keep(np.arange(old, len(rows)))
        self._latest.keep(self._latest.values[: self._latest.size, 0] >= first)
        self._details.keep(self._details.rows.place >= first)
        unmatched = len(self._unmatched)
        self._unmatched = self._unmatched[self._unmatched.known >= before]
        return unmatched - len(self._unmatched)

    def register(self, known: Sequence[Column], new: Sequence[Column]) -> Sequence[Column]:
        return [*known, *new]

"""Rows of numbers looked up by 64-bit hashes."""

import numpy as np

from stream_icll.columns import compact
from stream_icll.hashing import scramble
from stream_icll.jit import inner, jit

NO_KEY = 0
NO_ROW = -1
LAST_SEEN = 0  # the column by which rows are evicted


@inner
def _slot_of(slots: np.ndarray, stored: np.ndarray, key: np.uint64) -> np.int64:
    """The slot that holds the key's row, or the free one in which it belongs."""
    mask = len(slots) - 1
    slot = np.int64(key >> np.uint64(1)) & mask
    while slots[slot] != NO_ROW and stored[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@inner
def row_of(index: tuple, key: np.uint64) -> int:
    """For compiled loops, given a table's `index`."""
    slots, stored = index
    return slots[_slot_of(slots, stored, key)]


@jit
def _probe(
    slots: np.ndarray, stored: np.ndarray, size: int, keys: np.ndarray, add: bool, rows: np.ndarray
) -> int:
    """Write each key's row. Returns the table's size afterwards."""
    # Most keys are in their first slot. Looking there takes no branch, so the CPU waits for many reads at once.
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        rows[i] = slots[(keys[i] >> np.uint64(1)) & mask]
    for i in range(len(keys)):
        rows[i] |= -np.int32(stored[max(rows[i], 0)] != keys[i])

    for i, key in enumerate(keys):
        if rows[i] != NO_ROW or key == NO_KEY:
            continue
        slot = _slot_of(slots, stored, key)
        if add and slots[slot] == NO_ROW:
            slots[slot] = size
            stored[size] = key
            size += 1
        rows[i] = slots[slot]
    return size


@jit
def _locate(slots: np.ndarray, keys: np.ndarray, among: np.ndarray, rows: np.ndarray) -> None:
    for row, key in enumerate(among):
        slots[_slot_of(slots, among, key)] = row
    for i, key in enumerate(keys):
        rows[i] = slots[_slot_of(slots, among, key)]


def locate(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each key last occurs, or NO_ROW. Keys are any whole numbers: scrambled, consecutive ones do not clump."""
    rows = np.empty(len(keys), np.int64)
    slots = np.full(2 << (len(among) + 1).bit_length(), NO_ROW, np.int32)
    _locate(slots, scramble(keys, 0), scramble(among, 0), rows)
    return rows


class HashTable:
    """Open addressing over dense arrays, so that compiled loops can work on `values`.

    >>> table = HashTable(blank=np.zeros(1))
    >>> table.add(np.array([7, 9, 7], np.uint64)).tolist(), table.find(np.array([9, 5], np.uint64)).tolist()
    ([0, 1, 0], [1, -1])
    """

    def __init__(self, blank: np.ndarray) -> None:
        self._blank = blank
        self.size = 0
        self.fill(np.empty(0, np.uint64), np.empty((0, len(blank)), blank.dtype))

    @property
    def index(self) -> tuple[np.ndarray, np.ndarray]:
        return self._slots, self._keys

    @property
    def keys(self) -> np.ndarray:
        """By row."""
        return self._keys[: self.size]

    def find(self, keys: np.ndarray) -> np.ndarray:
        return self._rows_of(keys, add=False)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The row of each key; a new key gets a blank one."""
        if self.size + keys.size > len(self._keys):
            self.fill(self.keys, self.values[: self.size], spare=keys.size)
        before = self.size
        rows = self._rows_of(keys, add=True)
        if self.size > before:
            self.values[before : self.size] = self._blank
        return rows

    def _rows_of(self, keys: np.ndarray, *, add: bool) -> np.ndarray:
        rows = np.empty(keys.shape, np.int32)
        if keys.size:
            self.size = _probe(self._slots, self._keys, self.size, keys.ravel(), add, rows.ravel())
        return rows

    def keep(self, rows: np.ndarray) -> None:
        self._reindex(compact([self._keys, self.values], rows))

    def evict(self, limit: int) -> None:
        """Once over the limit, drop the longest idle rows: a fifth of it, so that this happens rarely."""
        if self.size > limit:
            dropped = self.size - limit * 4 // 5
            by_idleness = np.argpartition(self.values[: self.size, LAST_SEEN], dropped)
            self.keep(np.sort(by_idleness[dropped:]))

    def fill(self, keys: np.ndarray, values: np.ndarray, spare: int = 0) -> None:
        """Replace the content."""
        capacity = (len(keys) + spare) * 3 // 2 + 16
        self._slots = np.empty(1 << (capacity * 3 // 2).bit_length(), np.int32)
        self._keys = np.zeros(capacity, np.uint64)
        self._keys[: len(keys)] = keys
        self.values = np.zeros((capacity, len(self._blank)), self._blank.dtype)
        self.values[: len(keys)] = values
        self._reindex(len(keys))

    def _reindex(self, size: int) -> None:
        self._slots[:] = NO_ROW
        self.size = 0
        self._rows_of(self._keys[:size], add=True)

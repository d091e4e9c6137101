"""Which blocks hold a transaction's key.

Keys are hashes, so a step that filed its own would write a page of the index for each. They wait in memory instead,
while a cursor goes round the range of keys, one notch for each new block, and files those that it passes. What is
still unfiled follows from the last block's number, so a restart or another worker rebuilds it from the blocks.
"""

import numpy as np

from stream_icll.jit import jit
from stream_icll.state.blocks import SIZE, Blocks
from stream_icll.state.database import Database

NOTCHES = 8_192  # in one round of the cursor; a power of two
SWEEPS = 4  # of the index for expired keys, in the time that a transaction is kept


@jit
def _merge(old: np.ndarray, new: np.ndarray, last: int, notches: int) -> tuple[np.ndarray, np.ndarray]:
    """Join two sorted lists of (key, block). Returns those that the cursor has yet to pass, and the others."""
    merged, kept, passed, i, j = np.empty((len(old) + len(new), 2), np.int64), 0, 0, 0, 0
    while i < len(old) or j < len(new):
        if j == len(new) or (i < len(old) and old[i, 0] <= new[j, 0]):
            key, block, i = old[i, 0], old[i, 1], i + 1
        else:
            key, block, j = new[j, 0], new[j, 1], j + 1
            if j < len(new) and new[j, 0] == key and new[j, 1] == block:  # a reused id
                continue
        notch = (key >> 32) * notches >> 32
        if block + ((notch - block) & (notches - 1)) > last:
            at, kept = kept, kept + 1
        else:
            at, passed = len(merged) - 1 - passed, passed + 1
        merged[at, 0], merged[at, 1] = key, block
    return merged[:kept], merged[kept:][::-1]


@jit
def _look_up(pairs: np.ndarray, keys: np.ndarray) -> list[int]:
    blocks, stored = [], pairs[:, 0]
    for key in keys:
        at = np.searchsorted(stored, key)
        while at < len(stored) and stored[at] == key:
            blocks.append(pairs[at, 1])
            at += 1
    return blocks


class Keys:
    def __init__(self, database: Database, blocks: Blocks) -> None:
        self._db, self._blocks = database, blocks
        self._unfiled, self._last = np.empty((0, 2), np.int64), 0

    def blocks_of(self, keys: np.ndarray) -> np.ndarray:
        """Of the blocks that have been followed. Some may have expired."""
        signed = np.sort(keys.view(np.int64))
        query = "SELECT DISTINCT block FROM icll_keys WHERE key {among} AND block <= ?"
        filed = self._db.all(query, self._db.listed(signed), self._last)
        return np.array([*_look_up(self._unfiled, signed), *(block for (block,) in filed)], np.int64)

    def follow(self) -> None:
        """Catch up with the blocks that others wrote."""
        if (last := self._blocks.last()) > self._last:
            self._read(max(self._last, last - NOTCHES))

    def file(self) -> None:
        """Call in this writer's turn, on blocks that it appended after a `follow`."""
        if len(passed := self._read(self._last)):
            self._db.insert("icll_keys", *passed.T.tolist())

    def _read(self, after: int) -> np.ndarray:
        shelf = self._blocks.after(after)
        new = np.column_stack([shelf.heads["key"].view(np.int64), shelf.places // SIZE])
        new, self._last = new[np.argsort(new[:, 0], kind="stable")], shelf.numbers[-1]
        self._unfiled, passed = _merge(self._unfiled, new, self._last, NOTCHES)
        return passed

    def sweep(self, expired: range) -> None:
        """Drop expired keys from as much of the index as these blocks pay for."""
        period = 1 << max(NOTCHES, (self._last - expired.start) // SWEEPS).bit_length()
        start = expired.start % period
        for first, end in ((start, start + len(expired)), (0, start + len(expired) - period)):
            if end > first:
                low, high = (min(notch, period) * 2**64 // period - 2**63 for notch in (first, end))
                self._db.run(
                    "DELETE FROM icll_keys WHERE key BETWEEN ? AND ? AND block < ?",
                    low,
                    high - 1,
                    expired.stop,
                )

"""Which blocks hold a transaction's key.

Keys are hashes, so a step that stored its own would write a page of the index for each. They wait in memory instead,
while a cursor goes round the range of keys, one slice for each new block, and stores those that it passes. What is
still in memory follows from the last block's number, so a restart or another worker rebuilds it from the blocks.
"""

import numpy as np

from stream_icll.jit import jit
from stream_icll.state.blocks import SIZE, BlockTable, Heads
from stream_icll.state.database import Database

# In one round of the cursor; a power of two. It is part of the stored format, and keeps about 130,000 keys in memory.
SLICES = 8_192
# Passes over the index for expired keys while a transaction is kept, so at most a quarter of the keys are dead.
SWEEPS = 4


@jit
def _merge(old: np.ndarray, new: np.ndarray, last_block: int, slices: int) -> tuple[np.ndarray, np.ndarray]:
    """Join two sorted lists of (key, block). Returns those that the cursor has yet to pass, and the others."""
    # Filled with the former from its start, and with the latter from its end.
    merged = np.empty((len(old) + len(new), 2), np.int64)
    ahead = passed = 0
    i = j = 0
    while i < len(old) or j < len(new):
        if j == len(new) or (i < len(old) and old[i, 0] <= new[j, 0]):
            key = old[i, 0]
            block = old[i, 1]
            i += 1
        else:
            key = new[j, 0]
            block = new[j, 1]
            j += 1
            if j < len(new) and new[j, 0] == key and new[j, 1] == block:  # a reused id
                continue
        key_slice = (key >> 32) * slices >> 32
        passed_at_block = block + ((key_slice - block) & (slices - 1))
        if passed_at_block > last_block:
            at = ahead
            ahead += 1
        else:
            passed += 1
            at = len(merged) - passed
        merged[at, 0] = key
        merged[at, 1] = block
    return merged[:ahead], merged[len(merged) - passed :][::-1]


def compile_loops() -> None:
    pairs = np.zeros((2, 2), np.int64)
    _merge(pairs, pairs, 0, SLICES)


class KeyIndex:
    """The index of the blocks that this writer has appended or followed."""

    def __init__(self, database: Database, blocks: BlockTable) -> None:
        self._db = database
        self._blocks = blocks
        self._in_memory = np.empty((0, 2), np.int64)
        self._last_block = 0

    def blocks_of(self, keys: np.ndarray) -> np.ndarray:
        """Some may have expired."""
        signed = np.sort(keys.view(np.int64))
        query = "SELECT DISTINCT block FROM icll_keys WHERE key {among} AND block <= ?"
        stored = [block for (block,) in self._db.all(query, self._db.listed(signed), self._last_block)]
        held_keys, held_blocks = self._in_memory.T
        first = held_keys.searchsorted(signed)
        counts = held_keys.searchsorted(signed, "right") - first
        at = np.arange(counts.sum()) + (first + counts - counts.cumsum()).repeat(counts)
        return np.append(held_blocks[at], np.array(stored, np.int64))

    def follow(self) -> Heads | None:
        """Catch up with the blocks that others wrote, and return the latest of them."""
        last = self._blocks.last()
        if last <= self._last_block:
            return None
        heads = self._blocks.heads_after(max(self._last_block, last - SLICES))
        self._take_in(heads)
        return heads

    def add(self, heads: Heads) -> None:
        """Call in this writer's turn, with blocks that it appended after a `follow`."""
        passed = self._take_in(heads)
        if len(passed):
            self._db.insert("icll_keys", key=passed[:, 0].tolist(), block=passed[:, 1].tolist())

    def _take_in(self, heads: Heads) -> np.ndarray:
        """Returns the (key, block) pairs that the cursor has passed meanwhile."""
        new = np.column_stack([heads.records["key"].view(np.int64), heads.row_ids // SIZE])
        new = new[np.argsort(new[:, 0], kind="stable")]
        self._last_block = heads.numbers[-1]
        self._in_memory, passed = _merge(self._in_memory, new, self._last_block, SLICES)
        return passed

    def sweep(self, expired: range) -> None:
        """Drop expired keys from as much of the index as these blocks pay for."""
        period = 1 << max(SLICES, (self._last_block - expired.start) // SWEEPS).bit_length()
        start = expired.start % period
        end = start + len(expired)
        for first, last in ((start, min(end, period)), (0, min(end - period, period))):  # it may wrap round
            if last > first:
                low = first * 2**64 // period - 2**63
                high = last * 2**64 // period - 2**63 - 1
                self._db.run(
                    "DELETE FROM icll_keys WHERE key BETWEEN ? AND ? AND block < ?", low, high, expired.stop
                )

"""Learned encodings of categories: how common each is, and how often it was fraud."""

from math import exp, log, nan

import numpy as np

from stream_icll.durations import DAY
from stream_icll.features.table import NO_ROW, Table
from stream_icll.jit import jit

SCALE = 180 * DAY  # over which counts decay
LAST_SEEN, COUNT, FRAUDS = range(3)
NEVER_SEEN = log(1e-9)
TRAFFIC = np.ones(1, np.uint64)  # the key under which all transactions are counted


@jit
def _count(memory: np.ndarray, row: int, time: float) -> float:
    """Add one transaction, and return how many came before."""
    if time > memory[row, LAST_SEEN]:
        decay = exp((memory[row, LAST_SEEN] - time) / SCALE)
        memory[row, LAST_SEEN] = time
        memory[row, COUNT] *= decay
        memory[row, FRAUDS] *= decay
    memory[row, COUNT] += 1
    return memory[row, COUNT] - 1


@jit
def encode(count: float, frauds: float, traffic: float) -> tuple[float, float]:
    """A category's log share of traffic, and its fraud rate."""
    return max(log(count / (traffic + 1) + 1e-30), NEVER_SEEN), frauds / (count + 1)


@jit
def _advance(
    memory: np.ndarray, everything: int, rows: np.ndarray, time: np.ndarray, verdicts: tuple, out: np.ndarray
) -> None:
    before, fraud, past_rows = verdicts
    v = 0
    for i in range(len(rows) + 1):
        while v < len(before) and before[v] <= i:
            for row in past_rows[v]:
                if row != NO_ROW:
                    memory[row, FRAUDS] = max(0.0, memory[row, FRAUDS] + fraud[v])
            v += 1
        if i == len(rows):
            break
        traffic = _count(memory, everything, time[i])
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                count = _count(memory, row, time[i])
                out[i, j, 0], out[i, j, 1] = encode(count, memory[row, FRAUDS], traffic)


class Categories:
    """Two features a column, however many values it takes. All columns share one table, and so one limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.table = Table(blank=np.array([-np.inf, 0.0, 0.0]))

    def advance(
        self, keys: np.ndarray, time: np.ndarray, before: np.ndarray, fraud: np.ndarray, past_keys: np.ndarray
    ) -> np.ndarray:
        """Take in a batch, with changes to the frauds between its rows. Returns features by row and column."""
        rows, everything = self.table.add(keys), self.table.add(TRAFFIC)[0]
        features = np.full((*keys.shape, 2), nan, np.float32)
        _advance(self.table.values, everything, rows, time, (before, fraud, self.table.find(past_keys)), features)
        self.table.evict(self.limit)
        return features

"""Learned encodings of categories: how common each is, and how often it was fraud."""

from math import exp, log, nan

import numpy as np

from stream_icll.durations import DAY
from stream_icll.features.histories import Verdicts
from stream_icll.hashtable import NO_KEY, NO_ROW, Table, row_of
from stream_icll.jit import jit

SCALE = 180 * DAY  # over which counts decay
PRIOR = 10.0  # transactions that a category needs for its own fraud rate to count half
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
def _encode(count: float, frauds: float, traffic: float, all_frauds: float) -> tuple[float, float]:
    """A category's log share of traffic, and its fraud rate, drawn towards the stream's."""
    share = max(log(count / (traffic + 1) + 1e-30), NEVER_SEEN)
    return share, (frauds + PRIOR * all_frauds / (traffic + 1)) / (count + PRIOR)


@jit
def _advance(
    memory: np.ndarray, everything: int, rows: np.ndarray, time: np.ndarray, verdicts: tuple, out: np.ndarray
) -> None:
    before, fraud, past_rows = verdicts
    v = 0
    for i in range(len(rows) + 1):
        while v < len(before) and before[v] <= i:
            memory[everything, FRAUDS] = max(0.0, memory[everything, FRAUDS] + fraud[v])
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
                out[i, j, 0], out[i, j, 1] = _encode(
                    count, memory[row, FRAUDS], traffic, memory[everything, FRAUDS]
                )


@jit
def _peek(
    memory: np.ndarray, index: tuple, keys: np.ndarray, columns: np.ndarray, out: np.ndarray, at: np.ndarray
) -> None:
    keys, out, everything = np.atleast_2d(keys), np.atleast_2d(out), row_of(index, TRAFFIC[0])
    for i in range(len(keys)):
        for j, column in enumerate(columns):
            encoded = nan, nan
            if keys[i, column] != NO_KEY:
                row = row_of(index, keys[i, column])
                count, frauds = (0.0, 0.0) if row == NO_ROW else (memory[row, COUNT], memory[row, FRAUDS])
                encoded = _encode(count, frauds, memory[everything, COUNT], memory[everything, FRAUDS])
            out[i, at[2 * j]], out[i, at[2 * j + 1]] = encoded


class Categories:
    """Two features a column, however many values it takes. All columns share one table, and so one limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.table = Table(blank=np.array([-np.inf, 0.0, 0.0]))

    def advance(self, keys: np.ndarray, time: np.ndarray, verdicts: Verdicts) -> np.ndarray:
        """Take in a batch, with verdicts between its rows. Returns features by row and column."""
        rows, everything = self.table.add(keys), self.table.add(TRAFFIC)[0]
        features = np.full((*keys.shape, 2), nan, np.float32)
        on_fraud = verdicts.fraud != 0
        past = (verdicts.before[on_fraud], verdicts.fraud[on_fraud], self.table.find(verdicts.categories))
        _advance(self.table.values, everything, rows, time, past, features)
        self.table.evict(self.limit)
        return features

    def peek(self, keys: np.ndarray, columns: np.ndarray, features: np.ndarray, at: np.ndarray) -> None:
        """Encode these columns of a row, or of rows, into these of its features, and remember nothing."""
        _peek(self.table.values, self.table.index, keys, columns, features, at)

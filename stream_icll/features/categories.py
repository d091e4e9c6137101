"""Learned encodings of categories: how common each is, and how often it was fraud."""

from dataclasses import dataclass
from math import exp, inf, log, nan

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.durations import DAY
from stream_icll.features.counters import KeyedCounters
from stream_icll.hashtable import NO_KEY, NO_ROW, row_of
from stream_icll.jit import inner, jit

ASPECTS = ("share", "fraud_rate")  # the features of a category
DECAY_TIME = 180 * DAY  # long, since a rare category needs months to show a fraud rate
PRIOR = 10.0  # transactions that a category needs for its own fraud rate to count half
NEVER_SEEN = log(1e-9)  # a log share under that of any category that has been seen
TRAFFIC = np.ones(1, np.uint64)  # the key under which all transactions are counted
NO_PAIRS = np.empty((0, 2), np.uint64)

_BLANK = {"last_seen": -inf, "count": 0.0, "frauds": 0.0}
LAST_SEEN, COUNT, FRAUDS = range(len(_BLANK))


@dataclass
class CategoryLabels(Columns):
    """Past transactions that have come to be known as fraud, or have ceased to be."""

    first_row: np.ndarray = column(np.int32)  # of the batch, that may know of it
    fraud: np.ndarray = column(np.int8)  # +1 or -1
    time: np.ndarray = column(np.float64)  # the transaction's
    keys: np.ndarray = column(np.uint64, matrix=True)


@inner
def _count(memory: np.ndarray, row: int, time: float) -> float:
    """Add one transaction, and return how many came before."""
    if time > memory[row, LAST_SEEN]:
        decay = exp((memory[row, LAST_SEEN] - time) / DECAY_TIME)
        memory[row, LAST_SEEN] = time
        memory[row, COUNT] *= decay
        memory[row, FRAUDS] *= decay
    memory[row, COUNT] += 1
    return memory[row, COUNT] - 1


@inner
def _count_fraud(memory: np.ndarray, row: int, time: float, change: int) -> None:
    """It weighs what its transaction does by now, so that taking it back leaves nothing."""
    weight = exp(min(0.0, time - memory[row, LAST_SEEN]) / DECAY_TIME)
    memory[row, FRAUDS] = max(0.0, memory[row, FRAUDS] + change * weight)


@inner
def _encode(count: float, frauds: float, traffic: float, all_frauds: float) -> tuple[float, float]:
    """A category's log share of traffic, and its fraud rate, drawn towards the stream's."""
    share = max(log(count / (traffic + 1) + 1e-30), NEVER_SEEN)
    fraud_rate = (frauds + PRIOR * all_frauds / (traffic + 1)) / (count + PRIOR)
    return share, fraud_rate


@jit
def _advance(
    memory: np.ndarray, everything: int, rows: np.ndarray, time: np.ndarray, labels: tuple, out: np.ndarray
) -> None:
    first_row, fraud, past_time, labelled_rows = labels
    label = 0
    for i in range(len(rows) + 1):
        while label < len(first_row) and first_row[label] <= i:
            _count_fraud(memory, everything, past_time[label], fraud[label])
            for row in labelled_rows[label]:
                if row != NO_ROW:
                    _count_fraud(memory, row, past_time[label], fraud[label])
            label += 1
        if i == len(rows):
            break
        traffic = _count(memory, everything, time[i])
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                count = _count(memory, row, time[i])
                encoded = _encode(count, memory[row, FRAUDS], traffic, memory[everything, FRAUDS])
                out[i, j, 0], out[i, j, 1] = encoded


@jit
def _peek(
    memory: np.ndarray, index: tuple, keys: np.ndarray, columns: np.ndarray, out: np.ndarray, at: np.ndarray
) -> None:
    key_rows = np.atleast_2d(keys)
    out_rows = np.atleast_2d(out)
    everything = row_of(index, TRAFFIC[0])
    for i in range(len(key_rows)):
        for j, source in enumerate(columns):
            encoded = nan, nan
            if key_rows[i, source] != NO_KEY:
                row = row_of(index, key_rows[i, source])
                count = 0.0 if row == NO_ROW else memory[row, COUNT]
                frauds = 0.0 if row == NO_ROW else memory[row, FRAUDS]
                encoded = _encode(count, frauds, memory[everything, COUNT], memory[everything, FRAUDS])
            out_rows[i, at[2 * j]], out_rows[i, at[2 * j + 1]] = encoded


class Categories:
    """Two features a column, however many values it takes. All columns share one table, and so one limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.table = KeyedCounters(_BLANK)

    def advance(self, keys: np.ndarray, time: np.ndarray, labels: CategoryLabels) -> np.ndarray:
        """Take in a batch, with labels between its rows. Returns features by row, column and aspect."""
        features = np.full((*keys.shape, len(ASPECTS)), nan, np.float32)
        if keys.shape[1]:
            rows = self.table.add(keys)
            (everything,) = self.table.add(TRAFFIC)
            labelled = (labels.first_row, labels.fraud, labels.time, self.table.find(labels.keys))
            _advance(self.table.values, everything, rows, time, labelled, features)
            self.table.evict(self.limit)
        return features

    def learned_under(self, written: np.ndarray, folded: np.ndarray) -> np.ndarray:
        """Pairs of these keys whose first has counts, as it does in a state from before spellings were folded."""
        rows = self.table.find(written)
        at = np.flatnonzero((rows != NO_ROW) & (written != folded))
        at = at[self.table.values[rows[at], COUNT:].any(axis=1)]
        return np.unique(np.column_stack([written[at], folded[at]]), axis=0) if len(at) else NO_PAIRS

    def merge(self, pairs: np.ndarray) -> None:
        """Move the counts of each pair's first key to its second."""
        if not len(pairs):
            return
        for source, target in self.table.add(pairs).tolist():
            both = self.table.values[[source, target]]
            latest = both[:, LAST_SEEN].max()
            if latest > -inf:
                decay = np.exp((both[:, LAST_SEEN] - latest) / DECAY_TIME)
                self.table.values[target] = [latest, *(decay @ both[:, COUNT:])]
                self.table.values[source, COUNT:] = 0

    def peek(self, keys: np.ndarray, columns: np.ndarray, features: np.ndarray, at: np.ndarray) -> None:
        """Encode these columns of a row, or of rows, into these of its features, and remember nothing."""
        _peek(self.table.values, self.table.index, keys, columns, features, at)

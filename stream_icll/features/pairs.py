"""What two entities have done together: a card at a merchant, or a sender and a receiver."""

from math import exp, inf, isnan, nan

import numpy as np

from stream_icll.durations import DAY
from stream_icll.features.counters import KeyedCounters
from stream_icll.features.histories import EntityLabels
from stream_icll.features.labelled import HALF_YEAR, LARGEST_RATIO
from stream_icll.hashing import pair_keys
from stream_icll.hashtable import NO_ROW
from stream_icll.jit import inner, jit

# Each feature, as an analyst would say it of the pairing.
FEATURES = {
    "idle": "was last seen {value:ago}",
    "age": "was first seen {value:ago}",
    "count_day": "had {value:count} payments in the last day",
    "count": "had {value:count} payments in the last half year",
    "ratio": "has an amount {value:times} its usual one",
    "frauds": "had {value:count} frauds",
    "labelled_fraud_rate": "has a fraud rate of {value:share} among its labelled payments",
    # Only of the first two entities, which may be the same people in two roles.
    "reverse_idle": "was last seen the other way round {value:ago}",
    "reverse_frauds": "had {value:count} frauds the other way round",
}
_FEATURES = np.dtype([(name, np.float32) for name in FEATURES])
_BLANK = {
    "last_seen": -inf,
    "first_seen": inf,
    **dict.fromkeys(["count_day", "count", "usual", "frauds", "labels"], 0.0),
}


@inner
def _meet(past: np.recarray, out: np.recarray, time: float, amount: float) -> None:
    idle = max(0.0, time - past.last_seen)
    past.last_seen = max(past.last_seen, time)
    past.first_seen = min(past.first_seen, time)
    past.count_day = past.count_day * exp(-idle / DAY) + 1
    past.count = past.count * exp(-idle / HALF_YEAR) + 1
    out.idle = idle
    out.age = time - past.first_seen
    out.count_day = past.count_day
    out.count = past.count
    out.frauds = past.frauds
    if past.labels > 0:
        out.labelled_fraud_rate = past.frauds / past.labels
    if isnan(amount):
        return
    if past.usual > 0:
        out.ratio = amount / past.usual
        past.usual += (min(amount, LARGEST_RATIO * past.usual) - past.usual) / past.count
    else:
        past.usual = amount


@jit
def _advance(
    memory: np.ndarray,
    rows: np.ndarray,
    reverse_rows: np.ndarray,
    time: np.ndarray,
    amount: np.ndarray,
    labels: tuple,
    out: np.ndarray,
) -> None:
    first_row, fraud, clean, labelled_rows = labels
    n = 0
    for i in range(len(rows) + 1):
        while n < len(first_row) and first_row[n] <= i:
            for row in labelled_rows[n]:
                if row != NO_ROW:
                    memory[row].frauds = max(0.0, memory[row].frauds + fraud[n])
                    memory[row].labels = max(0.0, memory[row].labels + fraud[n] + clean[n])
            n += 1
        if i == len(rows):
            break
        # A row that is later in the batch has been given its place already, but has not been seen.
        if reverse_rows[i] != NO_ROW and memory[reverse_rows[i]].count:
            out[i, 0].reverse_idle = max(0.0, time[i] - memory[reverse_rows[i]].last_seen)
            out[i, 0].reverse_frauds = memory[reverse_rows[i]].frauds
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                _meet(memory[row], out[i, j], time[i], abs(amount[i]))


class PairHistories:
    """Of the pairs of entities at these positions, of which the first is that of the first two."""

    def __init__(self, pairs: list[tuple[int, int]], limit: int) -> None:
        self.limit = limit
        self.table = KeyedCounters(_BLANK)
        self._firsts = [first for first, _ in pairs]
        self._seconds = [second for _, second in pairs]

    def advance(
        self,
        entities: np.ndarray,
        mirrors: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        labels: EntityLabels,
    ) -> np.ndarray:
        """Take in a batch, with labels between its rows. Returns features by row, pair and name."""
        rows = self.table.add(self._keys(entities))
        reverse_rows = self.table.find(pair_keys(mirrors.take(0, axis=1), mirrors.take(1, axis=1)))
        features = np.full((*rows.shape, len(FEATURES)), nan, np.float32)
        labelled = (
            labels.first_row,
            labels.fraud,
            labels.clean,
            self.table.find(self._keys(labels.entities)),
        )
        _advance(
            self.table.records, rows, reverse_rows, time, amount, labelled, features.view(_FEATURES)[..., 0]
        )
        self.table.evict(self.limit)
        return features

    def _keys(self, entities: np.ndarray) -> np.ndarray:
        return pair_keys(entities.take(self._firsts, axis=1), entities.take(self._seconds, axis=1))

"""Samples of the stream that stay small however long it runs, and are about as good for any period up to now."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.columns import Buffer, Columns, column
from stream_icll.serialization import StateDict

# The latest so many are all kept. One with n times as many after it is kept with a probability of 1 in n.
WHOLE = 3_000
OLDEST = 100_000 * WHOLE  # so that a sample never has over some 40,000 rows


@dataclass
class Sampled(Columns):
    """Transactions, each with a size: 1, or its score, or how many frauds it stands for."""

    key: np.ndarray = column(np.uint64)
    time: np.ndarray = column(np.float64)
    amount: np.ndarray = column(np.float32)
    entities: np.ndarray = column(np.uint64, matrix=True)
    segments: np.ndarray = column(np.uint64, matrix=True)
    size: np.ndarray = column(np.float32)
    draw: np.ndarray = column(np.float32)  # uniform
    position: np.ndarray = column(np.float64)  # the total size of all that were offered before it
    weight: np.ndarray = column(np.float32)  # its size, over its probability of being here

    def between(self, start: float, end: float) -> Self:
        return self[(self.time >= start) & (self.time < end)]


class Sample:
    """In the order of offering. Rows that are held never change, so `rows` can be shared with a snapshot.

    A new row that is smaller than `least_whole` is kept only in proportion to its size.
    """

    def __init__(self, least_whole: float = 1.0, state: StateDict | None = None) -> None:
        self._youngest = WHOLE * least_whole
        self._buffer = Buffer(
            Sampled.from_flat(state["rows"]) if state and state["rows"] else Sampled.empty()
        )
        self.total: float = state["total"] if state else 0.0
        self._thinned_to: int = state["thinned_to"] if state else 0

    @property
    def rows(self) -> Sampled:
        return self._buffer.rows

    def offer(self, rows: Sampled) -> None:
        """Their positions and weights are set here."""
        if not len(rows):
            return
        sizes = rows.size.cumsum(dtype=float)
        rows.position = self.total + sizes - rows.size
        self.total += float(sizes[-1])
        self._buffer.put(self._thinned(rows))
        if len(self.rows) > self._thinned_to + 2 * WHOLE:
            self._buffer = Buffer(self._thinned(self.rows))
            self._thinned_to = len(self.rows)

    def remove(self, keys: np.ndarray) -> None:
        if len(keys):
            self._buffer = Buffer(self.rows[~np.isin(self.rows.key, keys)])

    def _thinned(self, rows: Sampled) -> Sampled:
        age = np.maximum(self.total - rows.position, self._youngest)
        probability = np.minimum(1, rows.size * WHOLE / age)
        kept = np.flatnonzero((rows.draw < probability) & (age < OLDEST))
        rows = rows[kept]
        rows.weight = (rows.size / probability[kept]).astype(np.float32)
        return rows

    def state(self) -> StateDict:
        return {
            "rows": self.rows.flat() if len(self.rows) else None,
            "total": self.total,
            "thinned_to": self._thinned_to,
        }

"""A floor under the scores of an entity that is far busier than any of its kind has been.

Trees give all that lies beyond their last split the same score, so without this they would need labels to see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.features.listing import Feature

LEAST_RECORD = 3  # payments in an hour
ALARMING = 10  # times the record, at which the floor is half of its highest
STEEPNESS = 4
HIGHEST_FLOOR = 0.85  # enough to alert, but it may be a sale, so under what one would block at


@dataclass(frozen=True)
class Surges:
    """Each kind of entity's highest hourly count among legitimate rows."""

    columns: np.ndarray
    records: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, np.intp), np.empty(0, np.float32))

    @classmethod
    def fit(cls, features: np.ndarray, rows: np.ndarray, names: Sequence[Feature]) -> Self:
        """On these rows of the matrix."""
        columns = np.flatnonzero([each.kind == "history" and each.aspect == "count_hour" for each in names])
        columns = columns[columns < features.shape[1]]
        records = np.fmax.reduce(features[np.ix_(rows, columns)], initial=-np.inf)
        return cls(columns[records > 0], np.maximum(records[records > 0], LEAST_RECORD))

    def floors(self, features: np.ndarray) -> np.ndarray:
        """By row and kind of entity; 0 under the record."""
        excess = features.take(self.columns, axis=1) / self.records
        power = (np.where(excess > 1, excess, 0) / ALARMING) ** STEEPNESS
        return HIGHEST_FLOOR * power / (1 + power)

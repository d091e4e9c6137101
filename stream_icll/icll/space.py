"""The space in which rows are near or far: the few features that say most about fraud, as standardised ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.icll.bins import BINS, to_bins
from stream_icll.imbalance.samplers import Rows

DIMENSIONS = 8


@dataclass(frozen=True)
class Space:
    columns: np.ndarray
    edges: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, sample: Rows, edges: np.ndarray) -> Self:
        """Pick, one at a time, the feature that explains most of what the earlier ones left of the label."""
        bins = to_bins(sample.features, edges)
        coarse = bins // 4 + (BINS // 4) * np.arange(bins.shape[1])
        sizes = np.bincount(coarse.ravel(), minlength=BINS // 4 * bins.shape[1]) + 5
        unexplained = sample.target - sample.target.mean()
        columns: list[int] = []
        for _ in range(min(DIMENSIONS, bins.shape[1])):
            sums = np.bincount(coarse.ravel(), unexplained.repeat(bins.shape[1]), len(sizes))
            explained = (sums**2 / sizes).reshape(bins.shape[1], -1).sum(axis=1)
            explained[columns] = -1
            columns.append(int(explained.argmax()))
            unexplained = unexplained - (sums / sizes)[coarse[:, columns[-1]]]
        return cls(
            np.array(columns), edges[columns], (1 / bins[:, columns].std(axis=0).clip(1)).astype(np.float32)
        )

    def points(self, features: np.ndarray) -> np.ndarray:
        return to_bins(np.take(features, self.columns, axis=1), self.edges) * self.scale

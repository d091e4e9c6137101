"""The space in which rows are near or far: the few features that say most about fraud, as standardised ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.icll.bins import BINS, to_bins
from stream_icll.imbalance.samplers import Rows
from stream_icll.serialization import StateDict

DIMENSIONS = 8  # with many more, features that say nothing about fraud would decide the distances
BINS_PER_GROUP = 4  # the sample is too small to give each single bin a fraud rate
PRIOR_ROWS = 5  # added to each group's size, so that a group of a few rows explains little


@dataclass(frozen=True)
class Space:
    """Projects rows of features to the points that clustering and SMOTE measure distances between."""

    columns: np.ndarray  # the chosen features
    edges: np.ndarray  # of their bins
    scale: np.ndarray  # one over the standard deviation of their bins

    @classmethod
    def fit(cls, sample: Rows, edges: np.ndarray) -> Self:
        bins = to_bins(sample.features, edges)
        columns = _select_features(bins, sample.target)
        spread = bins[:, columns].std(axis=0).clip(1)
        return cls(np.array(columns), edges[columns], (1 / spread).astype(np.float32))

    def points(self, features: np.ndarray) -> np.ndarray:
        return to_bins(np.take(features, self.columns, axis=1), self.edges) * self.scale

    def state(self) -> StateDict:
        return {"columns": self.columns, "edges": self.edges, "scale": self.scale}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        return cls(columns=state["columns"], edges=state["edges"], scale=state["scale"])


def _select_features(bins: np.ndarray, target: np.ndarray) -> list[int]:
    """Forward selection: pick, one at a time, the feature that explains most of the label's residual."""
    width = bins.shape[1]
    groups_per_feature = BINS // BINS_PER_GROUP
    # Groups are numbered across all features, so that one bincount sums them all.
    groups = bins // BINS_PER_GROUP + groups_per_feature * np.arange(width)
    sizes = np.bincount(groups.ravel(), minlength=groups_per_feature * width) + PRIOR_ROWS
    residual = target - target.mean()
    columns: list[int] = []
    for _ in range(min(DIMENSIONS, width)):
        sums = np.bincount(groups.ravel(), residual.repeat(width), len(sizes))
        explained = (sums**2 / sizes).reshape(width, -1).sum(axis=1)
        explained[columns] = -1
        best = int(explained.argmax())
        columns.append(best)
        residual = residual - (sums / sizes)[groups[:, best]]
    return columns

"""ICLL's clustering: which rows are borderline."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from stream_icll.jit import jit
from stream_icll.serialization import StateDict

BLOCK_ROWS = 256  # placed together: few enough to stay in the CPU's cache while every centroid passes


def ward_clusters(points: np.ndarray) -> np.ndarray:
    """Each row's cluster, from 0: Ward's tree, cut one standard deviation over the mean log height."""
    if len(points) < 2:
        return np.zeros(len(points), np.intp)
    tree = linkage(points, "ward")
    log_heights = np.log1p(tree[:, 2])
    tree[:, 2] = log_heights
    return fcluster(tree, log_heights.mean() + log_heights.std(), "distance") - 1


@dataclass(frozen=True)
class Clusters:
    """A sample's clusters, reduced to what placing other rows needs."""

    centroids: np.ndarray
    mixed: np.ndarray  # by cluster: whether it holds a rare row

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty((0, 0)), np.empty(0, bool))

    @classmethod
    def fit(cls, points: np.ndarray, rare: np.ndarray) -> Self:
        """Cluster finite points. Time and memory are quadratic in their number, so pass a bounded sample."""
        cluster = ward_clusters(points)
        sizes = np.bincount(cluster)
        sums = np.zeros((len(sizes), points.shape[1]))
        np.add.at(sums, cluster, points)
        return cls(centroids=sums / sizes[:, None], mixed=np.bincount(cluster, rare) > 0)

    def borderline(self, points: np.ndarray) -> np.ndarray:
        """Whether each row's nearest centroid is that of a mixed cluster."""
        if not self.mixed.any():
            return np.zeros(len(points), bool)
        centroids = self.centroids.astype(np.result_type(points, np.float32))
        to_mixed, to_pure = np.full((2, len(points)), np.inf, centroids.dtype)
        by_column = np.ascontiguousarray(points.T)
        _lower_to_nearest(by_column, centroids[self.mixed], to_mixed)
        _lower_to_nearest(by_column, centroids[~self.mixed], to_pure)
        return to_mixed <= to_pure

    def state(self) -> StateDict:
        return {"centroids": self.centroids, "mixed": self.mixed}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        return cls(centroids=state["centroids"], mixed=state["mixed"])


@jit
def _lower_to_nearest(by_column: np.ndarray, centroids: np.ndarray, least: np.ndarray) -> None:
    """Lower `least` to each row's squared distance from its nearest centroid. Inner loops run along the rows."""
    distance = np.empty(BLOCK_ROWS, least.dtype)
    for start in range(0, len(least), BLOCK_ROWS):
        best = least[start : start + BLOCK_ROWS]
        for centroid in centroids:
            for i in range(len(best)):
                distance[i] = 0
            for column in range(len(centroid)):
                values = by_column[column, start:]
                centre = centroid[column]
                for i in range(len(best)):
                    distance[i] += (values[i] - centre) * (values[i] - centre)
            for i in range(len(best)):
                best[i] = min(best[i], distance[i])

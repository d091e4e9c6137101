"""ICLL's clustering: which rows are borderline."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from stream_icll.jit import jit

BLOCK = 256  # rows placed together


def ward_clusters(points: np.ndarray) -> np.ndarray:
    """Each row's cluster, from 0: Ward's tree, cut one standard deviation over the mean log height."""
    if len(points) < 2:
        return np.zeros(len(points), np.intp)
    tree = linkage(points, "ward")
    tree[:, 2] = heights = np.log1p(tree[:, 2])
    return fcluster(tree, heights.mean() + heights.std(), "distance") - 1


@dataclass(frozen=True)
class Clusters:
    """A sample's clusters, reduced to what placing other rows needs."""

    centroids: np.ndarray
    mixed: np.ndarray  # by cluster: whether it holds a rare row

    @classmethod
    def fit(cls, points: np.ndarray, rare: np.ndarray) -> Self:
        """Cluster finite points. Time and memory are quadratic in their number, so pass a bounded sample."""
        cluster = ward_clusters(points)
        sizes = np.bincount(cluster)
        sums = np.zeros((len(sizes), points.shape[1]))
        np.add.at(sums, cluster, points)
        return cls(sums / sizes[:, None], np.bincount(cluster, rare) > 0)

    def borderline(self, points: np.ndarray) -> np.ndarray:
        """Whether each row's nearest centroid is that of a mixed cluster."""
        if not self.mixed.any():
            return np.zeros(len(points), bool)
        centroids = self.centroids.astype(np.result_type(points, np.float32))
        return _least_distance(points, centroids[self.mixed]) <= _least_distance(
            points, centroids[~self.mixed]
        )


@jit
def _least_distance(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Each row's squared distance to its nearest centroid. The inner loops run along rows, to vectorise."""
    least = np.full(len(points), np.inf, centroids.dtype)
    for start in range(0, len(points), BLOCK):
        by_column, best = np.ascontiguousarray(points[start : start + BLOCK].T), least[start : start + BLOCK]
        distance = np.empty_like(best)
        for centroid in centroids:
            distance[:] = 0
            for column, centre in enumerate(centroid):
                for i in range(len(best)):
                    distance[i] += (by_column[column, i] - centre) ** 2
            for i in range(len(best)):
                best[i] = min(best[i], distance[i])
    return least

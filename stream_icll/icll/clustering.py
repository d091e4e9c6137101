"""ICLL's clustering: which rows are borderline."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.jit import jit

BLOCK = 256  # rows placed together


def ward_clusters(points: np.ndarray) -> np.ndarray:
    """Each row's cluster, from 0: Ward's tree, cut one standard deviation over the mean log height."""
    if len(points) < 2:
        return np.zeros(len(points), np.intp)
    pairs, heights = _ward(np.array(points.T, np.float64, order="C"))
    heights = np.log1p(heights)
    root = np.arange(len(points))
    # From the top of the tree down, so that a keeper already knows its own root.
    for absorbed, keeper in pairs[heights <= heights.mean() + heights.std()][::-1].tolist():
        root[absorbed] = root[keeper]
    return np.unique(root, return_inverse=True)[1]


@dataclass(frozen=True)
class Clusters:
    """A sample's clusters, reduced to what placing other rows needs."""

    centroids: np.ndarray
    mixed: np.ndarray  # by cluster: whether it holds a rare row

    @classmethod
    def fit(cls, points: np.ndarray, rare: np.ndarray) -> Self:
        """Cluster finite points. Time is quadratic in their number, so pass a bounded sample."""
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


@jit
def _ward(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ward's merges, as (absorbed, keeper) rows, and their heights. Overwrites `centres`, by column and row.

    Follows nearest neighbours until two clusters are each other's, which Ward's method is sure to merge.
    Their distance depends only on centres and sizes, so no distance matrix is needed.
    """
    count = centres.shape[1]
    pairs, heights = np.empty((count - 1, 2), np.intp), np.empty(count - 1)
    rows, sizes, costs = np.arange(count), np.ones(count), np.empty(count)
    chain, length = np.zeros(count, np.intp), 0
    for merge in range(count - 1):
        cost = costs[: count - merge]
        if length == 0:
            chain[0], length = 0, 1
        while True:
            tip = chain[length - 1]
            _merge_costs(centres, sizes, tip, cost)
            # A tie goes to the previous link, or the chain could run in a circle.
            nearest = chain[length - 2] if length > 1 else int(tip == 0)
            least = cost[nearest]
            for other in range(len(cost)):
                if cost[other] < least:
                    nearest, least = other, cost[other]
            if length > 1 and nearest == chain[length - 2]:
                break
            chain[length], length = nearest, length + 1
        absorbed, keeper = min(tip, nearest), max(tip, nearest)
        pairs[merge, 0], pairs[merge, 1], heights[merge] = rows[absorbed], rows[keeper], np.sqrt(2 * least)
        sizes[keeper] += sizes[absorbed]
        for column in range(len(centres)):
            values = centres[column]
            values[keeper] += (values[absorbed] - values[keeper]) * sizes[absorbed] / sizes[keeper]
            _drop_first(values[absorbed : len(cost)])
        _drop_first(sizes[absorbed : len(cost)])
        _drop_first(rows[absorbed : len(cost)])
        length -= 2
        for link in range(length):
            chain[link] -= chain[link] > absorbed
    return pairs, heights


@jit
def _merge_costs(centres: np.ndarray, sizes: np.ndarray, tip: int, cost: np.ndarray) -> None:
    """Fill `cost` with the variance that merging `tip` with each cluster would add."""
    cost[:] = 0
    for column in range(len(centres)):
        values, centre = centres[column], centres[column, tip]
        for i in range(len(cost)):
            cost[i] += (values[i] - centre) ** 2
    size = sizes[tip]
    for i in range(len(cost)):
        cost[i] *= size * sizes[i] / (size + sizes[i])
    cost[tip] = np.inf


@jit
def _drop_first(values: np.ndarray) -> None:
    for i in range(len(values) - 1):
        values[i] = values[i + 1]

"""ICLL's clustering: which rows are borderline."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage


def ward_clusters(points: np.ndarray) -> np.ndarray:
    """Each row's cluster, from 0: Ward's tree, cut one standard deviation over the mean log height."""
    if len(points) < 2:
        return np.zeros(len(points), np.intp)
    tree = linkage(points, "ward")
    tree[:, 2] = heights = np.log1p(tree[:, 2])
    return fcluster(tree, heights.mean() + heights.std(), "distance") - 1

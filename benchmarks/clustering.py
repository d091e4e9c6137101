"""Time ICLLClassifier's clustering against scipy's, and measure its memory on a million rows."""

import resource
import sys
import time
from collections.abc import Callable

import click
import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score

from stream_icll import ICLLClassifier
from stream_icll.icll.clustering import ward_clusters

HELD_OUT = 20_000


def scipy_clusters(points: np.ndarray) -> np.ndarray:
    """The published way: Ward's method on the full distance matrix."""
    tree = linkage(pdist(points), "ward")
    tree[:, 2] = heights = np.log1p(tree[:, 2])
    return fcluster(tree, heights.mean() + heights.std(), "distance")


def split(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Synthetic training and test rows, about 2% of them in the minority."""
    X, y = make_classification(
        rows + HELD_OUT, columns, n_informative=columns // 2, weights=[0.985], random_state=0
    )
    return X[:rows], y[:rows], X[rows:], y[rows:]


def time_clustering(
    name: str, find_clusters: Callable[[np.ndarray], np.ndarray], rows: int, columns: int
) -> float:
    X, y, X_test, y_test = split(rows, columns)
    find_clusters(X[:100])  # compiling is paid once per installation
    start = time.perf_counter()
    cluster = find_clusters(X)
    seconds = time.perf_counter() - start

    borderline = np.isin(cluster, cluster[y == 1])
    score = np.ones(len(X_test))
    for points, target in (X, borderline), (X[borderline], y[borderline]):
        forest = RandomForestClassifier(random_state=0).fit(points, target)
        score *= forest.predict_proba(X_test) @ forest.classes_
    print(
        f"{name:<12} {rows:,} rows: {seconds:.2f} s, {len(np.unique(cluster)):,} clusters, "
        f"{borderline.sum():,} borderline, ROC AUC {roc_auc_score(y_test, score):.4f}"
    )
    return seconds


def measure_memory(rows: int, columns: int) -> None:
    X, y, X_test, y_test = split(rows, columns)
    layer = HistGradientBoostingClassifier()
    model = ICLLClassifier(layer, layer, random_state=0).fit(X, y)
    auc = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"fit on {rows:,} rows: the process peaks at {peak / 1e9:.2f} GB, ROC AUC {auc:.4f}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", default=20_000, help="Rows in the speed comparison.")
@click.option("--memory-rows", default=1_000_000, help="Rows in the memory check.")
@click.option("--columns", default=10, type=click.IntRange(min=4))
def main(rows: int, memory_rows: int, columns: int) -> None:
    measure_memory(memory_rows, columns)  # first, before scipy's matrix raises the peak
    ours = time_clustering("stream-icll", ward_clusters, rows, columns)
    theirs = time_clustering("scipy", scipy_clusters, rows, columns)
    print(f"{theirs / ours:.1f} times scipy's speed")


if __name__ == "__main__":
    main()

"""Time ICLLClassifier's clustering against the full distance matrix, and its memory on a million rows."""

import resource
import sys
import time

import click
import numpy as np
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from stream_icll import ICLLClassifier

HELD_OUT = 20_000


def split(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Synthetic training and test rows, about 2% of them in the minority."""
    X, y = make_classification(
        rows + HELD_OUT, columns, n_informative=columns // 2, weights=[0.985], random_state=0
    )
    return X[:rows], y[:rows], X[rows:], y[rows:]


def time_clustering(name: str, rows: int, columns: int, **options: int) -> float:
    """Time a fit whose layers cost nothing, then judge one with forests."""
    X, y, X_test, y_test = split(rows, columns)
    start = time.perf_counter()
    ICLLClassifier(DummyClassifier(), DummyClassifier(), random_state=0, **options).fit(X, y)
    seconds = time.perf_counter() - start
    model = ICLLClassifier(random_state=0, **options).fit(X, y)
    auc = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    print(f"{name:<12} {rows:,} rows: {seconds:.2f} s, {model.n_clusters_:,} clusters, ROC AUC {auc:.4f}")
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
    ours = time_clustering("stream-icll", rows, columns)
    theirs = time_clustering("full matrix", rows, columns, max_cluster_rows=rows)
    print(f"{theirs / ours:.1f} times scipy's speed")


if __name__ == "__main__":
    main()

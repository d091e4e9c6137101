"""Check `ICLLClassifier` against the published method, on Pima Indians Diabetes: python -m benchmarks.pima FILE"""

import sys

import numpy as np
import pandas as pd

from stream_icll import ICLLClassifier

PUBLISHED = (102, 660, 251_297)  # clusters, borderline rows, and the sum of those rows' numbers

if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1])
    model = ICLLClassifier().fit(table.drop(columns="target"), table["target"])
    rows = np.flatnonzero(model.borderline_)
    assert (model.n_clusters_, len(rows), rows.sum()) == PUBLISHED
    print(f"{model.n_clusters_} clusters and {len(rows)} borderline rows, as the published method finds")

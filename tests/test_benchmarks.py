"""The benchmarks' streams, judge and peers, without the public files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import peers
from benchmarks.judge import judge
from benchmarks.streams import DAY, Stream

ON_A_STAND_IN = """
from benchmarks.judge import judge
from benchmarks.reference import peer, reference
stream = reference("trust")
print(judge(stream, peer("river", stream).scores)["roc_auc"])
"""


def python(*arguments, data):
    environment = os.environ | {"BENCHMARK_DATA": str(data)}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=Path(__file__).parents[1], env=environment, text=True
    )


def written(rows, path):
    rows.to_csv(path, index=False)
    return Stream(path, "time", "fraud", "amount", DAY, 4 * DAY, "id", ("card", "merchant"), "s")


def test_simulated_traffic_stands_in_for_a_missing_file_and_says_so(tmp_path):
    notice, roc_auc = python("-c", ON_A_STAND_IN, data=tmp_path).splitlines()
    assert "simulated traffic stands in for trust" in notice and float(roc_auc) > 0.6


def test_a_download_is_prepared_in_time_order(tmp_path):
    (tmp_path / "download.csv").write_text("1,2,10,300\n3,4,-10,100\n5,6,-9,200\n")
    python("-m", "benchmarks.prepare", "trust", tmp_path / "download.csv", data=tmp_path)
    assert pd.read_csv(tmp_path / "trust.csv.gz").to_numpy().tolist() == [
        [100, 3, 4, 1, 1],
        [200, 5, 6, 1, 0],
        [300, 1, 2, 1, 0],
    ]


@pytest.mark.parametrize("peer", ["lightgbm", "river"])
def test_a_peer_learns_and_only_from_labels_that_are_due(peer, payments, tmp_path):
    rows = payments[:12_000]
    cut = rows.time[9_000]
    stream = written(rows, tmp_path / "rows.csv")
    scores = peers.run(peer, stream)
    assert judge(stream, scores)["average_precision"] > 5 * rows.fraud.mean()
    with pytest.raises(ValueError, match="needs one score"):
        judge(stream, scores[1:])

    other = peers.run(
        peer, written(rows.assign(fraud=rows.fraud ^ (rows.time > cut)), tmp_path / "other.csv")
    )
    assert np.array_equal(*(each.score[rows.time <= cut + DAY] for each in (scores, other)))

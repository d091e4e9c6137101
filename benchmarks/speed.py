"""`backtest`, the library and the help, each beside its peer. Arguments: the parts to run."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import pandas as pd
from river import forest
from sklearn.metrics import average_precision_score

from benchmarks import shapes
from benchmarks.judge import judge
from benchmarks.parts import run_parts
from benchmarks.reference import backtest, peer, reference, references
from benchmarks.streams import Stream
from stream_icll import StreamingICLL
from stream_icll.durations import DAY
from tests.rig import run

BATCH = 2_000


def compare(name: str, stream: Stream, peers: list[str]) -> None:
    runs = {"stream-icll": backtest(stream)} | {each: peer(each, stream) for each in peers}
    for who, measured in runs.items():
        print(
            f"backtest {name}, {who}: {measured.seconds:.1f} s"
            f" ({measured.seconds / runs['stream-icll'].seconds:.1f}x),"
            f" {measured.megabytes:.0f} MB,"
            f" average precision {judge(stream, measured.scores)['average_precision']:.3f}"
        )


def backtests() -> None:
    backtest(reference("trust"))  # compiling is paid once for each installation
    for name, stream in references().items():
        compare(name, stream, ["lightgbm", "river"])


def wide() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shapes.wide(seed=11, rows=590_000).to_csv(path := Path(folder, "rows.csv"), index=False)
        stream = Stream(path, "time", "fraud", "amount", int(7 * DAY), int(45 * DAY), time_unit="s")
        compare("of 590,000 rows and 120 columns", stream, ["lightgbm", "lightgbm-often"])


def first_command() -> None:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        first, second = (backtest(reference("trust")).seconds for _ in range(2))
    print(f"compiling, in a first backtest: {first - second:.1f} s")


def by_row(model, X: pd.DataFrame, y: pd.Series) -> tuple[float, list[float]]:
    rows = X.to_dict("records")
    labels = y.tolist()
    scores = []
    start = time.perf_counter()
    for x, label in zip(rows, labels, strict=True):
        scores.append(model.predict_proba_one(x).get(True, 0.0))
        model.learn_one(x, label)
    return time.perf_counter() - start, scores


def by_batch(model: StreamingICLL, X: pd.DataFrame, y: pd.Series) -> tuple[float, list[float]]:
    scores = []
    start = time.perf_counter()
    for at in range(0, len(X), BATCH):
        scores += model.predict_proba_many(X[at : at + BATCH])[True].tolist()
        model.learn_many(X[at : at + BATCH], y[at : at + BATCH])
    return time.perf_counter() - start, scores


def library() -> None:
    """Every row is predicted and then learned."""
    for name in ("creditcard", "banksim"):
        stream = reference(name)
        X = pd.read_csv(stream.path, nrows=300_000).drop(columns=stream.time)
        y = X.pop(stream.label) == 1
        texts = X.select_dtypes(exclude="number").columns.tolist()
        for way in (by_row, by_batch):  # to compile
            way(StreamingICLL(), X[:20_000], y[:20_000])
        peer_model = forest.ARFClassifier(max_features=0.4, leaf_prediction="mc", seed=1)
        coded = X.assign(**{c: X[c].factorize()[0].astype(float) for c in texts})  # as its fast trees need
        runs = {
            "river's forest": by_row(peer_model, coded, y),
            "by row": by_row(StreamingICLL(), X, y),
            f"in batches of {BATCH:,}": by_batch(StreamingICLL(), X, y),
        }
        theirs = runs["river's forest"][0]
        for who, (seconds, scores) in runs.items():
            print(
                f"library {name}, {who}: {seconds / len(X) * 1e6:.1f} µs a row ({theirs / seconds:.1f}x),"
                f" average precision {average_precision_score(y[len(X) // 4 :], scores[len(X) // 4 :]):.3f}"
            )


def help_page() -> None:
    def once() -> float:
        start = time.perf_counter()
        run("--help", check=True)
        return time.perf_counter() - start

    print(f"--help: {statistics.median(once() for _ in range(9)):.2f} s")


if __name__ == "__main__":
    run_parts(help_page, first_command, backtests, wide, library)

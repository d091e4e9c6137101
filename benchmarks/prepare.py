"""Make a reference stream's file from its download: `python -m benchmarks.prepare STREAM DOWNLOAD`."""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.streams import PUBLIC

WORST_RATING = -10


def handbook(folder: Path) -> pd.DataFrame:
    """Its other three columns are derived, and one gives the label away."""
    stream = PUBLIC["handbook"]
    days = pd.concat(map(pd.read_pickle, sorted(folder.rglob("*.pkl"))))
    return days.sort_values(stream.id)[
        [stream.id, stream.time, *stream.entities, stream.amount, stream.label]
    ]


def banksim(path: Path) -> pd.DataFrame:
    return _shuffled_within(pd.read_csv(path), "step")


def trust(path: Path) -> pd.DataFrame:
    ratings = pd.read_csv(path, names=["rater", "trader", "rating", "time"])
    rows = ratings[["time", "rater", "trader"]].assign(
        amount=1, fraud=(ratings.rating == WORST_RATING).astype(int)
    )
    return _shuffled_within(rows, "time")


def _shuffled_within(rows: pd.DataFrame, time: str) -> pd.DataFrame:
    """The order of rows with one time would otherwise hint at their labels."""
    return rows.sample(frac=1, random_state=0).sort_values(time, kind="stable")


PREPARERS = {"handbook": handbook, "creditcard": pd.read_csv, "banksim": banksim, "trust": trust}

if __name__ == "__main__":
    name, download = sys.argv[1:]
    prepared = PREPARERS[name](Path(download))
    stream = PUBLIC[name]
    stream.path.parent.mkdir(parents=True, exist_ok=True)
    prepared.to_csv(stream.path, index=False)
    print(f"{stream.path}: {len(prepared):,} rows, {prepared[stream.label].sum():,} frauds")

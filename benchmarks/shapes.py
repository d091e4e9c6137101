"""Simulated streams of other shapes than the reference ones, as data frames with `time` in seconds."""

import numpy as np
import pandas as pd

from stream_icll.durations import DAY
from stream_icll.simulator import START, Simulator


def cards(simulator: Simulator) -> pd.DataFrame:
    days = [c.table.to_pandas().assign(time=c.time - START, fraud=c.fraud) for c in simulator.chunks()]
    return pd.concat(days, ignore_index=True)


def small(seed: int) -> pd.DataFrame:
    """10,000 rows in all."""
    return cards(Simulator(days=110, per_day=100, seed=seed, wave=(50, 110))).head(10_000)


def slow(seed: int) -> pd.DataFrame:
    """A few hundred frauds over five years."""
    return cards(Simulator(days=5 * 365, per_day=50, seed=seed, wave=(900, 960)))


def wide(seed: int, rows: int = 200_000) -> pd.DataFrame:
    """120 columns: sparse measurements, counts, numeric codes and text with thousands of values."""
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, 150 * DAY, rows)).round()
    columns, risk = {"amount": rng.lognormal(4, 1, rows).round(2)}, np.zeros(rows)
    hidden = rng.normal(size=(8, rows))
    risk += 0.9 * hidden[0] + 0.8 * np.maximum(hidden[1], 0) * (hidden[2] > 0) + 0.4 * hidden[3] ** 2
    risk += 0.8 * hidden[4] * (time > 80 * DAY) + 0.3 * np.log(columns["amount"])
    for block in range(9):
        present = rng.random(rows) < rng.uniform(0.1, 0.9)
        risk += rng.normal(0, 0.3) * present
        for i in range(10):
            value = hidden[rng.integers(8)] + rng.normal(0, rng.uniform(0.4, 3), rows)
            columns[f"v{block}{i}"] = np.where(present, value.round(3), np.nan)
    for i in range(12):
        columns[f"count{i}"] = rng.poisson(np.exp(0.5 * hidden[rng.integers(8)]))
    for i, levels in enumerate(
        [4, 12, 60, 300, 2_000, 10_000, 5, 30, 500, 5_000, 3, 8, 40, 150, 900, 20_000, 6]
    ):
        level = (levels * rng.random(rows) ** 3).astype(int)
        risk += rng.normal(0, 0.7 if i % 3 == 0 else 0.1, levels)[level]
        names = 100 + rng.permutation(levels) if i < 6 else np.char.add("t", np.arange(levels).astype(str))
        columns[f"code{i}" if i < 6 else f"text{i}"] = pd.Series(names[level]).mask(rng.random(rows) < 0.2)
    risk += rng.logistic(0, 0.3, rows)
    return pd.DataFrame(columns).assign(time=time, fraud=(risk > np.quantile(risk, 0.97)).astype(int))

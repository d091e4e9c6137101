"""Simulated streams of other shapes than the reference ones, as data frames with `time` in seconds."""

import numpy as np
import pandas as pd

from stream_icll.durations import DAY
from stream_icll.simulator import CARD_TESTING, START, Simulator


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
    columns = {"amount": rng.lognormal(4, 1, rows).round(2)}
    hidden = rng.normal(size=(8, rows))
    risk = 0.9 * hidden[0] + 0.8 * np.maximum(hidden[1], 0) * (hidden[2] > 0) + 0.4 * hidden[3] ** 2
    risk += 0.8 * hidden[4] * (time > 80 * DAY) + 0.3 * np.log(columns["amount"])
    for block in range(9):
        present = rng.random(rows) < rng.uniform(0.1, 0.9)
        risk += rng.normal(0, 0.3) * present
        for i in range(10):
            value = hidden[rng.integers(8)] + rng.normal(0, rng.uniform(0.4, 3), rows)
            columns[f"v{block}{i}"] = np.where(present, value.round(3), np.nan)
    for i in range(12):
        columns[f"count{i}"] = rng.poisson(np.exp(0.5 * hidden[rng.integers(8)]))
    cardinalities = [4, 12, 60, 300, 2_000, 10_000, 5, 30, 500, 5_000, 3, 8, 40, 150, 900, 20_000, 6]
    for i, levels in enumerate(cardinalities):
        level = (levels * rng.random(rows) ** 3).astype(int)
        risk += rng.normal(0, 0.7 if i % 3 == 0 else 0.1, levels)[level]
        names = 100 + rng.permutation(levels) if i < 6 else np.char.add("t", np.arange(levels).astype(str))
        columns[f"code{i}" if i < 6 else f"text{i}"] = pd.Series(names[level]).mask(rng.random(rows) < 0.2)
    risk += rng.logistic(0, 0.3, rows)
    return pd.DataFrame(columns).assign(time=time, fraud=(risk > np.quantile(risk, 0.97)).astype(int))


def rings(seed: int, rows: int = 300_000) -> pd.DataFrame:
    """40 columns, none telling alone. Each of 150 rings of fraudsters keeps to a narrow range in three of them."""
    rng = np.random.default_rng(seed)
    values = rng.random((rows, 40))
    fraud = rng.random(rows) < 0.035
    ring = (150 * rng.random(fraud.sum()) ** 1.5).astype(int)
    columns = np.array([rng.choice(40, 3, replace=False, p=np.arange(40, 0, -1) / 820) for _ in range(150)])
    lows = rng.uniform(0, 0.95, (150, 3))
    values[np.flatnonzero(fraud)[:, None], columns[ring]] = lows[ring] + rng.uniform(0, 0.05, (len(ring), 3))
    frame = pd.DataFrame(values.round(4)).add_prefix("v")
    time = np.sort(rng.uniform(0, 150 * DAY, rows)).round()
    return frame.assign(time=time, amount=rng.lognormal(4, 1, rows).round(2), fraud=fraud.astype(int))


def with_pattern(seed: int, pattern: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Card traffic in which a new kind of fraud begins on day 30, at 36 a day; and which rows are of that kind."""
    if pattern == "card testing":
        simulator = Simulator(days=38, seed=seed, wave=(30, 38))
        return cards(simulator), np.concatenate([day.pattern for day in simulator.payments()]) == CARD_TESTING
    frame = cards(Simulator(days=38, seed=seed, wave=(99, 99)))
    rng = np.random.default_rng(seed)
    category, changes = {
        "gift cards": (
            "grocery",
            lambda count: {"amount": rng.choice([100.0, 150.0], count), "channel": "online"},
        ),
        "cloned cards": (
            "fuel",
            lambda count: {"amount": rng.uniform(60, 90, count).round(2), "country": "BR"},
        ),
        "cheap tickets": ("travel", lambda count: {"amount": rng.uniform(15, 30, count).round(2)}),
    }[pattern]
    candidates = frame.index[(frame.time >= 30 * DAY) & (frame.category == category) & (frame.fraud == 0)]
    rows = rng.choice(candidates, 8 * 36, replace=False)
    for name, values in (changes(len(rows)) | {"fraud": 1}).items():
        frame.loc[rows, name] = values
    return frame, frame.index.isin(rows)

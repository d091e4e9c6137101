"""Detection quality: the reference streams, an ablation, label feeds, other shapes, and a new fraud pattern."""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss

from benchmarks import peers, shapes
from benchmarks.judge import judge
from benchmarks.parts import run_parts
from benchmarks.reference import backtest, reference, references
from benchmarks.streams import Stream
from stream_icll.decisions.policy import best_threshold
from stream_icll.durations import DAY
from stream_icll.model.refresh import ThresholdCurve

SEEDS = range(3)
PATTERNS = ["card testing", "gift cards", "cloned cards", "cheap tickets"]
NO_LABELS = ["--label-delay", "999d", "--retention", "999d"]
ABLATIONS = ["--no-layers", "--sampler none", "--cost none", "--no-incremental", "--no-histories"]


def judged(stream: Stream, *options: object, seeds: range = SEEDS) -> pd.Series:
    runs = [backtest(stream, *options, "--seed", seed) for seed in seeds]
    return pd.DataFrame([judge(stream, run.scores) for run in runs]).mean().round(3)


def streams() -> None:
    for name, stream in references().items():
        print(name, judged(stream).to_dict())
        rows, seconds = stream.read()
        scores = backtest(stream).scores.assign(fraud=rows[stream.label])[seconds >= stream.judged_from]
        bands = scores.groupby(pd.cut(scores.score, [0, 0.001, 0.01, 0.1, 0.5, 0.9, 1]), observed=True)
        print("  scored and found:", bands[["score", "fraud"]].mean().round(4).to_numpy().tolist())


def ablation() -> None:
    for options in ABLATIONS:
        seeds = SEEDS if options == "--no-layers" else SEEDS[:1]
        for name, stream in references().items():
            if stream.entities or options != "--no-histories":
                print(options, name, judged(stream, *options.split(), seeds=seeds).average_precision)


def layers() -> None:
    """With a costly learner in layer 2, beside the same learner alone."""
    stream = reference("creditcard")
    for options in (["--layer1-learner", "trees"], ["--no-layers"]):
        runs = [backtest(stream, "--learner", "forest", *options, "--seed", seed) for seed in SEEDS]
        precision = np.mean([judge(stream, run.scores)["average_precision"] for run in runs])
        print(*options, f"{precision:.3f}", [round(run.seconds) for run in runs], "s")


def labels() -> None:
    stream = reference("handbook")
    print("frauds only:", judged(stream, "--only-fraud-labels").to_dict())
    for name in ("creditcard", "banksim"):
        print(name, "without labels:", judge(reference(name), backtest(reference(name), *NO_LABELS).scores))
    fraud_only = ["--only-fraud-labels", "--label-delay", "1d..7d", "--maturity", "7d"]
    print("frauds only, 1 to 7 days late:", judge(stream, backtest(stream, *fraud_only).scores))
    rows = pd.read_csv(stream.path, parse_dates=[stream.time]).query(stream.label + " == 1")
    days = np.random.default_rng(0).lognormal(np.log(3.5), np.log(30 / 3.5) / 1.2816, len(rows)).clip(max=95)
    known = (rows[stream.time] + pd.to_timedelta(days, "D")).dt.floor("s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.csv")
        pd.DataFrame({"id": rows[stream.id], "time": known}).to_csv(path, index=False)
        print("frauds only, long-tailed:", judge(stream, backtest(stream, "--labels-file", path).scores))


def currencies() -> None:
    """A tenth of the payments, at random, are written in yen."""
    for name in ("handbook", "banksim"):
        stream = reference(name)
        rows = pd.read_csv(stream.path)
        in_yen = np.random.default_rng(0).random(len(rows)) < 0.1
        rows[stream.amount] = rows[stream.amount].mask(in_yen, (150 * rows[stream.amount]).round())
        with tempfile.TemporaryDirectory() as folder:
            stream = replace(stream, path=Path(folder, "rows.csv"))
            rows.assign(paid_in=np.where(in_yen, "JPY", "USD")).to_csv(stream.path, index=False)
            (rates := Path(folder, "rates.csv")).write_text(f"USD,1\nJPY,{1 / 150}\n")
            ways = {"as a plain column": [], "without rates": ["--currency", "paid_in"]}
            ways["with rates"] = [*ways["without rates"], "--rates", rates]
            for way, options in ways.items():
                print(name, way, judged(stream, *options, seeds=SEEDS[:1]).average_precision)


def simulated(frame: pd.DataFrame, delay: float, names: list[str]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        stream = Stream(path, "time", "fraud", "amount", int(delay), 0, time_unit="s")
        stream = replace(stream, entities=tuple(name for name in ("card", "merchant") if name in frame))
        scores = {"stream-icll": backtest(stream).scores} | {name: peers.run(name, stream) for name in names}
    return {name: each.score.to_numpy() for name, each in scores.items()}


def other_shapes() -> None:
    for shape, seeds in [
        (shapes.small, SEEDS),
        (shapes.slow, SEEDS),
        (shapes.wide, [0]),
        (shapes.rings, [0]),
    ]:
        found = []
        for seed in seeds:
            frame = shape(10 + seed)
            later = (frame.time >= frame.time.max() / 4).to_numpy()
            for name, score in simulated(frame, 7 * DAY, ["lightgbm", "river"]).items():
                figures = (
                    figure(frame.fraud[later], score[later]) for figure in (average_precision_score, log_loss)
                )
                found.append((name, *figures))
        print(shape.__name__, frame.shape, frame.fraud.sum(), "frauds")
        print(pd.DataFrame(found, columns=["", "average precision", "log loss"]).groupby("").mean().round(4))


def adaptation() -> None:
    """Labelled frauds of a new pattern until 10 of its latest 20 are caught, by two meanings of the word."""
    found = []
    for pattern, seed in product(PATTERNS, range(10, 15)):
        frame, new = shapes.with_pattern(seed, pattern)
        times = frame.time[new].to_numpy()
        before = frame.time.between(15 * DAY, 30 * DAY).to_numpy()
        for name, score in simulated(frame, DAY, ["river"]).items():
            curve = ThresholdCurve.of(score[before], frame.fraud[before].to_numpy(), np.ones(before.sum()))
            threshold = best_threshold(curve, beta=1)
            meanings = {
                "over its best threshold so far": pd.Series(score >= threshold),
                "in its day's top 2%": pd.Series(score).groupby(frame.time // DAY).rank(pct=True) > 0.98,
            }
            for meaning, caught in meanings.items():
                half = caught[new].rolling(20).sum().to_numpy() >= 10
                count = np.searchsorted(times, times[half.argmax()] - DAY) if half.any() else np.inf
                found.append((meaning, pattern, name, count))
    print(
        pd.DataFrame(found, columns=["caught", "pattern", "", "labels"])
        .groupby(["caught", "pattern", ""])
        .labels.agg(["median", list])
        .to_string()
    )


if __name__ == "__main__":
    run_parts(streams, ablation, layers, labels, currencies, other_shapes, adaptation)

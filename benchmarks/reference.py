"""The streams that the benchmarks run on, and the product and its peers as timed processes."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import pandas as pd

from benchmarks import shapes
from benchmarks.streams import DATA, DAY, PUBLIC, Stream
from stream_icll.simulator import START, Simulator
from tests.rig import COMMAND

# For a public file that is missing: simulated days, payments on each, and the seconds that a day stands for.
STAND_INS = {
    "handbook": (183, 4_000, DAY),
    "creditcard": (96, 3_000, DAY // 48),
    "banksim": (180, 3_300, DAY),
    "trust": (5 * 365, 15, DAY),
}


@cache
def reference(name: str) -> Stream:
    """The public stream if its file is there, and otherwise simulated traffic under its column names."""
    stream = PUBLIC[name]
    if stream.path.exists():
        return stream
    print(f"There is no {stream.path}, so simulated traffic stands in for {name}; see docs/benchmarks.md")
    path = DATA / "simulated" / stream.path.name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"unfinished-{path.name}")
        _simulated(stream, *STAND_INS[name]).to_csv(unfinished, index=False)
        unfinished.rename(path)
    return replace(stream, path=path)


def references() -> dict[str, Stream]:
    return {name: reference(name) for name in PUBLIC}


def _simulated(stream: Stream, days: int, per_day: int, day_length: int) -> pd.DataFrame:
    rows = shapes.cards(Simulator(days, per_day, wave=(days // 2, days * 2 // 3)))
    seconds = (rows.time * day_length / DAY).astype(int)
    rows["time"] = {"s": seconds, "d": seconds // DAY, None: pd.to_datetime(START + seconds, unit="s")}[
        stream.time_unit
    ]
    if stream.id:
        rows.insert(0, stream.id, rows.index)
    if not stream.entities:
        rows = rows.drop(columns=["card", "merchant"])
    entities = dict(zip(("card", "merchant"), stream.entities, strict=False))
    return rows.rename(
        columns={"time": stream.time, "amount": stream.amount, "fraud": stream.label, **entities}
    )


@dataclass
class Measured:
    """A whole process."""

    scores: pd.DataFrame
    seconds: float
    megabytes: float


def measure(*command: object) -> Measured:
    """Run a whole process that writes scores to the file named last."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "scores.csv")
        start = time.perf_counter()
        # Through GNU time, because a child of this process would inherit its peak memory.
        timed = ["time", "-f", "%M", *map(str, command), out]
        done = subprocess.run(timed, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - start
        return Measured(
            pd.read_csv(out, usecols=lambda name: name != "reasons"),
            seconds,
            int(done.stderr.split()[-1]) / 1024,
        )


def flags(stream: Stream) -> list[str]:
    return [*stream.flags(), "--label-delay", f"{stream.label_delay}s"]


def backtest(stream: Stream, *options: object) -> Measured:
    return measure(*COMMAND, "backtest", stream.path, *flags(stream), *options, "--scores")


def peer(name: str, stream: Stream) -> Measured:
    return measure(sys.executable, "-m", "benchmarks.peers", name, json.dumps(asdict(stream), default=str))

"""The reference streams, their judge and their peers. They are kept outside this repository, with the data."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tests.rig import COMMAND

if not (YARDSTICK := os.environ.get("YARDSTICK")):
    sys.exit(
        "Set YARDSTICK to the directory that holds streams.py, judge.py and peers.py; see docs/results.md"
    )
sys.path.insert(0, YARDSTICK)

import peers
from judge import judge
from streams import STREAMS, Stream

__all__ = ["STREAMS", "Stream", "judge", "peers"]


@dataclass
class Measured:
    scores: pd.DataFrame
    seconds: float
    megabytes: float


def measure(*command: object) -> Measured:
    """Run a whole process that writes scores to the file named last."""
    with tempfile.TemporaryDirectory() as folder:
        out, start = Path(folder, "scores.csv"), time.perf_counter()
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


def peer(name: str, stream: str) -> Measured:
    return measure(sys.executable, Path(YARDSTICK, "peers.py"), name, stream)

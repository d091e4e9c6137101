"""A hundred million transactions. Every id, card and memo is new, and only frauds get labels, a day late.

A million transactions a day and ten days' retention: from the tenth million on, ten million are waiting.
"""

import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_icll.durations import DAY
from stream_icll.processor import Batch, Processor
from stream_icll.schema.labels import Labels
from stream_icll.settings import AlertSettings, ModelSettings, StateSettings
from stream_icll.simulator import ROLES
from stream_icll.state.manager import StateManager
from stream_icll.state.storage import open_storage
from tests import rig

ROWS = 100_000_000
A_DAY = 1_000_000
STEP = 4_000
REPORTED = 2_000_000
SERVED = 400_000


def traffic(start: int, count: int) -> tuple[pa.Table, np.ndarray]:
    """The transactions, and which are fraud."""
    rng = np.random.default_rng(start)
    number = np.arange(start, start + count)
    fraud = rng.random(count) < 0.002
    text = pa.array(number).cast(pa.string())
    columns = {"id": text, "time": number * DAY / A_DAY, "card": text, "memo": text}
    columns["merchant"] = pa.array(rng.integers(5_000, size=count)).cast(pa.string())
    return pa.table(columns | {"amount": rng.lognormal(3 + 2 * fraud)}), fraud


def peak_megabytes(process: int | str = "self") -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) // 1024


def soak(folder: Path, rows: int) -> None:
    """Through the service's processor and SQLite, without Kafka."""
    settings = ModelSettings(maturity=10 * DAY, retention=10 * DAY)
    late = []
    with open_storage(StateSettings(state_dir=folder)) as storage:
        processor = Processor(StateManager(storage, ROLES, settings, None), settings, AlertSettings())
        processor.recover()
        began = time.perf_counter()
        for first in range(0, rows, STEP):
            table, fraud = traffic(first, STEP)
            columns = {name: table[name].chunk(0) for name in table.column_names}
            ids = columns.pop("id").to_pylist()
            times = np.array(columns.pop("time"))
            batch = processor.encoder.read(ids, times, columns)
            late.append(Labels.chargebacks(batch.key, batch.time + DAY, np.ones(STEP, np.int8))[fraud])
            labels = late.pop(0) if len(late) > A_DAY // STEP else Labels.empty()
            processor.run(Batch(batch, labels))
            if (first + STEP) % REPORTED == 0:
                speed = REPORTED / (time.perf_counter() - began)
                began = time.perf_counter()
                disk = sum(path.stat().st_size for path in folder.iterdir())
                print(
                    f"{(first + STEP) / 1e6:3.0f} million: {speed:,.0f} a second,"
                    f" {peak_megabytes()} MB at most, {disk / 1e9:.1f} GB of disk"
                )
        processor.checkpoint()


def serve(folder: Path, start: int) -> None:
    """The real service takes the state over, and works off a backlog."""
    earlier, fraud = zip(
        *(traffic(at - A_DAY, STEP) for at in range(start, start + SERVED, STEP)), strict=True
    )
    frauds = pa.concat_tables(earlier).filter(np.concatenate(fraud)).to_pylist()
    with rig.apache_kafka() as cluster:
        cluster.create(["transactions", "labels"])
        cluster.send(
            "labels", [{"id": each["id"], "label": 1, "time": each["time"] + DAY} for each in frauds]
        )
        for first in range(start, start + SERVED, 10 * STEP):
            cluster.send("transactions", traffic(first, 10 * STEP)[0].to_pylist())
        where = ["--bootstrap", cluster.address, "--state-dir", folder, *rig.QUICK_GROUP]
        with rig.Serving(*where, "--maturity", "10d", "--retention", "10d") as service:
            service.says("Reading")
            began = time.perf_counter()
            while (counts := service.metrics())["transactions"] < SERVED:
                time.sleep(0.25)
            print(
                f"serve after {start / 1e6:.0f} million: {SERVED / (time.perf_counter() - began):,.0f} a second,"
                f" {peak_megabytes(service.process.pid)} MB at most;"
                f" {counts['labels_learned']:,.0f} of {len(frauds):,} labels learned, {counts['matured']:,.0f} matured"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        soak(Path(state), ROWS)
        serve(Path(state), ROWS)

"""A real stream end to end, kills, a full disk, several workers, and simulated accidents."""

import json
import logging
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.judge import judge
from benchmarks.parts import run_parts
from benchmarks.reference import backtest, flags, reference
from stream_icll.durations import DAY
from stream_icll.settings import StateSettings
from tests import rig, streams
from tests.simulation import Simulation

LAST = 100


def loaded(cluster: rig.Cluster, folder: str, days: int) -> tuple[pd.DataFrame, list]:
    """Simulated traffic in the topics, closed by a quorum of rows that make every label due."""
    rows = streams.payments(days, 3_000)
    last = rows[-LAST:].assign(id=[f"last{at}" for at in range(LAST)], time=rows.time.max() + 2 * int(DAY))
    pd.concat([rows, last]).to_csv(path := Path(folder, "rows.csv"), index=False)
    where = ["--bootstrap", cluster.address, *streams.FLAGS]
    rig.run("replay", path, *where, "--label-delay", "1d", check=True)
    return rows, where


def finish(cluster: rig.Cluster, service: rig.Serving, rows: pd.DataFrame, state: Path) -> None:
    scores = cluster.scores("scores", len(rows) + LAST)
    rig.until(lambda: service.metrics().get("ready") and not service.metrics()["lag"])
    assert service.stop() == 0
    learned = streams.remembered(state)
    sent = (len(rows) + LAST, len(rows), rows.fraud.sum())
    print(
        f"  {len(scores):,} scores for {sent[0]:,} transactions; rows, labels and frauds learned: {learned}"
    )
    assert learned == sent, sent


def first_logged(service: rig.Serving, word: str) -> str:
    """The message of the first line that has it, without its date, time and level."""
    line = next(line for line in service.log().splitlines() if word in line)
    return line.split(maxsplit=3)[-1]


def end_to_end() -> None:
    """creditcard through `replay`, Apache Kafka and `serve`, beside its backtest."""
    stream = reference("creditcard")
    count = len(stream.read()[0])
    tested = judge(stream, backtest(stream).scores)["average_precision"]
    for client in ("kafka-python", "confluent"):
        with rig.apache_kafka() as cluster, tempfile.TemporaryDirectory() as folder:
            kafka = ["--bootstrap", cluster.address, "--partitions", 4, "--client", client]
            rig.run("replay", stream.path, *kafka, *flags(stream), check=True, timeout=600)
            with rig.Serving(*kafka, *stream.flags(), "--state-dir", folder) as service:
                service.reaches("transactions", count, 600)
                scores = pd.DataFrame(cluster.scores("scores", count))
        row_numbers = scores.id.str.rpartition("-")[2].astype(int)
        served = judge(stream, scores.assign(id=row_numbers))["average_precision"]
        print(f"creditcard, {client}: average precision {served:.3f}; its backtest has {tested:.3f}")
        assert abs(served - tested) < 0.02


def kills() -> None:
    rng = random.Random(0)
    with rig.apache_kafka() as cluster, tempfile.TemporaryDirectory() as folder:
        rows, where = loaded(cluster, folder, 30)
        where += ["--state-dir", Path(folder, "state"), "--kafka-option", "group_instance_id=only"]
        for _ in range(30):
            with rig.Serving(*where) as service:
                service.says("Reading")
                time.sleep(rng.uniform(0, 0.6))
        with rig.Serving(*where) as service:
            service.says("Reading")
            print("30 kills, then:", first_logged(service, "Joining"))
            finish(cluster, service, rows, Path(folder, "state"))


def full_disk() -> None:
    """Needs root, to mount a small file system."""
    with rig.apache_kafka() as cluster, tempfile.TemporaryDirectory() as folder:
        rows, where = loaded(cluster, folder, 15)
        (state := Path(folder, "state")).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "none", state], check=True)
        try:
            with rig.Serving(*where, "--state-dir", state) as service:
                service.reaches("recoveries", 2)
                print("full disk:", first_logged(service, "ERROR"))
                subprocess.run(["mount", "-o", "remount,size=500m", state], check=True)
                finish(cluster, service, rows, state)
        finally:
            subprocess.run(["umount", state], check=True)


def workers() -> None:
    """Two workers on handbook; a third of the way in, one is killed and another added."""
    stream = reference("handbook")
    count = len(stream.read()[0])
    with rig.apache_kafka() as cluster, rig.postgres() as url, ExitStack() as stack:
        kafka = ["--bootstrap", cluster.address, "--partitions", 4, "--client", "confluent"]
        rig.run("replay", stream.path, *kafka, *flags(stream), check=True, timeout=600)
        command = [
            *kafka,
            *stream.flags(),
            *rig.QUICK_GROUP,
            "--state-url",
            url,
            "--hash-key",
            streams.HASH_KEY,
        ]
        start = time.monotonic()
        doomed, survivor = (stack.enter_context(rig.Serving(*command)) for _ in range(2))
        doomed.reaches("transactions", count // 6, 600)
        before = doomed.metrics()
        doomed.kill()
        added = stack.enter_context(rig.Serving(*command))
        added.reaches("transactions", 1)

        def total(name: str) -> float:
            return sum(each[name] for each in (before, survivor.metrics(), added.metrics()))

        while survivor.metrics()["lag"] or added.metrics()["lag"] or total("transactions") < count - 5_000:
            time.sleep(2)
        seconds = time.monotonic() - start
        cpu = total("process_cpu_seconds")
        database = sum(sum(p.cpu_times()[:4]) for p in psutil.process_iter() if p.name() == "postgres")
        assert survivor.stop() == added.stop() == 0
        scores = pd.DataFrame(json.loads(r.value) for r in cluster.read("scores", lambda r: len(r) >= count))
        learned = streams.remembered(url)
    rows, times = stream.read()
    due = rows[times + stream.label_delay < times[-1]]
    print(
        f"two workers: {seconds:.0f} s;"
        f" CPU µs a transaction: {cpu / count * 1e6:.0f}, database {database / count * 1e6:.0f}"
    )
    print(
        f"  {len(scores):,} scores; learned {learned}, expected {(count, len(due), int(due[stream.label].sum()))}"
    )
    print("  two:", judge(stream, scores.drop_duplicates("id").astype({"id": int})))
    print("  one:", judge(stream, backtest(stream).scores))


def accidents() -> None:
    """The simulation, until the service has been killed a thousand times. Every fourth seed is on PostgreSQL."""
    logging.getLogger("stream_icll").setLevel(logging.CRITICAL)  # each accident is meant to happen
    events: Counter[str] = Counter()
    with rig.postgres() as server:
        while events["kills"] < 1_000:
            seed = 100 + events["seeds"]
            with tempfile.TemporaryDirectory() as folder:
                state = StateSettings(state_dir=Path(folder))
                if seed % 4 == 0:
                    state = streams.shared_state(streams.new_database(server))
                print("seed", seed, end="\r", flush=True)
                events += Simulation(state, seed, rounds=60).run() + Counter(seeds=1)
    print("accidents:", dict(events))


if __name__ == "__main__":
    run_parts(end_to_end, kills, full_disk, workers, accidents)

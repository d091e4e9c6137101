"""`serve` and `replay` beside their peers, on one broker process. QUIX_PYTHON names the peer's interpreter."""

import csv
import gc
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import kafka
import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import average_precision_score

from benchmarks.reference import flags, reference
from tests import rig

BACKLOG = int(os.environ.get("BACKLOG", 600_000))
LIVE = {2_000: 60_000, 10: 300}  # transactions, by how many a second


def precision(rows: pd.DataFrame, records: list) -> float:
    """On the last quarter of the rows."""
    scores = {int(each["id"]): each["score"] for each in (json.loads(record.value) for record in records)}
    last = rows[-len(rows) // 4 :]
    return average_precision_score(last.TX_FRAUD, last.TRANSACTION_ID.map(scores))


def messages(rows: pd.DataFrame) -> list[tuple[str, bytes, bytes]]:
    """Topic, key and value of the transactions, and of their labels a week later, in time order."""
    known = (pd.to_datetime(rows.TX_DATETIME) + pd.Timedelta(days=7)).astype(str)
    labels = pd.DataFrame({"id": rows.TRANSACTION_ID, "label": rows.TX_FRAUD, "time": known})
    labels = labels[known <= rows.TX_DATETIME.max()]
    payments = rows.drop(columns="TX_FRAUD")
    timed = [
        (each["TX_DATETIME"], "transactions", each["CUSTOMER_ID"], each)
        for each in payments.to_dict("records")
    ]
    timed += [(each["time"], "labels", each["id"], each) for each in labels.to_dict("records")]
    timed.sort(key=lambda each: each[0])
    return [(topic, str(key).encode(), json.dumps(value).encode()) for _, topic, key, value in timed]


def send(cluster: rig.Cluster, sent: list, merged: bool, rate: float | None = None) -> None:
    import confluent_kafka

    producer = confluent_kafka.Producer(
        {"bootstrap.servers": cluster.address, "linger.ms": 1 if rate else 50}
    )
    start = time.monotonic()
    count = 0
    for topic, key, value in sent:
        producer.produce("merged" if merged else topic, value, key)
        producer.poll(0)
        count += topic == "transactions"
        if rate and count % max(1, rate // 200) == 0:
            time.sleep(max(0, start + count / rate - time.monotonic()))
        elif count % 20_000 == 0:
            producer.flush()
    producer.flush()


@contextmanager
def started(name: str, cluster: rig.Cluster, folder: str):
    """Yields the process, and the service if it is ours."""
    if name == "quix":
        command = [
            os.environ["QUIX_PYTHON"],
            "-Wignore",
            Path(__file__).with_name("quix_peer.py"),
            cluster.address,
            folder,
        ]
        with subprocess.Popen(command) as process:
            try:
                yield psutil.Process(process.pid), None
            finally:
                process.kill()
    else:
        where = ["--bootstrap", cluster.address, "--state-dir", folder, "--client", name]
        with rig.Serving(*where, *reference("handbook").flags(), *rig.QUICK_GROUP) as service:
            yield psutil.Process(service.process.pid), service


def cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def serve(name: str, rows: pd.DataFrame, sent: list) -> float:
    """A backlog, then live traffic, then idleness and a restart. Returns transactions per CPU second."""
    positions = [at for at, (topic, _, _) in enumerate(sent) if topic == "transactions"] + [len(sent)]
    quix = name == "quix"
    out = "quix-scores" if quix else "scores"
    with rig.apache_kafka() as cluster, tempfile.TemporaryDirectory() as folder:
        cluster.create(["merged", "transactions", "labels", out])
        send(cluster, sent[: positions[BACKLOG]], quix)
        with started(name, cluster, folder) as (process, service):
            cluster.wait_for(out, BACKLOG, process)
            speed = BACKLOG / cpu(process)
            print(
                f"serve, {name}: {speed:,.0f} transactions a CPU second, {process.memory_info().rss >> 20} MB"
            )
            ends = np.cumsum([BACKLOG, *LIVE.values()]).tolist()
            for rate, (start, end) in zip(LIVE, pairwise(ends), strict=True):
                time.sleep(2)
                send(cluster, sent[positions[start] : positions[end]], quix, rate)
            cluster.wait_for(out, len(rows), process)
            time.sleep(2)
            used = cpu(process)
            time.sleep(10)
            print(f"  idle: {(cpu(process) - used) / 10:.1%} of a core")

        scores = cluster.read(out, lambda records: len(records) >= len(rows))
        topic, count = ("merged", len(sent)) if quix else ("transactions", len(rows))
        inputs = [
            each
            for each in cluster.read(topic, lambda read: len(read) >= count)
            if b"TX_AMOUNT" in each.value
        ]
        waits = [score.timestamp - sent.timestamp for sent, score in zip(inputs, scores, strict=True)]
        for rate, (start, end) in zip(LIVE, pairwise(ends), strict=True):
            percentiles = np.percentile(waits[start:end], [50, 90, 99, 100])
            print(
                f"  at {rate:,} a second, from the producer's send to the score's: p50, 90, 99 and 100 {percentiles} ms"
            )
        print(f"  average precision {precision(rows, scores):.3f}")
        if service:
            restart(name, cluster, folder, json.loads(inputs[-1].value))
    return speed


def restart(name: str, cluster: rig.Cluster, folder: str, last: dict) -> None:
    """After `kill -9`, so that there is a journal to replay."""
    time.sleep(7)  # until the group has given the dead member up
    cluster.send("transactions", [last | {"TRANSACTION_ID": -1}])
    start = time.monotonic()
    with started(name, cluster, folder) as (_, service):
        service.says("Joining")
        joining = time.monotonic()
        service.says("Reading")
        joining = time.monotonic() - joining
        service.reaches("transactions", 1)
        print(
            f"  restart: first score after {time.monotonic() - start - joining:.1f} s, plus {joining:.1f} s to join"
        )


def replay(path: Path, rows: int) -> None:
    """Both send the same transactions and labels."""
    stream = replace(reference("handbook"), path=path)
    with rig.apache_kafka() as cluster:
        start = time.perf_counter()
        rig.run("replay", path, "--bootstrap", cluster.address, *flags(stream), check=True)
        ours = time.perf_counter() - start
        start = time.perf_counter()
        with closing(kafka.KafkaProducer(bootstrap_servers=cluster.address)) as producer, path.open() as file:
            for row in csv.DictReader(file):
                label = {"id": row[stream.id], "label": row.pop(stream.label), "time": row[stream.time]}
                producer.send("transactions", json.dumps(row).encode(), row["CUSTOMER_ID"].encode())
                producer.send("labels", json.dumps(label).encode(), label["id"].encode())
            producer.flush()
        theirs = time.perf_counter() - start
    print(f"replay, {rows:,} rows: {ours:.1f} s, plain loop {theirs:.1f} s: {theirs / ours:.1f}x")


def main() -> None:
    rows = pd.read_csv(reference("handbook").path, nrows=BACKLOG + sum(LIVE.values()))
    sent = messages(rows)
    gc.freeze()  # a collection would hold the paced producer up
    speeds = {
        name: serve(name, rows, sent)
        for name in os.environ.get("ONLY", "quix kafka-python confluent").split()
    }
    if "quix" in speeds:
        print(*(f"{name}: {speed / speeds['quix']:.1f}x" for name, speed in speeds.items()), sep="; ")
        with tempfile.TemporaryDirectory() as folder:
            for count in (20_000, 200_000):
                rows[:count].to_csv(path := Path(folder, "rows.csv"), index=False)
                replay(path, count)


if __name__ == "__main__":
    main()

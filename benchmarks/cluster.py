"""The service through a cluster's accidents, on both clients. Each fails unless every transaction is scored and
every label is learned once."""

import json
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from threading import Event

import confluent_kafka
import numpy as np
import psycopg
from kafka.admin import ConfigResource

from benchmarks.parts import run_parts
from tests import rig, streams
from tests.deployment import Deployment, Topics

CLIENTS = ("kafka-python", "confluent")
RATE = 500  # transactions a second, each with its label
PARTITIONS = 3
CLOSING = 250  # transactions: enough to outvote a backlog that has set the clock back

payments = streams.payments(days=60, per_day=3_000)


@contextmanager
def deployed(client: str, brokers: int, partitions: int = PARTITIONS) -> Iterator[Deployment]:
    with rig.apache_kafka(brokers) as cluster, tempfile.TemporaryDirectory() as folder:
        deployment = Deployment(cluster, Topics("bench"), client, Path(folder), payments)
        cluster.create(deployment.topics.every, partitions)
        yield deployment


def produce(deployment: Deployment, stop: Event) -> int:
    """Returns how many transactions the cluster acknowledged."""
    failures = []
    options = {"bootstrap.servers": deployment.cluster.address, "enable.idempotence": True, "log_level": 0}
    producer = confluent_kafka.Producer(
        options | {"on_delivery": lambda error, _: error and failures.append(error)}
    )
    began = time.monotonic()
    sent = 0
    while sent + 50 < len(payments) and not stop.wait(max(0.0, began + sent / RATE - time.monotonic())):
        for row in deployment.transactions(sent, sent + 50):
            producer.produce(deployment.topics.transactions, json.dumps(row), row["card"])
        for label in deployment.labels(sent, sent + 50):
            producer.produce(deployment.topics.labels, json.dumps(label), label["id"])
        producer.poll(0)
        sent += 50
    assert producer.flush(120) == 0 and not failures, failures[:1]
    return sent


@contextmanager
def under_load(
    name: str, deployment: Deployment, service: rig.Serving, url: str | None = None
) -> Iterator[None]:
    stop = Event()
    with ThreadPoolExecutor(1) as thread:
        producing = thread.submit(produce, deployment, stop)
        try:
            service.reaches("transactions", 5 * RATE)
            yield
            time.sleep(5)
        finally:
            stop.set()
    sent = producing.result()
    deployment.finish(service, payments[:sent], url, CLOSING)
    scores = deployment.cluster.read(deployment.topics.scores, lambda records: len(records) >= sent + CLOSING)
    pause = np.diff(np.sort([record.timestamp for record in scores])[:-CLOSING]).max() / 1000
    print(
        f"{name}, {deployment.client}: {sent:,} transactions, all scored ({len(scores) - sent - CLOSING:,} twice) and"
        f" learned once; longest pause in the scores {pause:.1f} s; {service.log().count('Joining') - 1} reconnections"
    )


def await_replicas(deployment: Deployment) -> None:
    def in_sync() -> bool:
        partitions = [
            each for topic in deployment.topics.every for each in deployment.cluster.describe(topic)
        ]
        return all(len(each["isr_nodes"]) == 3 for each in partitions)

    rig.until(in_sync, 120, "the replicas to catch up")


def rolling_restart(client: str) -> None:
    with (
        deployed(client, 3) as deployment,
        deployment.serve(group=[]) as service,
        under_load("rolling restart", deployment, service),
    ):
        for broker in deployment.cluster.nodes[1:]:
            broker.stop()
            broker.restart()
            await_replicas(deployment)


def killed_leader(client: str) -> None:
    with (
        deployed(client, 3) as deployment,
        deployment.serve(group=[]) as service,
        under_load("killed leader", deployment, service),
    ):
        cluster = deployment.cluster
        leader = cluster.nodes[cluster.describe(deployment.topics.transactions)[0]["leader_id"]]
        leader.kill()
        time.sleep(20)
        leader.restart()
        await_replicas(deployment)


def trailing_watermark(client: str) -> None:
    """A new leader's high watermark can trail what was read from the old one (KIP-207), but only for moments.

    To hold that still, a follower is stopped, and the state's offset is moved past two unreplicated records.
    """
    with deployed(client, 3, partitions=1) as deployment:
        cluster = deployment.cluster
        topic = deployment.topics.transactions
        deployment.send(0, 100)
        with deployment.serve() as service:
            service.reaches("transactions", 100)
            service.reaches("labels", 100)
            assert service.stop() == 0
        with cluster.admin() as admin:
            # Without enough replicas in sync, the high watermark stands still.
            admin.alter_configs([ConfigResource("TOPIC", topic, {"min.insync.replicas": "3"})])
        follower = cluster.nodes[cluster.describe(topic)[0]["leader_id"] % 3 + 1]
        follower.stop()
        cluster.send(topic, [b"read before"] * 2, acks=1, enable_idempotence=False)
        assert cluster.extent(topic) == (0, 100)
        with closing(sqlite3.connect(deployment.state / "state.sqlite")) as database, database:
            database.execute("UPDATE icll_partitions SET next_offset = 102 WHERE topic = ?", [topic])
        with deployment.serve() as service:
            service.says("Reading")
            time.sleep(5)
            follower.restart()
            await_replicas(deployment)
            deployment.send(100, 200)
            deployment.finish(service, payments[:200])
            assert "WARNING" not in service.log()
    print(f"trailing watermark, {client}: taken for no loss")


def suspend_in_its_turn(worker: rig.Serving, observer: psycopg.Connection) -> None:
    """Again and again, until another worker is seen to be kept waiting."""

    def is_another_waiting() -> bool:
        time.sleep(0.1)
        return bool(
            observer.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted").fetchone()
        )

    while True:
        worker.process.send_signal(SIGSTOP)
        time.sleep(0.3)
        if all(is_another_waiting() for _ in range(4)):
            return
        worker.process.send_signal(SIGCONT)
        time.sleep(np.random.uniform(0.1, 0.3))


def hung_worker(client: str) -> None:
    """One of two workers is suspended in its turn, and resumed later."""
    with deployed(client, 1, partitions=4) as deployment, rig.postgres() as url:
        worker = ("--state-url", url, "--hash-key", streams.HASH_KEY)
        with deployment.serve(*worker, group=[]) as hung, deployment.serve(*worker, group=[]) as other:
            rig.until(lambda: hung.count_partitions() == other.count_partitions() == 4)
            with (
                under_load("hung worker", deployment, other, url),
                psycopg.connect(url, autocommit=True) as observer,
            ):
                suspend_in_its_turn(hung, observer)
                other.says("Another worker hung")
                time.sleep(15)
                hung.process.send_signal(SIGCONT)


def on_both_clients(accident: Callable[[str], None]) -> Callable[[], None]:
    @wraps(accident)
    def part() -> None:
        for client in CLIENTS:
            accident(client)

    return part


if __name__ == "__main__":
    run_parts(*map(on_both_clients, (rolling_restart, killed_leader, trailing_watermark, hung_worker)))

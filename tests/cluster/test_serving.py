"""`replay` and `serve` as processes, on a real broker."""

import json
import random
import signal
import threading
import time

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from stream_icll.errors import BrokerError
from stream_icll.kafka import client_for
from stream_icll.settings import KafkaSettings
from tests import rig, streams
from tests.rig import QUICK_GROUP, Serving, kafka_options, run, until
from tests.streams import FLAGS


def precision(payments, scores):
    rows = payments[len(payments) // 3 :]
    return average_precision_score(
        rows.fraud, rows.id.map({str(each["id"]): each["score"] for each in scores})
    )


def test_a_backlog_on_four_partitions_scores_as_its_backtest(
    cluster, topics, payments, payments_file, tmp_path, client
):
    kafka = [*topics.flags(cluster), "--client", client, "--partitions", 4]
    sent = run("replay", payments_file, *kafka, *FLAGS, "--label-delay", "1d")
    assert sent.stdout == f"Sent {len(payments):,} transactions and {len(payments):,} labels\n"
    records = cluster.read(topics.transactions, lambda records: len(records) == len(payments))
    assert {record.partition for record in records} == {0, 1, 2, 3} and b"fraud" not in records[0].value
    assert abs(records[0].timestamp / 1000 - time.time()) < 600
    cluster.send(topics.transactions, [b"{broken"], partition=2, key=b"its key")

    with Serving(*kafka, *FLAGS, *QUICK_GROUP, "--state-dir", tmp_path / "state") as service:
        (letter,) = cluster.read(topics.dead_letters, len)
        scores = cluster.read(topics.scores, lambda records: len(records) >= len(payments))
        assert service.get("/readyz") and service.stop() == 0
    assert cluster.committed(topics.prefix, topics.transactions, 4) == len(payments) + 1

    headers = {name: value.decode() for name, value in letter.headers}
    assert (letter.key, letter.value, headers["reason"]) == (b"its key", b"{broken", "not valid JSON")
    assert (headers["topic"], headers["partition"]) == (topics.transactions, "2")
    keys = {json.loads(record.value)["id"]: record.key.decode() for record in scores}
    assert len(scores) == len(payments) and keys == dict(zip(payments.id, payments.card, strict=True))
    tested = streams.backtest(payments, tmp_path)[0].to_dict("records")
    assert precision(payments, [json.loads(r.value) for r in scores]) == pytest.approx(
        precision(payments, tested), abs=0.03
    )


def test_it_waits_for_a_broker_and_outlasts_a_pause(java, tmp_path, payments, client):
    port, sent = rig.free_port(), streams.transactions(payments[:200])
    where = ["--bootstrap", f"127.0.0.1:{port}", "--client", client, "--state-dir", tmp_path]
    secret = [
        "--kafka-option",
        "sasl_plain_password=hunter2" if client == "kafka-python" else "sasl.password=hunter2",
    ]
    with Serving(*where, *FLAGS, *secret, *QUICK_GROUP) as service:
        service.says(f"Cannot reach Kafka at 127.0.0.1:{port}")
        assert service.get("/healthz") and not service.get("/readyz")
        with rig.apache_kafka(port=port) as cluster:
            until(lambda: service.get("/readyz"))
            cluster.send("transactions", sent[:100])
            service.reaches("transactions", 100)
            cluster.nodes[0].process.send_signal(signal.SIGSTOP)
            until(lambda: not service.get("/readyz"))
            cluster.nodes[0].process.send_signal(signal.SIGCONT)
            cluster.send("transactions", sent[100:])
            assert len(cluster.scores("scores", 200)) == 200
            assert service.stop() == 0
        assert "hunter2" not in service.log() and "Traceback" not in service.log()


def test_kills_lose_no_score_and_repeat_no_label(deployment, payments, payments_file):
    rng = random.Random(0)
    kafka = deployment.topics.flags(deployment.cluster)
    run("replay", payments_file, *kafka, *FLAGS, "--label-delay", "0", check=True)
    static = kafka_options(group_instance_id="only")
    for _ in range(4):
        with deployment.serve(group=static) as service:
            service.says("Reading")
            time.sleep(rng.uniform(0.3, 0.8))
    with deployment.serve(group=static) as service:
        deployment.finish(service, payments)


def test_a_second_process_with_its_own_state_refuses_to_split_the_group(cluster, topics, tmp_path, payments):
    flags = [*topics.flags(cluster), *FLAGS, *QUICK_GROUP, "--partitions", 2]
    with Serving(*flags, "--state-dir", tmp_path / "first") as first:
        first.says("Reading")
        assert "Another process is using" in run("serve", *flags, "--state-dir", tmp_path / "first").stderr
        second = run("serve", *flags, "--state-dir", tmp_path / "second", "--http", "off")
        assert second.returncode == 1 and "Give both the same --state-url" in second.stderr
        cluster.send(topics.transactions, streams.transactions(payments[:10]), partition=1)
        first.reaches("transactions", 10)


def test_workers_share_partitions_labels_and_histories(cluster, topics, database_url, payments, tmp_path):
    kafka = [*topics.flags(cluster), *FLAGS, "--partitions", 4]
    worker = [*kafka, *QUICK_GROUP, "--state-url", database_url]

    def send(rows):
        rows.to_csv(tmp_path / "part.csv", index=False)
        run("replay", tmp_path / "part.csv", *kafka, "--label-delay", "1d", check=True)

    # A quorum for each worker, which makes every label due.
    last = payments[-400:].assign(
        id=[f"last{at}" for at in range(400)], time=payments.time.max() + 2 * 86_400
    )
    with Serving(*worker) as doomed, Serving(*worker) as survivor:
        until(lambda: doomed.count_partitions() == survivor.count_partitions() == 4)
        send(payments[:14_000])
        doomed.reaches("transactions", 3_000)
        doomed.kill()
        with Serving(*worker) as added:
            until(lambda: added.count_partitions() == 4)
            send(pd.concat([payments[14_000:], last]))
            scores = cluster.scores(topics.scores, len(payments) + len(last))
            added.reaches("transactions", 1_000)
            until(lambda: streams.remembered(database_url)[1] >= len(payments))
            assert survivor.stop() == added.stop() == 0
    assert streams.remembered(database_url) == (
        len(payments) + len(last),
        len(payments),
        payments.fraud.sum(),
    )
    alone = streams.backtest(payments, tmp_path)[0].to_dict("records")
    assert precision(payments[14_000:], scores) > precision(payments[14_000:], alone) - 0.07


def test_compressed_and_huge_messages_stop_nothing(deployment, cluster, topics):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    cluster.create([topics.transactions])
    for codec in codecs:
        cluster.send(topics.transactions, [{"id": codec, "time": 1, "x": "a" * 500}], compression_type=codec)
    cluster.send(topics.transactions, [b"x" * 1_048_000, None, b""], key=b"k")
    cluster.send(topics.transactions, [{"id": "huge key", "time": 2}], key=b"k" * 1_048_000)
    with deployment.serve():
        assert [score["id"] for score in cluster.scores(topics.scores, 5)] == [*codecs, "huge key"]
        assert len(cluster.read(topics.dead_letters, lambda records: len(records) > 1)) == 2


def test_replay_keeps_its_pace_and_prefixes_row_numbers(cluster, topics, tmp_path):
    (path := tmp_path / "few.csv").write_text("t,x,fraud\n0,1.5,1\n10,2.5,0\n20,3.5,1\n")
    flags = [
        "--time",
        "t",
        "--time-unit",
        "s",
        "--label",
        "fraud",
        "--label-delay",
        "5s",
        "--only-fraud-labels",
    ]
    run("replay", path, *topics.flags(cluster), *flags, "--speed", 10, check=True)
    sent = cluster.read(topics.transactions, lambda r: len(r) == 3)
    told = cluster.read(topics.labels, lambda r: len(r) == 2)
    first = json.loads(sent[0].value)
    digest = first["id"].removesuffix("-0")
    assert first == {"id": f"{digest}-0", "t": 0, "x": 1.5} and len(digest) == 8
    assert [json.loads(r.value) for r in told] == [
        {"id": f"{digest}-{i}", "label": 1, "time": 10 * i + 5} for i in (0, 2)
    ]
    assert sent[2].timestamp - sent[0].timestamp > 1_500 and told[1].timestamp - sent[0].timestamp > 2_000


def test_failed_attempts_to_connect_leave_no_thread_behind():
    unreachable = KafkaSettings(
        bootstrap=f"127.0.0.1:{rig.free_port()}", kafka_option=("bootstrap_timeout_ms=50",)
    )
    client = client_for(unreachable)
    before = set(threading.enumerate())
    for connect in (client.admin, client.sender, lambda: client.source(["any"])):
        with pytest.raises(BrokerError, match="Cannot reach Kafka"):
            connect()
    until(lambda: set(threading.enumerate()) <= before, 5, "the client's threads to end")

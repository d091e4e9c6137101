"""The consumer group: its protocols, static members, slow steps and new partitions."""

import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

from tests.rig import QUICK_GROUP, kafka_options, run, until

INCREMENTAL = {
    "consumer": kafka_options(group_protocol="consumer"),
    "cooperative-sticky": [*QUICK_GROUP, *kafka_options(partition_assignment_strategy="cooperative-sticky")],
}


@pytest.mark.parametrize("client", ["confluent"])
@pytest.mark.parametrize("protocol", INCREMENTAL)
def test_workers_come_and_go_under_incremental_assignment(deployment, database_url, protocol):
    deployment.cluster.create(deployment.topics.every, partitions=2)

    def serve():
        return deployment.serve("--state-url", database_url, group=INCREMENTAL[protocol])

    def send(start):
        deployment.send(start, start + 200, partition=0)
        deployment.send(start + 200, start + 400, partition=1)

    with serve() as first:
        send(0)
        first.reaches("transactions", 400)
        with serve() as second:
            until(lambda: first.count_partitions() == second.count_partitions() == 2)
            send(400)
            deployment.cluster.scores(deployment.topics.scores, 800)
        send(800)
        deployment.finish(first, deployment.payments[:1_200], database_url)


@pytest.mark.parametrize("client", ["confluent"])
@pytest.mark.parametrize("protocol", INCREMENTAL)
def test_a_lone_service_outwaits_its_killed_self_but_splits_no_group(deployment, protocol):
    group = INCREMENTAL[protocol]
    with deployment.serve(group=group) as killed:
        until(killed.is_ready)
        deployment.send(0, 200)
        killed.reaches("transactions", 200)
    with deployment.serve(group=group) as service:
        deployment.send(200, 400)
        service.reaches("transactions", 200)
        stranger = replace(deployment, state=deployment.state.with_name("other"))
        assert (
            "Another process shares group"
            in run("serve", *stranger.flags("--http", "off", group=group)).stderr
        )
        deployment.send(400, 600)
        deployment.finish(service, deployment.payments[:600])


@pytest.mark.parametrize("client", ["kafka-python"])
@pytest.mark.parametrize("protocol", INCREMENTAL)
def test_kafka_python_refuses_incremental_assignment_at_start(deployment, protocol):
    refused = run("serve", *deployment.flags(group=INCREMENTAL[protocol]))
    assert refused.returncode == 1 and "--client confluent" in refused.stderr


def test_a_static_member_is_back_at_once_and_its_double_stops_it(deployment):
    static = kafka_options(group_instance_id="only", session_timeout_ms=300_000, heartbeat_interval_ms=500)
    deployment.cluster.create(deployment.topics.every)
    with deployment.serve(group=static) as killed:
        deployment.send(0, 300)
        killed.reaches("transactions", 300)
    with deployment.serve(group=static) as service:
        deployment.send(300, 600)
        deployment.finish(service, deployment.payments[:600])

    double = replace(deployment, state=deployment.state.with_name("other"))
    with deployment.serve(group=static) as service:
        until(service.is_ready)
        with double.serve(group=static):
            assert service.process.wait(60) == 1
        assert "the same group.instance.id" in service.log()


def test_a_step_may_outlast_the_poll_interval(deployment):
    impatient = kafka_options(max_poll_interval_ms=2_000, session_timeout_ms=2_000, heartbeat_interval_ms=300)
    deployment.cluster.create(deployment.topics.every)
    with deployment.serve(group=impatient) as service:
        deployment.send(0, 300)
        service.reaches("transactions", 300)
        joins = service.log().count("Reading")
        with closing(sqlite3.connect(deployment.state / "state.sqlite", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")  # the step cannot commit until this ends
            deployment.send(300, 600)
            time.sleep(5)
        service.says("Reading", joins + 1)
        deployment.send(600, 900)
        deployment.finish(service, deployment.payments[:900])


def test_new_partitions_are_read_within_seconds(deployment):
    topics = deployment.topics
    with deployment.serve() as service:
        until(service.is_ready)
        deployment.send(0, 100)
        with deployment.cluster.admin() as admin:
            admin.create_partitions({topics.transactions: 2, topics.labels: 2})
        until(lambda: len(deployment.cluster.describe(topics.labels)) == 2)
        deployment.send(100, 200, partition=1)
        service.reaches("transactions", 200, seconds=30)
        deployment.finish(service, deployment.payments[:200])

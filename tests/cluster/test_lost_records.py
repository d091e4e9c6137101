"""Records that Kafka no longer holds, and topics and clusters that are not the ones that a state has read."""

from dataclasses import replace

import kafka

from tests.rig import run, until
from tests.streams import remembered


def refusal(deployment):
    refused = run("serve", *deployment.flags("--http", "off"))
    assert refused.returncode == 1 and "--skip-lost-offsets" in refused.stderr
    return refused.stderr


def read_and_stop(deployment, count):
    deployment.cluster.create(deployment.topics.every)
    deployment.send(0, count)
    with deployment.serve() as service:
        service.reaches("transactions", count)
        service.reaches("labels", count)
        assert service.stop() == 0


def test_retention_may_delete_all_that_was_read(deployment):
    cluster = deployment.cluster
    topics = deployment.topics
    cluster.create(topics.every)
    inputs = (topics.transactions, topics.labels)
    with deployment.serve() as service:
        deployment.send(0, 300)
        service.reaches("transactions", 300)
        service.reaches("labels", 300)
        for retention in ("100", "-1"):
            with cluster.admin() as admin:
                resource = kafka.admin.ConfigResource
                admin.alter_configs(
                    [resource("TOPIC", topic, {"retention.ms": retention}) for topic in inputs]
                )
            until(lambda: all(cluster.extent(topic) == (300, 300) for topic in inputs), what="retention")
        deployment.send(300, 600)
        deployment.finish(service, deployment.payments[:600])
        assert service.log().count("Joining") == 1


def test_one_lost_record_stops_it_until_it_is_told_to_go_on(deployment):
    read_and_stop(deployment, 100)
    deployment.cluster.send(deployment.topics.transactions, [{"id": "lost", "time": 0}])
    deployment.cluster.delete_records(deployment.topics.transactions)
    deployment.send(100, 200)
    assert f"offset 100 of {deployment.topics.transactions} partition 0, which now starts at 101" in refusal(
        deployment
    )
    with deployment.serve("--skip-lost-offsets") as service:
        deployment.finish(service, deployment.payments[:200])


def test_a_recreated_topic_is_refused_and_then_read_from_its_start(deployment):
    read_and_stop(deployment, 1_000)
    for topic in (deployment.topics.transactions, deployment.topics.labels):
        deployment.cluster.recreate(topic)
    deployment.send(1_000, 2_500)
    # An id is the same on either client.
    other = replace(deployment, client="confluent" if deployment.client != "confluent" else "kafka-python")
    assert f"{deployment.topics.transactions} was deleted and created anew" in refusal(deployment)
    assert remembered(deployment.state)[0] == 1_000
    with deployment.serve("--skip-lost-offsets") as service:
        service.reaches("transactions", 1_500)
        assert service.stop() == 0
    with other.serve() as service:
        other.finish(service, deployment.payments[:2_500])


def test_a_topic_that_is_recreated_under_a_running_service_loses_nothing(deployment):
    deployment.cluster.create(deployment.topics.every)
    with deployment.serve("--skip-lost-offsets") as service:
        deployment.send(0, 300)
        service.reaches("transactions", 300)
        with service.suspended():
            deployment.cluster.recreate(deployment.topics.transactions)
            deployment.send(300, 1_000)
        service.says("created anew")
        # It may have read the new topic's end before its start, whose older rows would outvote a single later one.
        deployment.finish(service, deployment.payments[:1_000], closing=250)


def test_a_state_that_moves_to_another_cluster_is_refused_and_keeps_its_model(deployment, own_cluster):
    read_and_stop(deployment, 1_000)
    moved = replace(deployment, cluster=own_cluster)
    own_cluster.create(moved.topics.every)
    moved.send(1_000, 2_500)
    assert "another Kafka cluster" in refusal(moved)
    with moved.serve("--skip-lost-offsets") as service:
        service.reaches("transactions", 1_500)
        service.reaches("labels", 1_500)
        assert service.stop() == 0
    assert remembered(moved.state)[0] == 2_500

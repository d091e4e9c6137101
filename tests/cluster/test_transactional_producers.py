"""Topics that are written in Kafka transactions: some open, some aborted, and each with a marker."""

import time

from tests.rig import until


def test_only_what_is_committed_is_scored_and_learned(deployment):
    topics = deployment.topics
    deployment.cluster.create(topics.every)
    producer = deployment.cluster.transactional_producer()
    with deployment.serve() as service:
        for start in range(0, 1_200, 200):
            phantoms = [
                row | {"id": f"aborted-{row['id']}"} for row in deployment.transactions(start, start + 50)
            ]
            producer.write(topics.transactions, phantoms)
            producer.write(topics.labels, [label | {"label": 1} for label in deployment.labels(0, start + 1)])
            producer.abort()
            producer.write(topics.transactions, deployment.transactions(start, start + 200))
            producer.write(topics.labels, deployment.labels(start, start + 200))
            producer.commit()
            service.reaches("transactions", start + 200)
        service.reaches("labels", 1_200)
        assert service.metrics()["labels"] == 1_200
        deployment.finish(service, deployment.payments[:1_200])


def test_open_transactions_hold_up_no_score_and_are_no_lag(deployment):
    """Two label producers overlap, so that the last stable offset never reaches the high watermark."""
    cluster = deployment.cluster
    topics = deployment.topics
    cluster.create(topics.every, partitions=2)
    producers = [cluster.transactional_producer() for _ in range(3)]
    producers[2].write(topics.transactions, deployment.transactions(500, 510), partition=1)
    producers[0].write(topics.labels, deployment.labels(0, 1))
    with deployment.serve() as service:
        until(service.is_ready)
        for row in range(1, 26):
            producers[row % 2].write(topics.labels, deployment.labels(row, row + 1))
            producers[1 - row % 2].commit()
            cluster.send(topics.transactions, deployment.transactions(100 + 2 * row, 102 + 2 * row))
            time.sleep(0.1)
        assert service.metrics()["transactions"] >= 30
        service.reaches("transactions", 50)
        service.reaches("labels", 25)
        until(lambda: service.metrics()["lag"] == 0, 10, "the lag to leave out open transactions")


def test_a_restart_after_retention_knows_markers_from_lost_records(deployment):
    cluster = deployment.cluster
    topics = deployment.topics
    cluster.create(topics.every, configs={"retention.ms": "-1"})
    producer = cluster.transactional_producer()
    producer.write(topics.transactions, deployment.transactions(0, 100))
    producer.write(topics.labels, deployment.labels(0, 100))
    producer.commit()
    with deployment.serve() as service:
        service.reaches("transactions", 100)
        producer.write(topics.transactions, deployment.transactions(100, 110))
        producer.abort()
        until(lambda: cluster.committed(topics.prefix, topics.transactions) == 112, 20, "the markers")
        assert service.stop() == 0
    for topic in (topics.transactions, topics.labels):
        cluster.delete_records(topic)
    with deployment.serve() as service:
        deployment.send(100, 200)
        deployment.finish(service, deployment.payments[:200])

"""What a test does to a Kafka cluster: as its operator, and as the systems around the service."""

import json
import secrets
import time
from contextlib import closing, suppress

import confluent_kafka
import kafka

from tests.rig.waiting import until


def _encoded(value):
    return json.dumps(value).encode() if isinstance(value, dict) else value


class Cluster:
    """`nodes` are its processes by node id, if the test started them."""

    def __init__(self, address, nodes=()):
        self.address = address
        self.nodes = nodes

    def admin(self):
        return kafka.KafkaAdminClient(bootstrap_servers=self.address)

    def _consumer(self, **options):
        return closing(
            kafka.KafkaConsumer(
                bootstrap_servers=self.address,
                allow_auto_create_topics=False,
                isolation_level="read_committed",
                **options,
            )
        )

    def count_brokers(self):
        with self.admin() as admin:
            return sum(not broker.get("is_fenced") for broker in admin.describe_cluster()["brokers"])

    def describe(self, topic):
        """Its partitions, in order."""
        with self.admin() as admin:
            (described,) = admin.describe_topics([topic])
        return sorted(described["partitions"], key=lambda partition: partition["partition_index"])

    def create(self, topics, partitions=1, configs=None):
        with self.admin() as admin:
            admin.create_topics(
                {topic: {"num_partitions": partitions, "configs": configs or {}} for topic in topics},
                wait_for_metadata=True,
            )

    def recreate(self, topic, partitions=1):
        with self.admin() as admin:
            admin.delete_topics([topic])
        # A producer or the service may be the quicker to create it.
        with suppress(kafka.errors.TopicAlreadyExistsError):
            self.create([topic], partitions)

    def delete_records(self, topic, before=-1):
        """Of its first partition; by default all."""
        with self.admin() as admin:
            admin.delete_records({kafka.TopicPartition(topic, 0): before})

    def extent(self, topic):
        """The first partition's earliest offset, and its end."""
        partition = kafka.TopicPartition(topic, 0)
        with self._consumer() as consumer:
            return consumer.beginning_offsets([partition])[partition], consumer.end_offsets([partition])[
                partition
            ]

    def send(self, topic, values, partition=0, key=None, headers=None, **options):
        producer = kafka.KafkaProducer(
            bootstrap_servers=self.address, linger_ms=20, batch_size=2**18, **options
        )
        with closing(producer):
            futures = [producer.send(topic, _encoded(value), key, headers, partition) for value in values]
            producer.flush()
            assert all(future.succeeded() for future in futures)

    def transactional_producer(self):
        return TransactionalProducer(self.address)

    def read(self, topic, enough, seconds=120):
        """The topic's records from its start, once `enough(records)`, and any that follow at once."""
        options = {"auto_offset_reset": "earliest", "max_poll_records": 50_000, "fetch_max_wait_ms": 100}
        with self._consumer(**options) as consumer:
            numbers = until(lambda: consumer.partitions_for_topic(topic), what=f"topic {topic}")
            consumer.assign([kafka.TopicPartition(topic, number) for number in numbers])
            records = []
            deadline = time.monotonic() + seconds
            while (polled := consumer.poll(300)) or not enough(records):
                assert time.monotonic() < deadline, f"{topic} has only {len(records)} records"
                records += [record for part in polled.values() for record in part]
            return records

    def committed(self, group, topic, partitions=1):
        with self._consumer(group_id=group) as consumer:
            return sum(consumer.committed(kafka.TopicPartition(topic, n)) or 0 for n in range(partitions))

    def wait_for(self, topic, count, writer):
        """Until a topic of one partition has this many records, without reading them."""
        partition = kafka.TopicPartition(topic, 0)
        with self._consumer() as consumer:

            def there():
                assert writer.status() != "zombie"
                time.sleep(0.1)
                return consumer.end_offsets([partition])[partition] >= count

            until(there, 300, f"{count} records in {topic}")

    def scores(self, topic, count, seconds=120):
        """Every score, once this many different transactions have one."""

        def enough(records):
            return len(records) >= count and len({json.loads(r.value)["id"] for r in records}) >= count

        return [json.loads(record.value) for record in self.read(topic, enough, seconds)]


class TransactionalProducer:
    """What it writes stays in an open Kafka transaction until `commit` or `abort`."""

    def __init__(self, address):
        options = {"bootstrap.servers": address, "transactional.id": secrets.token_hex(4), "log_level": 0}
        self._producer = confluent_kafka.Producer(options | {"transaction.timeout.ms": 300_000})
        self._producer.init_transactions(60)
        self._producer.begin_transaction()

    def write(self, topic, values, partition=0):
        for value in values:
            self._producer.produce(topic, _encoded(value), partition=partition)
        assert self._producer.flush(60) == 0

    def commit(self):
        self._producer.commit_transaction(60)
        self._producer.begin_transaction()

    def abort(self):
        self._producer.abort_transaction(60)
        self._producer.begin_transaction()

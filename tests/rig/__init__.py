"""Real processes for tests and benchmarks: Apache Kafka, PostgreSQL and the service itself. All on loopback."""

from tests.rig.brokers import apache_kafka
from tests.rig.cluster import Cluster
from tests.rig.databases import find_postgres, pgbouncer, postgres
from tests.rig.serving import COMMAND, QUICK_GROUP, Serving, kafka_options, run
from tests.rig.waiting import free_port, until

__all__ = [
    "COMMAND",
    "QUICK_GROUP",
    "Cluster",
    "Serving",
    "apache_kafka",
    "find_postgres",
    "free_port",
    "kafka_options",
    "pgbouncer",
    "postgres",
    "run",
    "until",
]

"""The thin seam between the service and a Kafka client library."""

from stream_icll.errors import UserError
from stream_icll.kafka.seam import Admin, Client, Partition, Position, Record, Sender, Source, Topic
from stream_icll.settings import KafkaSettings

__all__ = ["Admin", "Client", "Partition", "Position", "Record", "Sender", "Source", "Topic", "client_for"]


def client_for(settings: KafkaSettings) -> Client:
    """Checks the options, and connects to nothing yet."""
    if settings.bootstrap == "off":
        raise UserError("This command needs Kafka; give --bootstrap HOST:PORT")
    if settings.client == "confluent":
        from stream_icll.kafka.confluent import ConfluentClient

        return ConfluentClient(settings)
    from stream_icll.kafka.python import PythonClient

    return PythonClient(settings)

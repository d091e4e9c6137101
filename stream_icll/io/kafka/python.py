"""The seam, on kafka-python."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from operator import attrgetter
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from stream_icll.errors import BrokerError, UserError
from stream_icll.io.kafka import seam
from stream_icll.io.kafka.seam import MOST_POLLED, TIMEOUT, Headers, Outgoing, Partition, Record
from stream_icll.settings import KafkaSettings

_CONSUMER = {"auto_offset_reset": "earliest", "isolation_level": "read_committed", "fetch_max_wait_ms": 250}
# Every step ends in a flush, so lingering only keeps the I/O thread out of the way until then.
_PRODUCER = {"linger_ms": 100, "batch_size": 900_000, "max_block_ms": 10_000}
_OURS = {"enable_auto_commit": False, "acks": -1}  # the delivery guarantee rests on these
_TEXT = ("password", "username", "_id", "file", "_name")
_as_record = attrgetter("offset", "key", "value")


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaConfigurationError, FileNotFoundError) as error:
        raise UserError(f"A --kafka-option is wrong: {error}") from None
    except (errors.KafkaError, OSError) as error:
        raise BrokerError(f"{doing} ({str(error)[:200]})") from None


class PythonClient:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._options = settings, {}
        # It logs every attempt to connect, and the service says once what has failed.
        logging.getLogger("kafka").setLevel(logging.CRITICAL)
        for key, value in seam.user_options(settings).items():
            key = key.replace(".", "_")
            if key in _OURS or key not in KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG:
                raise UserError(f"--kafka-option {key} is not a kafka-python setting that can be changed")
            self._options[key] = value if key.endswith(_TEXT) else _typed(value)

    def _make(self, kind: Any, **defaults: Any) -> Any:
        common = {"bootstrap_servers": self._settings.bootstrap.split(","), "metrics_enabled": False}
        common |= {"bootstrap_timeout_ms": TIMEOUT * 1000, "reconnect_backoff_max_ms": 5_000}
        options = common | defaults | self._options | _OURS
        with _explained(seam.unreachable(self._settings)):
            try:
                return kind(**{key: value for key, value in options.items() if key in kind.DEFAULT_CONFIG})
            except (ValueError, TypeError, AssertionError) as error:
                raise UserError(f"A --kafka-option is wrong: {error}") from None

    def prepare(self, topics: Sequence[str]) -> dict[str, int]:
        with closing(self._make(KafkaAdminClient)) as admin, _explained("Kafka did not describe its topics"):
            for topic in set(topics) - set(admin.list_topics()):
                try:
                    admin.create_topics(
                        {topic: {"num_partitions": self._settings.partitions}}, wait_for_metadata=True
                    )
                except errors.TopicAlreadyExistsError:
                    pass
                except errors.BrokerResponseError as error:
                    raise BrokerError(
                        f"Topic {topic} is missing and cannot be created ({error.message})"
                    ) from None
            return {topic["name"]: len(topic["partitions"]) for topic in admin.describe_topics(list(topics))}

    def source(self, topics: Sequence[str]) -> "PythonSource":
        consumer = self._make(
            KafkaConsumer, group_id=self._settings.group, client_id=seam.member_name(), **_CONSUMER
        )
        return PythonSource(consumer, topics)

    def sender(self) -> "PythonSender":
        return PythonSender(self._make(KafkaProducer, **_PRODUCER))


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


class PythonSource(ConsumerRebalanceListener):
    def __init__(self, consumer: KafkaConsumer, topics: Sequence[str]) -> None:
        self._consumer, self._rebalances, self._seen, self._joining = consumer, 0, 0, True
        consumer.subscribe(list(topics), listener=self)
        with _explained("Kafka does not answer"):
            consumer.topics()  # a leader that learns of the topics only after assigning them has to join twice

    # These run on the client's I/O thread, where nearly nothing may be called.
    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._joining = True
        # kafka-python 3.0 forgets a join that new metadata set off, if it ends between two polls, and then never
        # fetches again. Asking for the join outright makes it remember.
        self._consumer._coordinator.request_rejoin()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._rebalances, self._joining = self._rebalances + 1, False

    def reassigned(self) -> list[Partition] | None:
        seen, self._seen = self._seen, self._rebalances
        return None if seen == self._seen else sorted(self._consumer.assignment())

    def poll(self, timeout: float) -> dict[Partition, list[Record]]:
        with _explained("Reading from Kafka failed"):
            polled = self._consumer.poll(timeout * 1000, MOST_POLLED)
            # A join that ends between two polls is thrown away, and begun again.
            if self._joining and not polled:
                polled = self._consumer.poll(1_000, MOST_POLLED)
        return {partition: list(map(_as_record, records)) for partition, records in polled.items()}

    # A rebalance can take a partition away at any moment. `reassigned` then reports it, and all starts over.
    def seek(self, partition: Partition, offset: int) -> None:
        with suppress(errors.IllegalStateError, KeyError, ValueError):
            self._consumer.seek(TopicPartition(*partition), offset)

    def pause(self, partitions: set[Partition]) -> None:
        with suppress(errors.IllegalStateError, KeyError):
            paused = self._consumer.paused()
            self._consumer.resume(*(paused - partitions))
            self._consumer.pause(*(TopicPartition(*partition) for partition in partitions - paused))

    def lag(self, partition: Partition) -> int | None:
        with suppress(errors.KafkaError, KeyError):
            partition = TopicPartition(*partition)
            if (end := self._consumer.highwater(partition)) is not None:
                position = self._consumer.position(partition, 0)
                return None if position is None else end - position
        return None

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with _explained("Kafka does not answer"):
            return self._consumer.beginning_offsets(
                [TopicPartition(*each) for each in partitions], TIMEOUT * 1000
            )

    def committed(self, partition: Partition) -> int | None:
        with _explained("Kafka does not answer"):
            return self._consumer.committed(TopicPartition(*partition), timeout_ms=TIMEOUT * 1000)

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        with suppress(errors.KafkaError):
            self._consumer.commit_async(
                {TopicPartition(*p): OffsetAndMetadata(at, "", -1) for p, at in offsets.items()}
            )

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(timeout_ms=TIMEOUT * 1000)


class PythonSender:
    def __init__(self, producer: KafkaProducer) -> None:
        self._producer = producer
        self._sent: list[Any] = []

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        send = self._producer.send
        with _explained(f"Writing to {topic} failed"):
            self._sent += [send(topic, value, key, headers, partition) for partition, key, value in messages]

    def flush(self, timeout: float) -> bool:
        with suppress(errors.KafkaTimeoutError):
            self._producer.flush(timeout)
        # flush() does not report a failed send: only its future does.
        self._sent = [future for future in self._sent if not future.succeeded()]
        for future in self._sent:
            if future.failed():
                raise BrokerError(f"Kafka did not accept a message ({future.exception})")
        return not self._sent

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=1)

"""The seam, on confluent-kafka."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from stream_icll.errors import BrokerError, UserError
from stream_icll.io.kafka import seam
from stream_icll.io.kafka.seam import MOST_POLLED, TIMEOUT, Headers, Outgoing, Partition, Record
from stream_icll.settings import KafkaSettings

try:
    from confluent_kafka import (
        OFFSET_BEGINNING,
        Consumer,
        KafkaError,
        KafkaException,
        Producer,
        TopicPartition,
    )
    from confluent_kafka.admin import AdminClient, NewTopic
except ImportError:
    raise UserError("--client confluent needs the confluent extra: pip install '.[confluent]'") from None

_CONSUMER = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
_PRODUCER = {"enable.idempotence": True, "linger.ms": 100, "queue.buffering.max.messages": 1_000_000}
_PRODUCER |= {"delivery.report.only.error": True}
_OURS = {"enable.auto.commit": False, "acks": "all"}  # the delivery guarantee rests on these
log = logging.getLogger("librdkafka")


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() == KafkaError._INVALID_ARG:
            raise UserError(f"A --kafka-option is wrong: {error.args[0].str()}") from None
        raise BrokerError(f"{doing} ({error.args[0].str()})") from None


class ConfluentClient:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = {key.replace("_", "."): value for key, value in seam.user_options(settings).items()}
        log.setLevel(logging.CRITICAL)
        for key in self._options.keys() & _OURS:
            raise UserError(f"--kafka-option {key} is not a setting that can be changed")

    def _make(self, kind: Any, defaults: dict[str, Any]) -> Any:
        options = {"bootstrap.servers": self._settings.bootstrap} | defaults | self._options | _OURS
        with _explained(seam.unreachable(self._settings)):
            return kind(options, logger=log)

    def prepare(self, topics: Sequence[str]) -> dict[str, int]:
        admin = self._make(AdminClient, {})
        with _explained(seam.unreachable(self._settings)):
            for topic in set(topics) - set(admin.list_topics(timeout=TIMEOUT).topics):
                error = admin.create_topics([NewTopic(topic, self._settings.partitions)])[topic].exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise BrokerError(
                        f"Topic {topic} is missing and cannot be created ({error.args[0].str()})"
                    )
            return {name: len(admin.list_topics(name, TIMEOUT).topics[name].partitions) for name in topics}

    def source(self, topics: Sequence[str]) -> "ConfluentSource":
        member = {"group.id": self._settings.group, "client.id": seam.member_name()}
        return ConfluentSource(self._make(Consumer, _CONSUMER | member), topics)

    def sender(self) -> "ConfluentSender":
        return ConfluentSender(self._make(Producer, _PRODUCER))


class ConfluentSource:
    def __init__(self, consumer: Consumer, topics: Sequence[str]) -> None:
        self._consumer, self._rebalanced = consumer, False
        self._sought: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        consumer.subscribe(list(topics), on_assign=self._on_assign)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._rebalanced = True

    def reassigned(self) -> list[Partition] | None:
        rebalanced, self._rebalanced = self._rebalanced, False
        if not rebalanced:
            return None
        self._sought = {}
        return sorted((each.topic, each.partition) for each in self._consumer.assignment())

    def poll(self, timeout: float) -> dict[Partition, list[Record]]:
        polled = defaultdict(list)
        with _explained("Reading from Kafka failed"):
            # consume() waits until it has all that it was asked for, so only the first message is waited for.
            messages: list[Any] = self._consumer.consume(1, timeout)
            for m in messages and messages + self._consumer.consume(MOST_POLLED, 0):
                if not m.error():
                    polled[m.topic(), m.partition()].append((m.offset(), m.key(), m.value()))
                elif not m.error().retriable():
                    raise KafkaException(m.error())
        return polled

    def seek(self, partition: Partition, offset: int) -> None:
        # Assigning anew, because seek() fails on a partition that has not begun to be fetched.
        self._sought[partition] = offset
        with _explained("Kafka does not answer"):
            self._consumer.assign([TopicPartition(*each, at) for each, at in self._sought.items()])

    def pause(self, partitions: set[Partition]) -> None:
        with suppress(KafkaException):
            self._consumer.resume([TopicPartition(*each) for each in self._paused - partitions])
            self._consumer.pause([TopicPartition(*each) for each in partitions - self._paused])
            self._paused = partitions

    def lag(self, partition: Partition) -> int | None:
        with suppress(KafkaException, KeyError):
            end = self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]
            position = self._consumer.position([TopicPartition(*partition)])[0].offset
            if end >= 0:
                return end - (position if position >= 0 else self._sought[partition])
        return None

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with _explained("Kafka does not answer"):
            asked = [TopicPartition(*each, OFFSET_BEGINNING) for each in partitions]
            return {
                (p.topic, p.partition): p.offset for p in self._consumer.offsets_for_times(asked, TIMEOUT)
            }

    def committed(self, partition: Partition) -> int | None:
        with _explained("Kafka does not answer"):
            offset = self._consumer.committed([TopicPartition(*partition)], TIMEOUT)[0].offset
        return offset if offset >= 0 else None

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        with suppress(KafkaException):
            self._consumer.commit(
                offsets=[TopicPartition(*p, at) for p, at in offsets.items()], asynchronous=True
            )

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


class ConfluentSender:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._error: KafkaError | None = None

    def _delivered(self, error: KafkaError | None, _message: object) -> None:
        self._error = self._error or error

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        produce, delivered = self._producer.produce, self._delivered
        with _explained(f"Writing to {topic} failed"):
            for partition, key, value in messages:
                produce(topic, value, key, partition, delivered, headers=headers)  # type: ignore[arg-type]

    def flush(self, timeout: float) -> bool:
        waiting = self._producer.flush(timeout)
        if self._error:
            raise BrokerError(f"Kafka did not accept a message ({self._error.str()})")
        return not waiting

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(1)

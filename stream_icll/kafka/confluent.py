"""The seam, on confluent-kafka."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from stream_icll.errors import BrokerError, UserError
from stream_icll.kafka import common
from stream_icll.kafka.seam import (
    MOST_POLLED,
    TIMEOUT,
    Headers,
    Outgoing,
    Partition,
    Position,
    Record,
    Topic,
)
from stream_icll.settings import KafkaSettings

try:
    from confluent_kafka import (
        OFFSET_BEGINNING,
        OFFSET_END,
        Consumer,
        KafkaError,
        KafkaException,
        Producer,
        TopicCollection,
        TopicPartition,
    )
    from confluent_kafka.admin import AdminClient, NewTopic
except ImportError:
    raise UserError("--client confluent needs the confluent extra: pip install '.[confluent]'") from None

log = logging.getLogger(__name__)
_library_log = logging.getLogger("librdkafka")

_CONSUMER = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
}
_PRODUCER = {
    "acks": "all",
    "enable.idempotence": True,
    "linger.ms": 100,
    "queue.buffering.max.messages": 1_000_000,
    "delivery.report.only.error": True,
}
# The end-of-partition event is the only word that the client gives of the last stable offset.
_FORCED = {"enable.partition.eof": True}

_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)
_ECHOES = (KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT)  # of a failure that says more


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() == KafkaError._INVALID_ARG:
            raise UserError(f"A --kafka-option is wrong: {error.str()}") from None
        if error.code() == KafkaError.FENCED_INSTANCE_ID or "same group.instance.id" in error.str():
            raise common.displaced() from None
        raise BrokerError(f"{doing} ({error.str()})") from None


class ConfluentClient:
    """Makes confluent-kafka's clients."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = common.user_options(settings)
        # It logs every attempt to connect, and the service says once what has failed.
        _library_log.setLevel(logging.CRITICAL + 1)

    def _make(self, kind: Any, defaults: dict[str, Any]) -> Any:
        options = {"bootstrap.servers": self._settings.bootstrap, "allow.auto.create.topics": False}
        with _explained(common.unreachable(self._settings)):
            return kind(options | defaults | self._options | _FORCED, logger=_library_log)

    def admin(self) -> "ConfluentAdmin":
        failures: list[str] = []

        def note(error: KafkaError) -> None:
            if error.code() not in _ECHOES:
                failures[:] = [error.str()]

        return ConfluentAdmin(self._make(AdminClient, {"error_cb": note}), failures, self._settings)

    def source(self, topics: Sequence[str]) -> "ConfluentSource":
        member = {"group.id": self._settings.group, "client.id": common.member_name()}
        consumer = self._make(Consumer, _CONSUMER | member)
        return ConfluentSource(consumer, topics, common.is_incremental(self._options))

    def sender(self) -> "ConfluentSender":
        return ConfluentSender(self._make(Producer, _PRODUCER))


class ConfluentAdmin:
    """The `Admin` of the seam. The client's error callback puts the latest failure to connect in `failures`."""

    def __init__(self, admin: AdminClient, failures: list[str], settings: KafkaSettings) -> None:
        self._admin = admin
        self._failures = failures
        self._settings = settings

    def _error_of(self, future: Any) -> Any:
        """The broker's error, or None. A time-out is raised, with the failure that caused it."""
        exception = future.exception()
        self._failures.clear()
        self._admin.poll(0)  # runs the callback
        error = exception and exception.args[0]
        if error and error.code() < 0:  # the client's own
            cause = self._failures[0] if self._failures else error.str()
            raise BrokerError(f"{common.unreachable(self._settings)} ({cause})")
        return error

    def cluster_id(self) -> str | None:
        future = self._admin.describe_cluster(request_timeout=TIMEOUT)
        if error := self._error_of(future):
            raise BrokerError(f"Kafka did not describe its cluster ({error.str()})")
        return future.result().cluster_id

    def describe(self, topics: Sequence[str]) -> dict[str, Topic]:
        found = {}
        asked = TopicCollection(list(set(topics)))
        for name, future in self._admin.describe_topics(asked, request_timeout=TIMEOUT).items():
            error = self._error_of(future)
            if not error:
                found[name] = _topic(future.result())
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise common.not_authorized(name)
            elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise BrokerError(f"Kafka did not describe topic {name} ({error.str()})")
        return found

    def create(self, topic: str, partitions: int) -> None:
        futures = self._admin.create_topics([NewTopic(topic, partitions)], request_timeout=2 * TIMEOUT)
        error = self._error_of(futures[topic])
        if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise common.not_created(topic, error.str())

    def close(self) -> None:
        del self._admin  # which is the client's way to be closed


def _topic(description: Any) -> Topic:
    """Its id is spelt as kafka-python spells it, so that a state can change clients."""
    halves = (
        description.topic_id.get_most_significant_bits(),
        description.topic_id.get_least_significant_bits(),
    )
    raw = b"".join(half.to_bytes(8, signed=True) for half in halves)
    leaderless = frozenset(
        each.id for each in description.partitions if not each.leader or each.leader.id < 0
    )
    return Topic(str(UUID(bytes=raw)) if any(raw) else None, len(description.partitions), leaderless)


class ConfluentSource:
    """The `Source` of the seam. The rebalance callbacks run inside `poll`."""

    def __init__(self, consumer: Consumer, topics: Sequence[str], incremental: bool) -> None:
        self._consumer = consumer
        self.incremental = incremental
        self._rebalanced = False
        self._offsets: dict[Partition, int] = {}  # the next of each partition that was started
        self._at_end: dict[Partition, bool] = {}  # of those that have been fetched from since
        self._paused: set[Partition] = set()
        self._out_of_range: set[Partition] = set()
        consumer.subscribe(list(topics), self._on_assign, self._on_revoke)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Until `start`, a place that is in range, since the client cannot seek from one that is not. It must be a
        # number: the client would look OFFSET_END up in the background, and go there even after a seek.
        placed = self._look_up([(each.topic, each.partition) for each in partitions], OFFSET_END)
        if self.incremental:
            consumer.incremental_assign(placed)
        else:
            consumer.assign(placed)
        self._rebalanced = True

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """An eager revocation is always followed by an assignment, and an incremental one need not be."""
        self._rebalanced |= self.incremental

    def reassigned(self) -> list[Partition] | None:
        if not self._rebalanced:
            return None
        self._rebalanced = False
        self._offsets = {}
        with _explained("Reading from Kafka failed"):
            assigned = self._consumer.assignment()
            self._consumer.pause(assigned)
        self._paused = {(each.topic, each.partition) for each in assigned}
        return sorted(self._paused)

    def start(self, offsets: Mapping[Partition, int]) -> None:
        with _explained("Reading from Kafka failed"):
            for partition, offset in offsets.items():
                self._seek(TopicPartition(*partition, offset))
        self._offsets = dict(offsets)
        self._at_end = {}
        self._out_of_range = set()
        self.pause(set())

    def _seek(self, place: TopicPartition) -> None:
        """The client starts on a new partition in the background, and cannot seek until it has."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                return self._consumer.seek(place)
            except KafkaException as exception:
                if exception.args[0].code() != KafkaError._STATE or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    def pause(self, partitions: set[Partition]) -> None:
        resumed = (self._paused - partitions) & self._offsets.keys()
        with suppress(KafkaException):  # a rebalance has taken one away
            self._consumer.resume([TopicPartition(*each) for each in resumed])
            self._consumer.pause([TopicPartition(*each) for each in partitions - self._paused])
            self._paused = (self._paused - resumed) | partitions

    def poll(self, timeout: float) -> dict[Partition, list[Record]]:
        polled = defaultdict(list)
        ends = {}
        with _explained("Reading from Kafka failed"):
            # consume() waits until it has all that it was asked for, so only the first message is waited for.
            messages: list[Any] = self._consumer.consume(1, timeout)
            for m in messages and messages + self._consumer.consume(MOST_POLLED, 0):
                if not m.error():
                    polled[m.topic(), m.partition()].append((m.offset(), m.key(), m.value(), m.headers()))
                elif m.error().code() == KafkaError._PARTITION_EOF:
                    ends[m.topic(), m.partition()] = m.offset()
                else:
                    self._handle_error(m)
        for partition in (polled.keys() | ends.keys()) & self._offsets.keys():
            after_records = polled[partition][-1][0] + 1 if partition in polled else 0
            end = ends.get(partition, -1)
            self._at_end[partition] = end >= after_records
            self._offsets[partition] = max(end, after_records)
        return polled

    def _handle_error(self, message: Any) -> None:
        error = message.error()
        if error.code() in _OUT_OF_RANGE:
            self._out_of_range.add((message.topic(), message.partition()))
        elif error.code() == KafkaError._MAX_POLL_EXCEEDED:
            log.warning("A step outlasted max.poll.interval.ms; joining the group again")
        elif not error.retriable():
            raise KafkaException(error)

    def position(self, partition: Partition) -> Position:
        offset = self._offsets.get(partition)
        lag = 0 if self._at_end.get(partition) else None
        if offset is not None and self._at_end.get(partition) is False:
            with suppress(KafkaException):
                asked = TopicPartition(*partition)
                offset = max(offset, self._consumer.position([asked])[0].offset)  # which counts markers
                lag = max(0, self._consumer.get_watermark_offsets(asked, cached=True)[1] - offset)
        return Position(offset, lag, partition in self._out_of_range)

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with _explained("Kafka does not answer"):
            return {
                (each.topic, each.partition): each.offset
                for each in self._look_up(partitions, OFFSET_BEGINNING)
            }

    def _look_up(self, partitions: Sequence[Partition], logical_offset: int) -> list[TopicPartition]:
        asked = [TopicPartition(*each, logical_offset) for each in partitions]
        answers = self._consumer.offsets_for_times(asked, TIMEOUT) if asked else []
        for each in answers:
            if each.error:
                raise KafkaException(each.error)
        return answers

    def committed(self, partition: Partition) -> int | None:
        with _explained("Kafka does not answer"):
            offset = self._consumer.committed([TopicPartition(*partition)], TIMEOUT)[0].offset
        return offset if offset >= 0 else None

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        commits = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        with suppress(KafkaException):
            self._consumer.commit(offsets=commits, asynchronous=True)

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


class ConfluentSender:
    """The `Sender` of the seam."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._failure: BrokerError | None = None

    def _on_delivery(self, error: KafkaError | None, message: Any) -> None:
        if error and not self._failure:
            self._failure = common.not_accepted(message.topic(), error.str())

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        produce = self._producer.produce
        on_delivery = self._on_delivery
        try:
            for partition, key, value in messages:
                produce(topic, value, key, partition, on_delivery, headers=headers)  # type: ignore[arg-type]
        except KafkaException as exception:
            raise common.not_accepted(topic, exception.args[0].str()) from None

    def flush(self, timeout: float) -> bool:
        with _explained("Writing to Kafka failed"):
            waiting = self._producer.flush(timeout)
        if self._failure:
            raise self._failure
        return not waiting

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.purge()
            self._producer.flush(1)

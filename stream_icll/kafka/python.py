"""The seam, on kafka-python."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
from stream_icll.kafka import common, oauth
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

_COMMON = {
    "metrics_enabled": False,
    "allow_auto_create_topics": False,
    "bootstrap_timeout_ms": TIMEOUT * 1000,
    "reconnect_backoff_max_ms": 5_000,
}
_ADMIN = {"request_timeout_ms": int(TIMEOUT * 1000)}
_CONSUMER = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    "fetch_max_wait_ms": 250,
}
# Every step ends in a flush, so lingering only keeps the I/O thread out of the way until then.
_PRODUCER = {"acks": -1, "linger_ms": 100, "batch_size": 900_000, "max_block_ms": 10_000}

_KNOWN = KafkaConsumer.DEFAULT_CONFIG.keys() | KafkaProducer.DEFAULT_CONFIG.keys()
_TEXT = ("password", "username", "_id", "file", "_name")  # endings of options whose digits are no number
_as_record = attrgetter("offset", "key", "value", "headers")


class ConnectionLog(logging.Handler):
    """Takes over the client's log, which has a line for every attempt to connect, and keeps the latest failure.

    The exception that follows says only that time ran out. This has the cause, such as an untrusted certificate.
    """

    def __init__(self) -> None:
        super().__init__()
        self._cause = ""
        self._when = 0.0
        logger = logging.getLogger("kafka")
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if not str(record.msg).startswith("Bootstrap connection") or not isinstance(record.args, tuple):
            return
        cause = str(record.args[1])
        if "timed out" in cause.lower():  # the last attempt may have had no time at all
            return
        if "socket disconnected" in cause:  # the client drops what a broker says just before it hangs up
            cause = (
                "the broker hung up, as it does when it refuses a login or expects another security.protocol"
            )
        self._cause = cause
        self._when = time.monotonic()

    def cause_since(self, moment: float) -> str:
        return self._cause if self._when >= moment else ""


_connections = ConnectionLog()


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    except (errors.KafkaConfigurationError, FileNotFoundError) as error:
        raise UserError(f"A --kafka-option is wrong: {error}") from None
    except errors.FencedInstanceIdError:
        raise common.displaced() from None
    except (errors.KafkaError, OSError) as error:
        timed_out = isinstance(error, errors.KafkaTimeoutError)
        cause = (timed_out and _connections.cause_since(began)) or str(error)
        raise BrokerError(f"{doing} ({cause[:300]})") from None


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


class PythonClient:
    """Makes kafka-python's clients from options that were given as text."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options: dict[str, Any] = {}
        given = common.user_options(settings)
        if unsupported := given.keys() & {"group.protocol", "partition.assignment.strategy"}:
            raise UserError(f"--kafka-option {min(unsupported)} needs --client confluent")
        if given.get("sasl.mechanism", "").upper() == "OAUTHBEARER":
            self._options["sasl_oauth_token_provider"] = oauth.token_provider(given)
        for dotted in given.keys() - oauth.OPTIONS:
            name = dotted.replace(".", "_")
            if name not in _KNOWN:
                raise UserError(f"--kafka-option {name} is not a kafka-python setting")
            self._options[name] = given[dotted] if name.endswith(_TEXT) else _typed(given[dotted])

    def _make(self, kind: Any, defaults: dict[str, Any]) -> Any:
        options = (
            _COMMON | {"bootstrap_servers": self._settings.bootstrap.split(",")} | defaults | self._options
        )
        options = {name: value for name, value in options.items() if name in kind.DEFAULT_CONFIG}
        with _explained(common.unreachable(self._settings)), ExitStack() as on_failure:

            def network_client(**config: Any) -> Any:
                """A constructor that fails leaves its I/O thread running, and an outage has many such attempts."""
                network = kind.DEFAULT_CONFIG["kafka_client"](**config)
                on_failure.callback(network.close)
                return network

            try:
                made = kind(**options, kafka_client=network_client)
            except (ValueError, TypeError, AssertionError) as error:
                raise UserError(f"A --kafka-option is wrong: {error}") from None
            on_failure.pop_all()
            return made

    def admin(self) -> "PythonAdmin":
        return PythonAdmin(self._make(KafkaAdminClient, _ADMIN))

    def source(self, topics: Sequence[str]) -> "PythonSource":
        member = {"group_id": self._settings.group, "client_id": common.member_name()}
        return PythonSource(self._make(KafkaConsumer, _CONSUMER | member), topics)

    def sender(self) -> "PythonSender":
        return PythonSender(self._make(KafkaProducer, _PRODUCER))


class PythonAdmin:
    """The `Admin` of the seam."""

    def __init__(self, admin: KafkaAdminClient) -> None:
        self._admin = admin

    def cluster_id(self) -> str | None:
        with _explained("Kafka does not answer"):
            return self._admin.describe_cluster().get("cluster_id")

    def describe(self, topics: Sequence[str]) -> dict[str, Topic]:
        with _explained("Kafka does not answer"):
            described = self._admin.describe_topics(list(topics))
        found = {}
        for topic in described:
            error = errors.for_code(topic["error_code"])
            if error is errors.TopicAuthorizationFailedError:
                raise common.not_authorized(topic["name"])
            if error is not errors.UnknownTopicOrPartitionError:
                partitions = topic["partitions"]
                leaderless = frozenset(
                    each["partition_index"] for each in partitions if each["leader_id"] < 0
                )
                found[topic["name"]] = Topic(topic.get("topic_id"), len(partitions), leaderless)
            if error is errors.InvalidTopicError:
                raise UserError(f"{topic['name']!r} is not a valid name for a topic")
        return found

    def create(self, topic: str, partitions: int) -> None:
        with _explained("Kafka does not answer"):
            try:
                self._admin.create_topics({topic: {"num_partitions": partitions}})
            except errors.TopicAlreadyExistsError:
                pass
            except errors.BrokerResponseError as error:
                raise common.not_created(topic, error.message) from None

    def close(self) -> None:
        self._admin.close()


class PythonSource(ConsumerRebalanceListener):
    """The `Source` of the seam.

    A rebalance can take a partition away at any moment, and the client then raises at any mention of it.
    That is ignored here: `reassigned` reports the rebalance, and all starts over.
    """

    incremental = False

    def __init__(self, consumer: KafkaConsumer, topics: Sequence[str]) -> None:
        self._consumer = consumer
        self._joining = True
        self._rebalances = 0  # counted on the client's I/O thread
        self._reported = 0
        self._started: set[Partition] = set()
        self._out_of_range: set[Partition] = set()
        self._ends: dict[Partition, int] = {}
        self._watch_fetches()
        self._hurry_partial_fetches()
        consumer.subscribe(list(topics), listener=self)
        with _explained("Kafka does not answer"):
            consumer.topics()  # a leader that learns of the topics only after assigning them has to join twice

    def _watch_fetches(self) -> None:
        """Each fetch response has the last stable offset, but the client keeps only the high watermark."""
        fetcher = self._consumer._fetcher
        parse = fetcher._parse_fetched_data
        committed_only = self._consumer.config["isolation_level"] == "read_committed"
        end_of = attrgetter("last_stable_offset" if committed_only else "high_watermark")

        def parse_and_note(fetch: Any) -> Any:
            if (end := end_of(fetch.partition_data)) >= 0:
                self._ends[fetch.topic_partition] = end
            return parse(fetch)

        fetcher._parse_fetched_data = parse_and_note

    def _hurry_partial_fetches(self) -> None:
        """The client leaves a partition out of a fetch while it holds records of it.

        The broker would let such a fetch wait for the others, and that partition's next records would wait with it.
        """
        fetcher = self._consumer._fetcher
        create = fetcher._create_fetch_requests

        def create_and_hurry() -> Any:
            requests = create()
            if fetcher._completed_fetches or fetcher._next_partition_records:
                for request, _ in requests.values():
                    request.max_wait_ms = 0
            return requests

        fetcher._create_fetch_requests = create_and_hurry

    # These two run on the client's I/O thread, where nearly nothing may be called.
    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._joining = True
        # kafka-python 3.0 forgets a join that new metadata set off, if it ends between two polls, and then never
        # fetches again. Asking for the join outright makes it remember.
        self._consumer._coordinator.request_rejoin()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._started = set()
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)  # without a position, it would ask for the group's or raise
        self._rebalances += 1
        self._joining = False

    def reassigned(self) -> list[Partition] | None:
        if self._reported == (rebalances := self._rebalances):
            return None
        self._reported = rebalances
        assigned = self._consumer.assignment()
        # The others' ends stay, since a fetch session does not repeat what has not changed.
        for partition in self._ends.keys() - assigned:
            del self._ends[partition]
        return sorted(assigned)

    def start(self, offsets: Mapping[Partition, int]) -> None:
        with suppress(errors.IllegalStateError, KeyError, ValueError):
            for partition, offset in offsets.items():
                self._consumer.seek(TopicPartition(*partition), offset)
        self._out_of_range = set()
        self._started = set(offsets)
        self.pause(set())

    def pause(self, partitions: set[Partition]) -> None:
        running = self._started - partitions - self._out_of_range
        with suppress(errors.IllegalStateError, KeyError):
            self._consumer.pause(*(self._consumer.assignment() - running))
            self._consumer.resume(*(self._consumer.paused() & running))

    def poll(self, timeout: float) -> dict[Partition, list[Record]]:
        polled = {}
        with _explained("Reading from Kafka failed"), self._noting_out_of_range():
            polled = self._consumer.poll(timeout * 1000, MOST_POLLED)
            # A join that ends between two polls is thrown away, and begun again.
            if self._joining and not polled:
                polled = self._consumer.poll(1_000, MOST_POLLED)
        return {partition: list(map(_as_record, records)) for partition, records in polled.items()}

    def position(self, partition: Partition) -> Position:
        offset = None
        if partition in self._started:
            with (
                _explained("Reading from Kafka failed"),
                suppress(errors.IllegalStateError, KeyError),
                self._noting_out_of_range(),
            ):
                offset = self._consumer.position(TopicPartition(*partition), 0)
        if self._reported != self._rebalances:  # so the offset may be the placeholder
            return Position()
        end = self._ends.get(partition)
        lag = None if offset is None or end is None else max(0, end - offset)
        return Position(offset, lag, partition in self._out_of_range)

    @contextmanager
    def _noting_out_of_range(self) -> Iterator[None]:
        try:
            yield
        except errors.LogTruncationError as error:
            self._out_of_range.update(error.divergent_offsets)
        except errors.OffsetOutOfRangeError as error:
            self._out_of_range.update(error.args[0])

    def earliest(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        asked = [TopicPartition(*each) for each in partitions]
        with _explained("Kafka does not answer"):
            return self._consumer.beginning_offsets(asked, TIMEOUT * 1000)

    def committed(self, partition: Partition) -> int | None:
        with _explained("Kafka does not answer"):
            return self._consumer.committed(TopicPartition(*partition), timeout_ms=TIMEOUT * 1000)

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        commits = {
            TopicPartition(*each): OffsetAndMetadata(offset, "", -1) for each, offset in offsets.items()
        }
        with suppress(errors.KafkaError):
            self._consumer.commit_async(commits)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(timeout_ms=TIMEOUT * 1000)


class PythonSender:
    """The `Sender` of the seam."""

    def __init__(self, producer: KafkaProducer) -> None:
        self._producer = producer
        self._unacknowledged: dict[str, list[Any]] = defaultdict(list)  # futures, by topic

    def send(self, topic: str, messages: Iterable[Outgoing], headers: Headers | None = None) -> None:
        send = self._producer.send
        with _explained(f"Writing to {topic} failed"):
            self._unacknowledged[topic] += [
                send(topic, value, key, headers, partition) for partition, key, value in messages
            ]

    def flush(self, timeout: float) -> bool:
        if not any(self._unacknowledged.values()):
            return True
        with suppress(errors.KafkaTimeoutError):
            self._producer.flush(timeout)
        # flush() does not report a failed send: only its future does.
        for topic, futures in self._unacknowledged.items():
            futures[:] = [future for future in futures if not future.succeeded()]
            for future in futures:
                if future.failed():
                    raise common.not_accepted(topic, future.exception)
        return not any(self._unacknowledged.values())

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=1)

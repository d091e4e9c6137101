"""The service: Kafka's loop and HTTP's, each kept going through whatever failures, until it is asked to stop."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from threading import Event, Lock

from stream_icll.errors import BrokerError, Reconnect, RetryableError
from stream_icll.files.rates import read_rates
from stream_icll.kafka import Client
from stream_icll.kafka.registry import RegistryReader
from stream_icll.kafka.topics import ensure_topics
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.processor import Processor
from stream_icll.rules.book import RuleBook
from stream_icll.rules.files import read_rules
from stream_icll.schema.messages import Decoder
from stream_icll.schema.money import Rates
from stream_icll.service.checkout import Checkout
from stream_icll.service.cluster import ClusterWatch
from stream_icll.service.pacing import Pacer
from stream_icll.service.positions import Positions
from stream_icll.service.publisher import Publisher
from stream_icll.service.records import StoredRecords
from stream_icll.service.reporting import Reporter
from stream_icll.service.session import Session
from stream_icll.service.worker import Worker
from stream_icll.settings import AlertSettings, KafkaSettings, ModelSettings, Roles, StateSettings
from stream_icll.state.manager import StateManager
from stream_icll.state.storage import Storage, open_storage

log = logging.getLogger(__name__)

# Seconds between attempts. The wait doubles, and starts over after a run of twice the longest.
FIRST_BACKOFF = 1.0
LONGEST_BACKOFF = 30.0


@dataclass
class Service:
    """`stream-icll serve`, less its command line and its pages."""

    client: Client | None  # None without Kafka
    kafka: KafkaSettings
    state: StateSettings
    roles: Roles
    model: ModelSettings = field(default_factory=ModelSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    metrics: ServiceMetrics = field(default_factory=ServiceMetrics)
    stop: Event = field(default_factory=Event)
    has_api: bool = False

    def __post_init__(self) -> None:
        self.rules = read_rules(self.alerts.rules)
        self.rates = read_rates(self.roles.rates)
        self._configuring = Lock()
        self.processor: Processor | None = None
        self.checkout = Checkout(self.kafka, has_kafka=self.client is not None) if self.has_api else None
        self._worker: Worker | None = None
        self._session: Session | None = None
        self.records = StoredRecords(lambda: self._session)
        self._closing = ExitStack()  # of that session
        self._opening = Lock()
        # It outlives connections, since it has learned whether the registry is the producers'.
        self._registry = RegistryReader(self.kafka.schema_registry) if self.kafka.schema_registry else None

    def monitor(self) -> Monitor:
        return self.processor.monitor if self.processor else Monitor()

    def reconfigure(self, alerts: AlertSettings, rules: RuleBook, rates: Rates) -> None:
        """From the next step on, unless they are refused. Any thread may call it."""
        with self._configuring:
            if self.processor:
                self.processor.check(alerts, rules)
                self.processor.configuration = (alerts, rules)
                self.processor.rates = rates
            self.alerts = alerts
            self.rules = rules
            self.rates = rates

    def run(self) -> None:
        loops: list[Callable[[Session], None]] = []
        if self.client:
            loops.append(partial(self._consume, self.client))
        if self.checkout:
            loops.append(partial(self.checkout.run, stop=self.stop))
        first, *others = loops
        with self._closing, ThreadPoolExecutor(1, "checkout") as thread:
            jobs = [thread.submit(self._keep_going, loop) for loop in others]
            self._keep_going(first)
            for job in jobs:
                job.result()

    def _keep_going(self, loop: Callable[[Session], None]) -> None:
        """Whatever ends one loop for good ends the other too."""
        try:
            self._retry(loop)
        finally:
            self.stop.set()

    def _retry(self, loop: Callable[[Session], None]) -> None:
        """The way back from a failure is the one taken after a crash: from the last commit."""
        backoff = FIRST_BACKOFF
        while not self.stop.is_set():
            began = time.monotonic()
            try:
                session = self._current_session()
                loop(session)
                session.checkpoint()
            except Reconnect as reason:
                log.warning("%s; connecting again", reason)
                self.metrics.beat(broker_ok=True, ready=False, lag=0)
                self.stop.wait(FIRST_BACKOFF)
            except RetryableError as failure:
                if time.monotonic() - began > 2 * LONGEST_BACKOFF:
                    backoff = FIRST_BACKOFF
                log.error("%s. Nothing is lost; trying again in %.0f s", failure, backoff)
                self.metrics.count("recoveries")
                self.metrics.beat(broker_ok=not isinstance(failure, BrokerError), ready=False, lag=0)
                self.stop.wait(backoff)
                backoff = min(2 * backoff, LONGEST_BACKOFF)

    def _current_session(self) -> Session:
        with self._opening:
            if self._session is None or self._session.is_void:
                self._closing.close()
                storage = self._closing.enter_context(open_storage(self.state, durable=self.has_api))
                processor = self._recover(storage)
                self._session = Session(storage, processor, Reporter(self.metrics, processor))
                self._closing.callback(self._session.close)
            return self._session

    def _recover(self, storage: Storage) -> Processor:
        shared = storage.database.shared
        # A payment often comes over HTTP and Kafka at once, and perhaps to two workers.
        state = StateManager(storage, self.roles, self.model, self.state.hash_key, exclusive=self.has_api)
        processor = Processor(state, self.model, self.alerts, self.metrics.state)
        processor.lists_reviews = True
        processor.publishes_incidents = self.client is not None and not shared
        processor.rates = self.rates
        if earlier_metrics := processor.recover():
            self.metrics.resume(earlier_metrics)
        with self._configuring:
            # Only at the start: a field that has stopped coming since is no reason to stop scoring.
            if self.processor is None:
                processor.check(self.alerts, self.rules)
            processor.configuration = (self.alerts, self.rules)
            processor.rates = self.rates
            self.processor = processor
        return processor

    def _consume(self, client: Client, session: Session) -> None:
        with ExitStack() as stack:
            self._worker = self._connect(stack, client, session)
            self._worker.run()

    def _connect(self, stack: ExitStack, client: Client, session: Session) -> Worker:
        processor = session.processor
        kafka = self.kafka
        input_names = [kafka.transactions_topic, kafka.labels_topic]
        output_names = [kafka.scores_topic, kafka.dead_letters_topic, kafka.drift_topic]
        admin = stack.enter_context(closing(client.admin()))
        topics = ensure_topics(admin, input_names + output_names, kafka.partitions)
        inputs = {name: topics[name] for name in input_names}
        partitions = {name: topic.partitions for name, topic in topics.items()}
        positions = Positions(session, kafka.skip_lost_offsets)
        positions.bind(admin.cluster_id(), inputs)

        sender = stack.enter_context(closing(client.sender()))
        log.info(
            "Joining group %s with %d transactions behind it", kafka.group, processor.detector.model.rows
        )
        return Worker(
            source=stack.enter_context(closing(client.source(input_names))),
            decoder=Decoder(processor.encoder, kafka.max_message_bytes, self._registry),
            session=session,
            publisher=Publisher(sender, kafka, partitions, session.reporter, self.stop),
            positions=positions,
            pacer=Pacer(session, kafka.transactions_topic, partitions[kafka.transactions_topic]),
            cluster=stack.enter_context(ClusterWatch(admin, inputs)),
            settings=kafka,
            partitions=partitions,
            stop=self.stop,
            incumbent=bool(self._worker and self._worker.incumbent),
        )

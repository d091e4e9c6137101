"""The service: workers run one after another, through whatever failures, until it is asked to stop."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from threading import Event, Lock

from stream_icll.errors import BrokerError, Reconnect, RetryableError, StaleStateError
from stream_icll.kafka import Client
from stream_icll.kafka.registry import RegistryReader
from stream_icll.kafka.topics import ensure_topics
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.processor import Processor
from stream_icll.rules.book import RuleBook
from stream_icll.rules.files import read_rules
from stream_icll.schema.messages import Decoder
from stream_icll.service.cluster import ClusterWatch
from stream_icll.service.outbox import Outbox
from stream_icll.service.pacing import Pacer
from stream_icll.service.positions import Positions
from stream_icll.service.reporting import Reporter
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

    client: Client
    kafka: KafkaSettings
    state: StateSettings
    roles: Roles
    model: ModelSettings = field(default_factory=ModelSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    metrics: ServiceMetrics = field(default_factory=ServiceMetrics)
    stop: Event = field(default_factory=Event)

    def __post_init__(self) -> None:
        self.rules = read_rules(self.alerts.rules)
        self._configuring = Lock()
        self.processor: Processor | None = None
        self._worker: Worker | None = None
        # It outlives connections, since it has learned whether the registry is the producers'.
        self._registry = RegistryReader(self.kafka.schema_registry) if self.kafka.schema_registry else None

    def monitor(self) -> Monitor:
        return self.processor.monitor if self.processor else Monitor()

    def reconfigure(self, alerts: AlertSettings, rules: RuleBook) -> None:
        """From the next step on, unless they are refused. Any thread may call it."""
        with self._configuring:
            if self.processor:
                self.processor.check(alerts, rules)
                self.processor.configuration = (alerts, rules)
            self.alerts = alerts
            self.rules = rules

    def run(self) -> None:
        """Nothing in memory is trusted after a failure: the way back is the one taken after a crash."""
        backoff = FIRST_BACKOFF
        while not self.stop.is_set():
            began = time.monotonic()
            try:
                self._serve()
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

    def _serve(self) -> None:
        with ExitStack() as stack:
            storage = stack.enter_context(open_storage(self.state))
            processor = self._recover(storage)
            self._worker = self._connect(stack, storage, processor)
            while not self.stop.is_set():
                try:
                    self._worker.run()
                except StaleStateError as reason:
                    log.warning("%s; reloading the state", reason)
                    self.metrics.count("recoveries")
                    self._worker.rewind()

    def _recover(self, storage: Storage) -> Processor:
        state = StateManager(storage, self.roles, self.model, self.state.hash_key)
        processor = Processor(state, self.model, self.alerts, self.metrics.state)
        if earlier_metrics := processor.recover():
            self.metrics.resume(earlier_metrics)
        with self._configuring:
            # Only at the start: a field that has stopped coming since is no reason to stop scoring.
            if self.processor is None:
                processor.check(self.alerts, self.rules)
            processor.configuration = (self.alerts, self.rules)
            self.processor = processor
        return processor

    def _connect(self, stack: ExitStack, storage: Storage, processor: Processor) -> Worker:
        kafka = self.kafka
        input_names = [kafka.transactions_topic, kafka.labels_topic]
        output_names = [kafka.scores_topic, kafka.dead_letters_topic, kafka.drift_topic]
        admin = stack.enter_context(closing(self.client.admin()))
        topics = ensure_topics(admin, input_names + output_names, kafka.partitions)
        inputs = {name: topics[name] for name in input_names}
        partitions = {name: topic.partitions for name, topic in topics.items()}
        positions = Positions(storage, kafka.skip_lost_offsets)
        positions.bind(admin.cluster_id(), inputs)

        sender = stack.enter_context(closing(self.client.sender()))
        log.info(
            "Joining group %s with %d transactions behind it", kafka.group, processor.detector.model.rows
        )
        return Worker(
            source=stack.enter_context(closing(self.client.source(input_names))),
            decoder=Decoder(processor.encoder, kafka.max_message_bytes, self._registry),
            processor=processor,
            outbox=Outbox(sender, kafka, processor.encoder.roles, partitions),
            positions=positions,
            pacer=Pacer(storage, kafka.transactions_topic, partitions[kafka.transactions_topic]),
            cluster=stack.enter_context(ClusterWatch(admin, inputs)),
            reporter=Reporter(self.metrics, processor),
            settings=kafka,
            partitions=partitions,
            stop=self.stop,
            shares_state=storage.database.shared,
            incumbent=bool(self._worker and self._worker.incumbent),
        )

"""The service: workers run one after another, through whatever setbacks, until it is asked to stop."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from threading import Event

from stream_icll.errors import BrokerError, Reconnect, RetryableError, StaleStateError
from stream_icll.kafka import Client
from stream_icll.kafka.registry import RegistryReader
from stream_icll.kafka.topics import ensure_topics
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.schema.messages import Decoder
from stream_icll.service.cluster import ClusterWatch
from stream_icll.service.outbox import Outbox
from stream_icll.service.positions import Positions
from stream_icll.service.worker import Worker
from stream_icll.settings import AlertSettings, KafkaSettings, ModelSettings, Roles, StateSettings
from stream_icll.state.manager import StateManager
from stream_icll.state.store import open_store

log = logging.getLogger(__name__)

FIRST_REST, LONGEST_REST = 1.0, 30.0  # seconds between attempts


@dataclass
class Service:
    client: Client
    kafka: KafkaSettings
    state: StateSettings
    roles: Roles
    model: ModelSettings = field(default_factory=ModelSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    vitals: ServiceMetrics = field(default_factory=ServiceMetrics)
    stop: Event = field(default_factory=Event)
    worker: Worker | None = None

    def __post_init__(self) -> None:
        # It outlives connections, since it has learned whether the registry is the producers'.
        self._registry = RegistryReader(self.kafka.schema_registry) if self.kafka.schema_registry else None

    def monitor(self) -> Monitor:
        return self.worker.durable.pipeline.monitor if self.worker else Monitor()

    def run(self) -> None:
        """Nothing in memory is trusted after a setback: the way back is the one taken after a crash."""
        rest = FIRST_REST
        while not self.stop.is_set():
            began = time.monotonic()
            try:
                self._serve()
            except Reconnect as reason:
                log.warning("%s; connecting again", reason)
                self.vitals.beat(broker_ok=True, ready=False, lag=0)
                self.stop.wait(FIRST_REST)
            except RetryableError as setback:
                rest = FIRST_REST if time.monotonic() - began > 2 * LONGEST_REST else rest
                log.error("%s. Nothing is lost; trying again in %.0f s", setback, rest)
                self.vitals.count("recoveries")
                self.vitals.beat(broker_ok=not isinstance(setback, BrokerError), ready=False, lag=0)
                self.stop.wait(rest)
                rest = min(2 * rest, LONGEST_REST)

    def _serve(self) -> None:
        kafka = self.kafka
        names = [kafka.transactions_topic, kafka.labels_topic]
        outputs = [kafka.scores_topic, kafka.dead_letters_topic, kafka.drift_topic]
        with ExitStack() as stack:
            store = stack.enter_context(open_store(self.state))
            durable = StateManager(store, self.roles, self.model, self.alerts, self.state.hash_key)
            self.alerts.check_roles(durable.cells.roles)

            admin = stack.enter_context(closing(self.client.admin()))
            topics = ensure_topics(admin, names + outputs, kafka.partitions)
            inputs = {name: topics[name] for name in names}
            positions = Positions(store, kafka.skip_lost_offsets)
            positions.bind(admin.cluster_id(), inputs)

            partitions = {name: topic.partitions for name, topic in topics.items()}
            sender = stack.enter_context(closing(self.client.sender()))
            log.info(
                "Joining group %s with %d transactions behind it",
                kafka.group,
                durable.pipeline.detector.model.rows,
            )
            self.worker = worker = Worker(
                source=stack.enter_context(closing(self.client.source(names))),
                outbox=Outbox(sender, kafka, durable.cells.roles, partitions),
                decoder=Decoder(durable.cells, kafka.max_message_bytes, self._registry),
                durable=durable,
                positions=positions,
                cluster=stack.enter_context(ClusterWatch(admin, inputs)),
                vitals=self.vitals,
                settings=kafka,
                partitions=partitions,
                stop=self.stop,
                incumbent=bool(self.worker and self.worker.incumbent),
            )
            while not self.stop.is_set():
                try:
                    worker.run()
                except StaleStateError as reason:
                    log.warning("%s; reloading the state", reason)
                    self.vitals.count("recoveries")
                    worker.rewind()

"""The service: workers run one after another, through whatever setbacks, until it is asked to stop."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from threading import Event

from stream_icll.errors import BrokerError, Outdated, Setback
from stream_icll.io.kafka import Client
from stream_icll.io.messages import Decoder
from stream_icll.io.registry import RegistryReader
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.vitals import Vitals
from stream_icll.service.outbox import Outbox
from stream_icll.service.worker import Worker
from stream_icll.settings import AlertSettings, KafkaSettings, ModelSettings, Roles, StateSettings
from stream_icll.state.durable import Durable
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
    vitals: Vitals = field(default_factory=Vitals)
    stop: Event = field(default_factory=Event)
    worker: Worker | None = None

    def monitor(self) -> Monitor:
        return self.worker.durable.pipeline.monitor if self.worker else Monitor()

    def run(self) -> None:
        """Nothing in memory is trusted after a setback: the way back is the one taken after a crash."""
        rest = FIRST_REST
        while not self.stop.is_set():
            began = time.monotonic()
            try:
                self._serve()
            except Setback as setback:
                rest = FIRST_REST if time.monotonic() - began > 2 * LONGEST_REST else rest
                log.error("%s. Nothing is lost; trying again in %.0f s", setback, rest)
                self.vitals.count("recoveries")
                self.vitals.beat(broker_ok=not isinstance(setback, BrokerError), ready=False, lag=0)
                self.stop.wait(rest)
                rest = min(2 * rest, LONGEST_REST)

    def _serve(self) -> None:
        kafka = self.kafka
        inputs = [kafka.transactions_topic, kafka.labels_topic]
        with ExitStack() as stack:
            store = stack.enter_context(open_store(self.state))
            durable = Durable(store, self.roles, self.model, self.alerts, self.state.hash_key)
            partitions = self.client.prepare(
                [*inputs, kafka.scores_topic, kafka.dead_letters_topic, kafka.drift_topic]
            )
            self.alerts.check_roles(durable.cells.roles)
            registry = RegistryReader(kafka.schema_registry) if kafka.schema_registry else None
            decoder = Decoder(durable.cells, kafka.max_message_bytes, registry)
            outbox = Outbox(
                stack.enter_context(closing(self.client.sender())), kafka, durable.cells.roles, partitions
            )
            log.info(
                "Joining group %s with %d transactions behind it",
                kafka.group,
                durable.pipeline.detector.model.rows,
            )
            source = stack.enter_context(closing(self.client.source(inputs)))
            incumbent = bool(self.worker and self.worker.incumbent)
            self.worker = worker = Worker(
                source, outbox, decoder, durable, self.vitals, kafka, partitions, self.stop, incumbent
            )
            while not self.stop.is_set():
                try:
                    worker.run()
                except Outdated as reason:
                    log.warning("%s; reloading the state", reason)
                    self.vitals.count("recoveries")
                    worker.rewind()

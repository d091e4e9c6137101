"""One connection's worth of work. `Worker.process` is the commit protocol."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Event

import numpy as np

from stream_icll.errors import BrokerError, UserError
from stream_icll.kafka import Partition, Source
from stream_icll.kafka.seam import TIMEOUT
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.schema.messages import Decoder
from stream_icll.service.buffers import PATIENCE, Messages
from stream_icll.service.cluster import ClusterWatch
from stream_icll.service.feed import CAUGHT_UP, Feed, Intake
from stream_icll.service.outbox import Outbox
from stream_icll.service.positions import Positions
from stream_icll.settings import KafkaSettings
from stream_icll.state.manager import StateManager

log = logging.getLogger(__name__)

SHARED_STEP = 1_024  # labels wait for the slowest worker, so workers take shorter steps than a lone one
IDLE = 0.5  # seconds between turns, with nothing to read
# Seconds between commits to the group. Unchanged offsets are committed too, in case the last commit failed.
COMMIT_MOVED, COMMIT_UNCHANGED = 1.0, 5.0


@dataclass
class Worker:
    source: Source
    outbox: Outbox
    decoder: Decoder
    durable: StateManager
    positions: Positions
    cluster: ClusterWatch
    vitals: ServiceMetrics
    settings: KafkaSettings
    partitions: Mapping[str, int]  # by topic
    stop: Event
    incumbent: bool  # this process has had the group to itself

    def __post_init__(self) -> None:
        self._assigned: Sequence[Partition] = ()
        self._feed: Feed | None = None
        self._offsets: dict[Partition, int] = {}  # as committed to the state
        self._group_offsets: dict[Partition, int] = {}
        self._frontier = self._others = -np.inf
        self._stride = 0.0  # of event time, in the last step
        self._unfinished = False  # labels or maturities are left over for another step
        self._others_moved = self._told_group = self._gauged = time.monotonic()
        if self.durable.extras:
            self.vitals.resume(self.durable.extras["vitals"])

    def run(self) -> None:
        """Until asked to stop."""
        busy = False
        while not self.stop.is_set():
            polled = self.source.poll(0 if busy else IDLE)
            if (assigned := self.source.reassigned()) is not None:
                self._take_over(assigned)
                polled = {}
            busy = False
            self.cluster.check()
            if self._feed:
                self._feed.fill(polled)
                busy = self._work(self._feed)
                if out_of_range := self._feed.out_of_range():
                    self.cluster.ask_now()  # it may be another topic altogether
                    self.positions.skip(self.source, self._feed.offsets(), out_of_range)
            self._tend()
        if self._offsets:
            self.source.commit(self._offsets)
        self.durable.checkpoint(self._extras, now=True)
        self.outbox.sender.flush(1.0)  # incidents from other workers' lessons are sent between steps

    def _take_over(self, assigned: Sequence[Partition]) -> None:
        topics = self.settings.transactions_topic, self.settings.labels_topic
        everything = sum(self.partitions[topic] for topic in topics)
        if len(assigned) < everything and not self.durable.store.database.shared:
            self._stand_by(assigned)
            return
        self.incumbent = True
        self._assigned = assigned
        self._offsets = {}
        self._feed = Feed(self.source, self.decoder, topics[0], self.positions.claim(self.source, assigned))
        self._frontier, self._unfinished = -np.inf, True
        log.info(
            "Reading %s", ", ".join(f"{topic}[{number}]" for topic, number in assigned) or "no partition"
        )

    def _stand_by(self, assigned: Sequence[Partition]) -> None:
        """A state that is not shared needs every partition. The process that came second gives way."""
        self._feed = None
        self._offsets = {}
        if self.source.incremental and not assigned:
            log.info("Waiting for group %s to hand partitions over", self.settings.group)
            return
        problem = (
            f"Another process shares group {self.settings.group}, and each would miss the other's labels and"
            " histories. Give both the same --state-url, or give each its own --group"
        )
        if not self.incumbent:
            raise UserError(problem)
        log.error("%s. Waiting for it to leave", problem)

    def rewind(self) -> None:
        """Go back to the last commit, keeping this member's place in the group."""
        self.durable.recover()
        if self._feed:
            self._take_over(self._assigned)

    def _work(self, feed: Feed) -> bool:
        """Take a step if there is one to take. Returns whether to come straight back."""
        store, detector = self.durable.store, self.durable.pipeline.detector
        behind, frozen = feed.is_behind(), detector.frozen
        with store.database.transaction():
            incidents = self.durable.begin()
            ahead = self._is_ahead(feed, behind)
            intake = Intake(Messages.empty(), Messages.empty())
            if not ahead:
                intake = feed.take(lambda times: self._room(times, behind))
            # Offsets also move past transaction markers, without a message to show for it.
            moved = dict(feed.offsets().items() - self._offsets.items())
            if len(intake) or self._unfinished or frozen != detector.frozen:
                events = self.process(intake, moved, feed.watermark(), incidents)
            else:
                events = Counter()
                self._publish(incidents)
                self._report_progress(moved, feed.watermark())
        self._offsets |= moved
        events.update(self.durable.pipeline.refresh(wait=behind))
        self._note(events)
        self.durable.checkpoint(self._extras)
        if ahead:
            time.sleep(0.003)
        return ahead or self._unfinished or bool(len(intake) and feed.lag())

    def _is_ahead(self, feed: Feed, behind: bool) -> bool:
        """Whether to let other workers catch up, so that histories are built in order and labels need not wait."""
        topic = self.settings.transactions_topic
        others = self.durable.store.offsets.frontier_of_others(topic, self.partitions[topic])
        if others != self._others:
            self._others, self._others_moved = others, time.monotonic()
            # Labels that waited for the other workers may be due now, although no transaction follows.
            detector = self.durable.pipeline.detector
            if not feed.backlog() and not detector.frozen:
                settled = min(detector.clock.now, others)
                self._unfinished = self.durable.ledger.has_due(settled, detector.settings.maturity)
        # A worker that does not move may be dead or hung, and the group takes much longer to find that out.
        patience = PATIENCE if behind else 1.0
        patient = feed.backlog() > CAUGHT_UP and time.monotonic() - self._others_moved < patience
        return patient and feed.watermark() > others + self._stride

    def _room(self, times: np.ndarray, behind: bool) -> int:
        room = self.durable.pipeline.detector.room(times, wait=behind)
        room = min(room, SHARED_STEP) if self._others < np.inf else room
        self._stride = times[room - 1] - times[0] if times[0] > -np.inf else 0.0
        return room

    def process(
        self, intake: Intake, offsets: Mapping[Partition, int], frontier: float, incidents: list[Incident]
    ) -> Counter[str]:
        """One step, inside the caller's transaction. Whatever fails, nothing of it is committed, and it is redone."""
        pipeline, settings = self.durable.pipeline, self.settings

        # 1. Score. The ledger's changes are held back.
        messages = self.outbox.dead_letters(settings.transactions_topic, intake.transactions)
        labels = self.outbox.dead_letters(settings.labels_topic, intake.labels)
        rows, ids = messages.content.tolist(), messages.id.tolist()
        step = pipeline.detector.step(
            self.decoder.transactions(rows, ids, messages.time.astype(float)),
            self.decoder.labels(labels.content.tolist(), labels.id.tolist(), labels.time.astype(float)),
            horizon=self._others,
        )
        reasons = pipeline.explain(step, ids, lambda row, column: rows[row].get(column))

        # 2. Send.
        self.outbox.scores(messages, step.answers, reasons)
        if len(messages):
            self.vitals.step(len(messages), time.monotonic() - messages.received.min())
        self._publish(incidents + pipeline.watch(step.lesson))

        # 3. Wait until the broker has acknowledged every message.
        self._await_acknowledgement()

        # 4. Store the ledger's changes, the lesson and the offsets, unless fenced. The caller commits.
        self._publish(self.durable.seal(step.lesson, offsets, frontier))
        self._frontier = frontier
        self._unfinished = self.durable.ledger.has_due(
            step.lesson.settled, pipeline.detector.settings.maturity
        )
        step.events["dead_letters"] = len(intake) - len(rows) - len(labels)
        return step.events

    def _await_acknowledgement(self) -> None:
        began, warned = time.monotonic(), False
        while not self.outbox.sender.flush(1.0):
            if time.monotonic() - began > TIMEOUT:
                if self.stop.is_set():
                    raise BrokerError(
                        "Kafka has not acknowledged the last scores, so they will be sent again"
                    )
                if not warned:
                    log.warning("Kafka is not acknowledging scores; waiting for it")
                warned = True
                self.vitals.beat(broker_ok=False, ready=False, lag=self._lag())

    def _publish(self, incidents: list[Incident]) -> None:
        """Every worker sees every incident, and the one with the first partition tells of it."""
        if (self.settings.transactions_topic, 0) in self._assigned:
            self.outbox.incidents(incidents)

    def _report_progress(self, offsets: Mapping[Partition, int], frontier: float) -> None:
        if offsets or frontier != self._frontier:
            self.durable.store.offsets.advance(offsets, frontier)
            self._frontier = frontier

    def _note(self, events: Counter[str]) -> None:
        for name, count in events.items():
            if count:
                self.vitals.count(name, count)
        if events["refreshes"]:
            model = self.durable.pipeline.detector.model
            log.info(
                "Version %(version)d is serving, fitted on %(window)d examples with %(frauds)d frauds",
                model.summary(),
            )
        if events["reused_ids"]:
            log.warning(
                "%d transactions reused an id with other content; labels go to the latest",
                events["reused_ids"],
            )

    def _extras(self) -> dict:
        return {"vitals": self.vitals.state()}

    def _tend(self) -> None:
        now, detector = time.monotonic(), self.durable.pipeline.detector
        if now - self._told_group > (
            COMMIT_UNCHANGED if self._offsets == self._group_offsets else COMMIT_MOVED
        ):
            if self._offsets:
                self.source.commit(self._offsets)
            self._group_offsets = dict(self._offsets)
            self._told_group = now
        if now - self._gauged > 1:
            self._gauged = now
            self.vitals.gauge("threshold", detector.model.policy.threshold())
            self.vitals.gauge("entities", detector.featurizer.histories.table.size)
            self.vitals.gauge("frozen", detector.frozen)
            self.vitals.gauge("warming_up", detector.model.warming_up)
        scored = [each for each in self._assigned if each[0] == self.settings.transactions_topic]
        self.vitals.beat(
            broker_ok=self.cluster.can_serve(scored), ready=self._feed is not None, lag=self._lag()
        )

    def _lag(self) -> int:
        return self._feed.lag() if self._feed else 0

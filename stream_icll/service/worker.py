"""One connection's worth of work. `Worker.process` is the commit protocol."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Event

import numpy as np

from stream_icll.engine.detector import LARGEST_STEP
from stream_icll.errors import BrokerError, UserError
from stream_icll.io.kafka import Partition, Source
from stream_icll.io.kafka.seam import TIMEOUT
from stream_icll.io.messages import Decoder
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.vitals import Vitals
from stream_icll.service.feed import Feed, Intake
from stream_icll.service.lanes import Messages
from stream_icll.service.outbox import Outbox
from stream_icll.service.positions import Positions
from stream_icll.settings import KafkaSettings
from stream_icll.state.durable import Durable

log = logging.getLogger(__name__)

BEHIND = 2 * LARGEST_STEP  # transactions waiting, from which the service is catching up rather than live
SHARED_STEP = 1_024  # labels wait for the slowest worker, so workers take shorter steps than a lone one
QUEUED = 256  # transactions waiting, from which a worker keeps in step with the others
IDLE = 0.5  # seconds between turns, with nothing to read


@dataclass
class Worker:
    source: Source
    outbox: Outbox
    decoder: Decoder
    durable: Durable
    vitals: Vitals
    settings: KafkaSettings
    partitions: Mapping[str, int]  # by topic
    stop: Event
    incumbent: bool  # this process has had the group to itself

    def __post_init__(self) -> None:
        self._positions = Positions(self.source, self.durable.store, self.settings.skip_lost_offsets)
        self._assigned: Sequence[Partition] = ()
        self._feed: Feed | None = None
        self._offsets: dict[Partition, int] = {}  # committed to the state, and not yet to the group
        self._frontier = self._others = -np.inf
        self._stride = 0.0  # of event time, in the last step
        self._unfinished = False  # labels or maturities are left over for another step
        self._broker_ok = True
        self._heard = self._others_moved = self._told_group = time.monotonic()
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
            if self._feed:
                self._positions.check(self._feed, polled)
                self._feed.fill(polled)
                busy = self._work(self._feed)
            self._tend(bool(polled))
        if self._offsets:
            self.source.commit(self._offsets)
        self.durable.checkpoint(self._extras, now=True)
        self.outbox.sender.flush(1.0)  # incidents from other workers' lessons are sent between steps

    def _take_over(self, assigned: Sequence[Partition]) -> None:
        topics = self.settings.transactions_topic, self.settings.labels_topic
        everything = sum(self.partitions[topic] for topic in topics)
        if len(assigned) < everything and not self.durable.store.database.shared:
            problem = (
                f"Another process shares group {self.settings.group}, and each would miss the other's labels and"
                " histories. Give both the same --state-url, or give each its own --group"
            )
            if not self.incumbent:
                raise UserError(problem)
            log.error("%s. Waiting for it to leave", problem)
            self._feed = None
            self.source.pause(set(assigned))
            return
        self.incumbent, self._assigned, self._offsets = True, assigned, self._positions.claim(assigned)
        self._feed = Feed(self.source, self.decoder, topics[0], self._offsets)
        self._frontier, self._unfinished = -np.inf, True
        log.info(
            "Reading %s", ", ".join(f"{topic}[{number}]" for topic, number in assigned) or "no partition"
        )

    def rewind(self) -> None:
        """Go back to the last commit, keeping this member's place in the group."""
        self.durable.recover()
        if self._feed:
            self._take_over(self._assigned)

    def _work(self, feed: Feed) -> bool:
        """Take a step if there is one to take. Returns whether to come straight back."""
        store, detector = self.durable.store, self.durable.pipeline.detector
        behind, frozen = feed.backlog() > BEHIND, detector.frozen
        with store.database.transaction():
            incidents = self.durable.begin()
            ahead = self._is_ahead(feed, behind)
            intake = None if ahead else feed.take(lambda times: self._room(times, behind))
            if intake or self._unfinished or frozen != detector.frozen:
                intake = intake or Intake(Messages.empty(), Messages.empty(), {})
                events = self.process(intake, feed.frontier(), incidents)
            else:
                events = Counter()
                self._publish(incidents)
                self._report_frontier(feed.frontier())
        if intake:
            self._offsets |= intake.offsets
        events.update(self.durable.pipeline.refresh(wait=behind))
        self._note(events)
        self.durable.checkpoint(self._extras)
        if ahead:
            time.sleep(0.003)
        return ahead or self._unfinished or bool(intake and feed.lag())

    def _is_ahead(self, feed: Feed, behind: bool) -> bool:
        """Whether to let other workers catch up, so that histories are built in order and labels need not wait."""
        topic = self.settings.transactions_topic
        others = self.durable.store.offsets.frontier_of_others(topic, self.partitions[topic])
        if others != self._others:
            self._others, self._others_moved = others, time.monotonic()
        # Live scoring does not wait for a worker that may be dead.
        patient = behind or (feed.backlog() > QUEUED and time.monotonic() - self._others_moved < 1)
        return patient and feed.frontier() > others + self._stride

    def _room(self, times: np.ndarray, behind: bool) -> int:
        room = self.durable.pipeline.detector.room(times, wait=behind)
        room = min(room, SHARED_STEP) if self._others < np.inf else room
        self._stride = times[room - 1] - times[0] if times[0] > -np.inf else 0.0
        return room

    def process(self, intake: Intake, frontier: float, incidents: list[Incident]) -> Counter[str]:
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
        self._publish(self.durable.seal(step.lesson, intake.offsets, frontier))
        self._frontier = frontier
        self._unfinished = self.durable.ledger.has_due(
            step.lesson.settled, pipeline.detector.settings.maturity
        )
        step.events["dead_letters"] = len(intake.transactions) + len(intake.labels) - len(rows) - len(labels)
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

    def _report_frontier(self, frontier: float) -> None:
        if frontier != self._frontier:
            self.durable.store.database.take_turn()
            self.durable.store.offsets.advance({}, frontier)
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

    def _tend(self, heard: bool) -> None:
        now, detector = time.monotonic(), self.durable.pipeline.detector
        if now - self._told_group > 1:
            if self._offsets:
                self.source.commit(self._offsets)
            self._offsets, self._told_group = {}, now
            self.vitals.gauge("threshold", detector.model.policy.threshold())
            self.vitals.gauge("entities", detector.featurizer.histories.table.size)
            self.vitals.gauge("frozen", detector.frozen)
            self.vitals.gauge("warming_up", detector.model.warming_up)
        if heard:
            self._heard, self._broker_ok = now, True
        elif now - self._heard > TIMEOUT and self._assigned:
            self._ask_after_broker()
        self.vitals.beat(broker_ok=self._broker_ok, ready=self._feed is not None, lag=self._lag())

    def _ask_after_broker(self) -> None:
        """A quiet topic and a lost broker look alike, until asked. The client reconnects by itself."""
        try:
            self.source.earliest(self._assigned[:1])
            self._heard, self._broker_ok = time.monotonic(), True
        except BrokerError as error:
            if self._broker_ok:
                log.error("%s; waiting for it", error)
            self._broker_ok = False

    def _lag(self) -> int:
        return self._feed.lag() if self._feed else 0

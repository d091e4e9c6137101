"""One member of the consumer group: it polls, and hands what it gets to the processor."""

import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from threading import Event

from stream_icll.engine.answers import encode_scores
from stream_icll.errors import StaleStateError, UserError
from stream_icll.kafka import Partition, Source
from stream_icll.schema.messages import Decoder
from stream_icll.service.batches import batch_of
from stream_icll.service.cluster import ClusterWatch
from stream_icll.service.feed import Feed, Intake
from stream_icll.service.group import GroupOffsets
from stream_icll.service.pacing import Pacer
from stream_icll.service.positions import Positions
from stream_icll.service.publisher import Publisher
from stream_icll.service.session import Session
from stream_icll.settings import KafkaSettings
from stream_icll.state.offsets import Progress
from stream_icll.state.outbox import Parcel

log = logging.getLogger(__name__)

IDLE = 0.5  # seconds that a poll waits, and so within which an operator's orders are followed
IDLE_BESIDE_HTTP = 0.05  # so that its scores are relayed soon, and few at a time
MOST_RELAYED = 64  # parcels in one step
YIELD = 0.003  # seconds that a worker which is ahead rests: short beside another's step


@dataclass
class Worker:
    """The service's loop, for as long as one set of connections lasts."""

    source: Source
    decoder: Decoder
    session: Session
    publisher: Publisher
    positions: Positions
    pacer: Pacer
    cluster: ClusterWatch
    settings: KafkaSettings
    partitions: Mapping[str, int]  # by topic
    stop: Event
    incumbent: bool  # this process has had the group to itself

    def __post_init__(self) -> None:
        self._group = GroupOffsets(self.source)
        self._assigned: Sequence[Partition] = ()
        self._feed: Feed | None = None

    def run(self) -> None:
        """Until asked to stop."""
        busy = False
        while not self.stop.is_set():
            idle = IDLE_BESIDE_HTTP if self.session.is_answering else IDLE
            polled = self.source.poll(0 if busy else idle)
            assigned = self.source.reassigned()
            if assigned is not None:
                self._take_over(assigned)
                polled = {}
            self.cluster.check()
            busy = False
            if self._feed:
                self._feed.fill(polled)
                try:
                    busy = self._step(self._feed)
                    self._check_offsets(self._feed)
                except StaleStateError:
                    self._take_over(self._assigned)  # from the last commit, keeping its place in the group
                    busy = True
            self._beat()
        self._group.commit()

    def _step(self, feed: Feed) -> bool:
        """The commit protocol: every transaction is scored at least once, and every label learned exactly once.

        The state is never held while Kafka is waited for. Returns whether to come straight back.
        """
        catching_up = feed.is_behind()
        waiting = self.pacer.should_wait(feed)
        intake = Intake.empty() if waiting else feed.take(partial(self.pacer.batch_size, catching_up))
        progress = Progress(feed.offsets(), feed.watermark())

        # 1. Pass on what cannot be read.
        transactions = self.publisher.dead_letters(self.settings.transactions_topic, intake.transactions)
        self.publisher.dead_letters(self.settings.labels_topic, intake.labels)

        # 2. Commit the step with the labels' offsets. The transactions' stay behind: should the process die now,
        # they are read again, and get their stored scores.
        batch = batch_of(self.decoder, intake.transactions.parsed(), intake.labels.parsed())
        batch.progress = self._of_labels(progress) if len(transactions) else progress
        batch.watermark = min(self.pacer.others_watermark, progress.watermark)
        result = self.session.process(batch)

        # 3. Publish its scores, and what waits in the outbox.
        if result.step and len(transactions):
            rows = transactions.content.tolist()
            scores = encode_scores(self.decoder.roles, rows, result.step.answers, result.step.notes)
            self.publisher.scores(transactions, scores)
        parcels = self._parcels()
        self.publisher.parcels(parcels)

        # 4. Once Kafka has acknowledged them, store that. The group's offsets follow.
        if len(transactions) or parcels:
            self.publisher.wait_until_delivered()
            with self.session.transaction() as storage:
                storage.offsets.advance(progress)
                storage.outbox.remove(parcels)
        self._group.follow(progress.offsets)

        # 5. Refresh the model and write a checkpoint, when they are due.
        while fit := self.session.settle(catching_up=catching_up):
            wait([fit])
        if waiting:
            time.sleep(YIELD)
        return waiting or result.more_due or len(parcels) == MOST_RELAYED or bool(len(intake) and feed.lag())

    def _of_labels(self, progress: Progress) -> Progress:
        topic = self.settings.labels_topic
        offsets = {
            partition: offset for partition, offset in progress.offsets.items() if partition[0] == topic
        }
        return Progress(offsets, progress.watermark)

    def _parcels(self) -> list[Parcel]:
        if not self._is_first:
            return []
        with self.session.transaction() as storage:
            return storage.outbox.oldest(MOST_RELAYED)

    @property
    def _is_first(self) -> bool:
        """It has the first partition, and so does what only one worker should."""
        return (self.settings.transactions_topic, 0) in self._assigned

    def _check_offsets(self, feed: Feed) -> None:
        if out_of_range := feed.out_of_range():
            self.cluster.ask_now()  # it may be another topic altogether
            self.positions.skip(self.source, feed.offsets(), out_of_range)

    def _beat(self) -> None:
        scored = [each for each in self._assigned if each[0] == self.settings.transactions_topic]
        lag = self._feed.lag() if self._feed else 0
        self.session.reporter.beat(
            broker_ok=self.cluster.can_serve(scored), ready=self._feed is not None, lag=lag
        )

    def _take_over(self, assigned: Sequence[Partition]) -> None:
        transactions_topic = self.settings.transactions_topic
        everything = self.partitions[transactions_topic] + self.partitions[self.settings.labels_topic]
        if len(assigned) < everything and not self.session.is_shared:
            self._stand_by(assigned)
            return
        self.incumbent = True
        self._assigned = assigned
        self.session.processor.publishes_incidents = self._is_first
        starts = self.positions.claim(self.source, assigned)
        self._feed = Feed(self.source, self.decoder, transactions_topic, starts)
        log.info(
            "Reading %s", ", ".join(f"{topic}[{number}]" for topic, number in assigned) or "no partition"
        )

    def _stand_by(self, assigned: Sequence[Partition]) -> None:
        """A state that is not shared needs every partition. The process that came second gives way."""
        self._feed = None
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

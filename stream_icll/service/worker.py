"""One member of the consumer group: it polls, and hands what it gets to the processor."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Event

from stream_icll.engine.clock import Witness
from stream_icll.engine.journal_entry import RoleCount
from stream_icll.errors import UserError
from stream_icll.kafka import Partition, Source
from stream_icll.processor import Batch, Processor
from stream_icll.schema.messages import Decoder, Unreadable, column_of
from stream_icll.service.buffers import Messages
from stream_icll.service.cluster import ClusterWatch
from stream_icll.service.feed import Feed, Intake
from stream_icll.service.outbox import Outbox
from stream_icll.service.pacing import Pacer
from stream_icll.service.positions import Positions
from stream_icll.service.reporting import Reporter
from stream_icll.service.sink import KafkaSink
from stream_icll.settings import KafkaSettings
from stream_icll.state.offsets import Progress

log = logging.getLogger(__name__)

IDLE = 0.5  # seconds that a poll waits, and so within which an operator's orders are followed
YIELD = 0.003  # seconds that a worker which is ahead rests: short beside another's step


@dataclass
class Worker:
    """The service's loop, for as long as one set of connections lasts."""

    source: Source
    decoder: Decoder
    processor: Processor
    outbox: Outbox
    positions: Positions
    pacer: Pacer
    cluster: ClusterWatch
    reporter: Reporter
    settings: KafkaSettings
    partitions: Mapping[str, int]  # by topic
    stop: Event
    shares_state: bool  # with other workers, so that it need not have every partition
    incumbent: bool  # this process has had the group to itself

    def __post_init__(self) -> None:
        self._sink = KafkaSink(self.outbox, self.source, self.reporter, self.stop)
        self._assigned: Sequence[Partition] = ()
        self._feed: Feed | None = None

    def run(self) -> None:
        """Until asked to stop."""
        busy = False
        while not self.stop.is_set():
            polled = self.source.poll(0 if busy else IDLE)
            assigned = self.source.reassigned()
            if assigned is not None:
                self._take_over(assigned)
                polled = {}
            self.cluster.check()
            busy = False
            if self._feed:
                self._feed.fill(polled)
                busy = self._process(self._feed)
                self._check_offsets(self._feed)
                if retired := self.processor.retire_columns():
                    log.info(
                        "Retired %d columns that have stopped coming, such as %r", len(retired), min(retired)
                    )
                    self.rewind()
            self._beat()
        self._sink.close()
        self.processor.checkpoint()

    def rewind(self) -> None:
        """Go back to the last commit, keeping this member's place in the group."""
        self.processor.recover()
        if self._feed:
            self._take_over(self._assigned)

    def _process(self, feed: Feed) -> bool:
        """Take a step, if there is one to take. Returns whether to come straight back."""
        catching_up = feed.is_behind()
        waiting = self.pacer.should_wait(feed)
        batch_size = partial(self.pacer.batch_size, self.processor.detector, catching_up)
        intake = Intake.empty() if waiting else feed.take(batch_size)

        transactions = self.outbox.dead_letters(self.settings.transactions_topic, intake.transactions)
        labels = self.outbox.dead_letters(self.settings.labels_topic, intake.labels)
        rows = transactions.content.tolist()
        ids = transactions.id.tolist()
        batch = Batch(
            transactions=self.decoder.transactions(rows, ids, transactions.time),
            labels=self.decoder.labels(labels.content.tolist(), labels.id.tolist(), labels.time),
            ids=ids,
            cell=lambda row, column: rows[row].get(column),
            column=partial(column_of, rows),
            progress=Progress(feed.offsets(), feed.watermark()),
            others_watermark=self.pacer.others_watermark,
            catching_up=catching_up,
            witness=Witness(wall_clock=time.time()),
            required_roles=self._required_roles(intake, len(transactions), len(labels)),
        )
        self._sink.transactions = transactions
        result = self.processor.process(batch, self._sink)

        result.counts["dead_letters"] = len(intake) - len(transactions) - len(labels)
        self.reporter.count(result.counts)
        if waiting:
            time.sleep(YIELD)
        return waiting or result.more_due or bool(len(intake) and feed.lag())

    def _required_roles(self, intake: Intake, transactions: int, labels: int) -> dict[str, RoleCount]:
        """Given how many of each were readable."""
        roles = self.processor.encoder.roles
        of_labels = _count_roles(intake.labels, labels, ("id", "time", "label"))
        of_transactions = _count_roles(
            intake.transactions, transactions, (roles.id_field, roles.time_fields[0])
        )
        return of_transactions | {f"{name} in labels": count for name, count in of_labels.items()}

    def _check_offsets(self, feed: Feed) -> None:
        if out_of_range := feed.out_of_range():
            self.cluster.ask_now()  # it may be another topic altogether
            self.positions.skip(self.source, feed.offsets(), out_of_range)

    def _beat(self) -> None:
        scored = [each for each in self._assigned if each[0] == self.settings.transactions_topic]
        lag = self._feed.lag() if self._feed else 0
        self.reporter.beat(broker_ok=self.cluster.can_serve(scored), ready=self._feed is not None, lag=lag)

    def _take_over(self, assigned: Sequence[Partition]) -> None:
        transactions_topic = self.settings.transactions_topic
        everything = self.partitions[transactions_topic] + self.partitions[self.settings.labels_topic]
        if len(assigned) < everything and not self.shares_state:
            self._stand_by(assigned)
            return
        self.incumbent = True
        self._assigned = assigned
        self._sink.sends_incidents = (transactions_topic, 0) in assigned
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


def _count_roles(messages: Messages, readable: int, names: Sequence[str]) -> dict[str, RoleCount]:
    if not len(messages):
        return {}
    refused: Counter[str | None] = Counter()
    if readable < len(messages):
        refused.update(each.field for each in messages.content.tolist() if type(each) is Unreadable)
    return {name: RoleCount(readable, readable + refused[name], is_feature=False) for name in names}

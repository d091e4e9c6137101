"""The Kafka side of the commit protocol."""

import logging
import time
from collections.abc import Mapping
from threading import Event

from stream_icll.engine.explaining import Notes
from stream_icll.engine.records import ScoredTransactions
from stream_icll.errors import BrokerError
from stream_icll.kafka import Partition, Source
from stream_icll.kafka.seam import TIMEOUT
from stream_icll.monitor.incidents import Incident
from stream_icll.service.buffers import Messages
from stream_icll.service.outbox import Outbox
from stream_icll.service.reporting import Reporter
from stream_icll.state.offsets import Progress

log = logging.getLogger(__name__)

# Seconds between commits to the group, which only tools that watch lag read.
COMMIT_MOVED = 1.0
COMMIT_UNCHANGED = 5.0  # in case the last commit failed


class KafkaSink:
    """A processor's `Sink`. Set `transactions` to the messages of each batch before it is processed."""

    def __init__(self, outbox: Outbox, source: Source, reporter: Reporter, stop: Event) -> None:
        self._outbox = outbox
        self._source = source
        self._reporter = reporter
        self._stop = stop
        self._offsets: Mapping[Partition, int] = {}  # as committed to the state
        self._group_offsets: Mapping[Partition, int] = {}
        self._committed_at = time.monotonic()
        self.transactions = Messages.empty()
        self.sends_incidents = False  # every worker sees every incident, and only one is to send it

    def send_scores(self, answers: ScoredTransactions, notes: Notes) -> None:
        if len(answers):
            self._outbox.scores(self.transactions, answers, notes)
            self._reporter.sent(len(answers), self.transactions.received.min())

    def send_incidents(self, incidents: list[Incident]) -> None:
        if self.sends_incidents:
            self._outbox.incidents(incidents)

    def wait_until_delivered(self) -> None:
        began = time.monotonic()
        warned = False
        while not self._outbox.sender.flush(1.0):
            if time.monotonic() - began < TIMEOUT:
                continue
            if self._stop.is_set():
                raise BrokerError("Kafka has not acknowledged the last scores, so they will be sent again")
            if not warned:
                log.warning("Kafka is not acknowledging scores; waiting for it")
                warned = True
            self._reporter.waiting_for_broker()

    def acknowledge(self, progress: Progress) -> None:
        self._offsets = progress.offsets
        interval = COMMIT_UNCHANGED if self._offsets == self._group_offsets else COMMIT_MOVED
        if time.monotonic() - self._committed_at > interval:
            self._commit_to_group()

    def close(self) -> None:
        self._commit_to_group()
        self._outbox.sender.flush(1.0)  # other workers' incidents are sent after the wait for a step's own

    def _commit_to_group(self) -> None:
        if self._offsets:
            self._source.commit(self._offsets)
        self._group_offsets = self._offsets
        self._committed_at = time.monotonic()

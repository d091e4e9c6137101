"""The HTTP API's way to the detector."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from threading import Event

import numpy as np

from stream_icll.engine.answers import encode_scores
from stream_icll.engine.detector import Step
from stream_icll.errors import RetryableError, StaleStateError, Unavailable
from stream_icll.monitor.service_metrics import STALLED_AFTER
from stream_icll.processor import Batch, Result
from stream_icll.schema.messages import Decoder, Parsed, Unreadable
from stream_icll.service.batches import batch_of
from stream_icll.service.session import Session
from stream_icll.settings import KafkaSettings
from stream_icll.state.outbox import Message
from stream_icll.web.desk import Refusal, Reply, Submission

IDLE = 0.5  # seconds without a request, after which an operator's orders and due labels are looked for


class Checkout:
    """A `Desk`, which answers for as long as `run` is running. With Kafka, it stores scores for the worker to relay."""

    def __init__(self, settings: KafkaSettings, *, has_kafka: bool) -> None:
        self._settings = settings
        self._has_kafka = has_kafka
        self._open: tuple[Session, Decoder] | None = None
        self._stepped_at = 0.0

    def run(self, session: Session, stop: Event) -> None:
        """Keep the session up to date while no request does, until asked to stop."""
        decoder = Decoder(session.processor.encoder, self._settings.max_message_bytes)
        self._open = (session, decoder)
        try:
            busy = True
            while not stop.wait(0 if busy else IDLE):
                busy = False
                if not session.is_answering or time.monotonic() - self._stepped_at > IDLE:
                    busy = self._process(session, batch_of(decoder, Parsed.empty(), Parsed.empty())).more_due
                    with suppress(StaleStateError):
                        session.settle(catching_up=False)
                if not self._has_kafka:
                    session.reporter.beat(broker_ok=True, ready=True, lag=0)
        finally:
            self._open = None

    def is_ready(self) -> bool:
        return self._open is not None and time.monotonic() - self._stepped_at < STALLED_AFTER

    def answer(self, submissions: Sequence[Submission]) -> list[Reply]:
        with self._opened() as (session, decoder):
            session.asked_at = time.monotonic()
            refusals: dict[int, Refusal] = {}
            transactions = _parse(submissions, "transactions", decoder.parse_transactions, refusals)
            labels = _parse(submissions, "labels", decoder.parse_labels, refusals)
            batch = batch_of(decoder, transactions, labels)
            rows = transactions.readable().content
            scores: list[bytes] = []

            def encode(step: Step) -> list[Message]:
                scores[:] = encode_scores(decoder.roles, rows, step.answers, step.notes)
                new_rows = step.new_rows.tolist() if self._has_kafka else []
                return [(batch.ids[row].encode(), scores[row]) for row in new_rows]

            batch.to_publish = encode
            self._process(session, batch)
            session.reporter.sent(len(scores), submissions[0].received)
            if refusals:
                session.reporter.refused(len(refusals), next(iter(refusals.values())).reason)

        replies: list[Reply] = []
        start = 0
        for at, submission in enumerate(submissions):
            is_scored = submission.kind == "transactions" and at not in refusals
            end = start + len(submission.messages) if is_scored else start
            replies.append(refusals.get(at, scores[start:end]))
            start = end
        return replies

    def settle(self) -> None:
        with suppress(Unavailable), self._opened() as (session, _):
            session.settle(catching_up=False)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Session, Decoder]]:
        opened = self._open
        if opened is None:
            raise Unavailable("The service is starting, stopping or recovering its state")
        try:
            yield opened
        except RetryableError as failure:
            raise Unavailable(str(failure)) from failure

    def _process(self, session: Session, batch: Batch) -> Result:
        """Labels wait for Kafka's backlog, none of which may be scored with what was known only later."""
        while True:
            with suppress(StaleStateError):
                if self._has_kafka:
                    with session.transaction() as storage:
                        batch.watermark = storage.offsets.watermark(self._settings.transactions_topic)
                result = session.process(batch)
                self._stepped_at = time.monotonic()
                return result


def _parse(
    submissions: Sequence[Submission],
    kind: str,
    parse: Callable[[list[bytes]], Parsed],
    refusals: dict[int, Refusal],
) -> Parsed:
    """The messages of one kind. A submission with an unreadable one is refused whole, and noted in `refusals`."""
    of_kind = {at: each.messages for at, each in enumerate(submissions) if each.kind == kind}
    if not of_kind:
        return Parsed.empty()
    parsed = parse(list(chain.from_iterable(of_kind.values())))
    is_refused = np.zeros(len(parsed.ids), bool)
    start = 0
    for at, messages in of_kind.items():
        end = start + len(messages)
        for item, content in enumerate(parsed.content[start:end]):
            if isinstance(content, Unreadable):
                refusals[at] = Refusal(item, str(content))
                is_refused[start:end] = True
                break
        start = end
    parsed.refuse(is_refused, "sent with an unreadable message")
    return parsed

"""An eye on the cluster, from a thread of its own, so that scoring never waits for an answer."""

import logging
import time
from collections.abc import Mapping, Sequence
from threading import Event, Lock, Thread

from stream_icll.errors import BrokerError, Reconnect
from stream_icll.kafka import Admin, Partition, Topic
from stream_icll.kafka.seam import TIMEOUT

log = logging.getLogger(__name__)

INTERVAL = 2.0  # seconds between questions
# Seconds without an answer, after which all is connected anew: the brokers may have come back at other addresses.
GIVE_UP = 60.0


class ClusterWatch:
    """Asks for the input topics' metadata again and again, while it is entered as a context.

    To a consumer, a lost broker looks like a quiet topic. It may read a recreated topic as if it were the old one,
    and it takes minutes to notice new partitions.
    """

    def __init__(self, admin: Admin, inputs: Mapping[str, Topic]) -> None:
        self._admin = admin
        self._expected = inputs
        self._latest = inputs
        self._answered = time.monotonic()
        self._failure: BrokerError | None = None
        self._asking = Lock()
        self._closed = Event()
        self._thread = Thread(target=self._ask_until_closed, name="cluster watch", daemon=True)

    def __enter__(self) -> "ClusterWatch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(2 * TIMEOUT)

    def _ask_until_closed(self) -> None:
        while not self._closed.wait(INTERVAL):
            try:
                self._ask()
            except BrokerError as failure:
                if not self._failure and not self._is_answering():
                    log.error("%s; waiting for it", failure)
                    self._failure = failure
            else:
                self._answered = time.monotonic()
                self._failure = None

    def _ask(self) -> None:
        with self._asking:
            self._latest = self._admin.describe(list(self._expected))

    def _is_answering(self) -> bool:
        return time.monotonic() - self._answered < INTERVAL + TIMEOUT

    def can_serve(self, partitions: Sequence[Partition]) -> bool:
        """Whether the cluster answers, and has a leader for each of these."""
        latest = self._latest
        leaderless = any(
            topic in latest and number in latest[topic].leaderless for topic, number in partitions
        )
        return not leaderless and not self._failure

    def ask_now(self) -> None:
        """`check`, on an answer that is no older than this call."""
        self._ask()
        self.check()

    def check(self) -> None:
        """Raise if the topics are no longer as they were when the service connected."""
        if self._failure and time.monotonic() - self._answered > GIVE_UP:
            raise self._failure
        for name, expected in self._expected.items():
            found = self._latest.get(name)
            # A broker that has only just started may not know a topic yet, and a deleted one has nothing to read.
            if found and found.partitions:
                if found.id != expected.id:
                    raise Reconnect(f"Topic {name} has another id")
                if found.partitions > expected.partitions:
                    raise Reconnect(f"Topic {name} now has {found.partitions} partitions")

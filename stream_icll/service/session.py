"""One connection to the state, and the processor that was recovered from it."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Lock

from stream_icll.errors import Reconnect, StaleStateError
from stream_icll.processor import Batch, Processor, Result
from stream_icll.service.reporting import Reporter
from stream_icll.state.storage import Storage

log = logging.getLogger(__name__)

BUSY_FOR = 5.0  # seconds after a request, in which more are expected


class Session:
    """Kafka's thread and HTTP's use it alternately, and neither waits for anything else while it has the lock.

    After a `StaleStateError` it recovers by itself. After any other failure it is void, and a new one must be opened.
    """

    def __init__(self, storage: Storage, processor: Processor, reporter: Reporter) -> None:
        self.processor = processor
        self.reporter = reporter
        self.is_shared = storage.database.shared
        self.is_void = False
        self.asked_at = -BUSY_FOR  # over HTTP, by the monotonic clock
        self._storage = storage
        self._is_stale = False
        self._lock = Lock()
        # Held while waiting for the lock, so that a thread which has just let go of it cannot get it again first.
        self._next_in_line = Lock()

    @property
    def is_answering(self) -> bool:
        return time.monotonic() - self.asked_at < BUSY_FOR

    @contextmanager
    def locked(self) -> Iterator[Processor]:
        with self._next_in_line:
            self._lock.acquire()
        try:
            if self.is_void:
                raise Reconnect("The state was closed after a failure")
            if self._is_stale:
                self.processor.recover()
                self._is_stale = False
            yield self.processor
        except StaleStateError as reason:
            log.warning("%s; reloading the state", reason)
            self.reporter.count(Counter(recoveries=1))
            self._is_stale = True
            raise
        except BaseException:
            self.is_void = True
            raise
        finally:
            self._lock.release()

    @contextmanager
    def transaction(self) -> Iterator[Storage]:
        with self.locked(), self._storage.database.transaction():
            yield self._storage

    def process(self, batch: Batch) -> Result:
        with self.locked() as processor:
            result = processor.process(batch)
        self.reporter.stepped(result)
        return result

    def settle(self, *, catching_up: bool) -> Future | None:
        """As `Processor.settle`, and with the service's other chores."""
        counts: Counter[str] = Counter()
        with self.locked() as processor:
            fit = processor.settle(counts, catching_up=catching_up)
            self.reporter.count(counts)
            self.reporter.gauge()
            if not fit and (retired := processor.retire_columns()):
                log.info(
                    "Retired %d columns that have stopped coming, such as %r", len(retired), min(retired)
                )
                self._is_stale = True
        return fit

    def checkpoint(self) -> None:
        with self.locked() as processor:
            processor.checkpoint()

    def close(self) -> None:
        """Once it returns, no thread will use the storage."""
        with self._lock:
            self.is_void = True

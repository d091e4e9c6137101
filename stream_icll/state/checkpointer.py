"""When to write a checkpoint, and writing it aside from the scoring."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from stream_icll.serialization import StateDict
from stream_icll.state.checkpoints import NO_CHECKPOINT, Checkpoint, worth_keeping
from stream_icll.state.storage import Storage

# Between checkpoints. They bound the time that recovery takes.
MOST_STEPS = 2_000
MOST_ROWS = 250_000
REST = 25  # times as long as the last checkpoint took, before the next: so they take 4% of the time at most


@dataclass
class _Writing:
    """A checkpoint that is not listed yet."""

    checkpoint: Checkpoint
    done: Future[None]


class Checkpointer:
    """Writes one at a time. `check_current` is called in the turn that lists one, and raises if it is out of date."""

    def __init__(self, storage: Storage, retention: float, check_current: Callable[[], object]) -> None:
        self._storage = storage
        self._retention = retention
        self._check_current = check_current
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing: _Writing | None = None
        self._latest = NO_CHECKPOINT
        self._rested_at = 0.0
        self.journal_needed_from = 0  # the step

    def reset(self, latest: Checkpoint) -> None:
        """After a recovery from this checkpoint. One that was being written is never listed, and goes."""
        if self._writing:
            wait([self._writing.done])
            self._storage.checkpoints.delete(self._writing.checkpoint)
        self._writing = None
        self._latest = latest

    def offer(self, checkpoint: Checkpoint, snapshot: Callable[[], StateDict], *, now: bool) -> None:
        """Start writing it if one is due. With `now` it is, and it is seen through."""
        if self._writing and (now or self._writing.done.done()):
            self._finish(self._writing)
        is_news = checkpoint.transactions and checkpoint.step > self._latest.step
        if self._writing or not is_news or not (now or self._is_due(checkpoint)):
            return
        with self._storage.database.transaction():
            listed = self._storage.checkpoints.listed()
        self._latest = checkpoint
        self._writing = _Writing(checkpoint, self._thread.submit(self._write, checkpoint, snapshot(), listed))
        if now:
            self._finish(self._writing)

    def _is_due(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.written > self._rested_at and (
            checkpoint.version != self._latest.version
            or checkpoint.step - self._latest.step >= MOST_STEPS
            or checkpoint.transactions - self._latest.transactions >= MOST_ROWS
        )

    def _write(self, checkpoint: Checkpoint, state: StateDict, listed: list[Checkpoint]) -> None:
        self._storage.checkpoints.make_space(listed)
        self._storage.checkpoints.write(checkpoint, state)
        self._rested_at = time.time() + REST * (time.time() - checkpoint.written)

    def _finish(self, writing: _Writing) -> None:
        """List it, and drop those that are no longer worth keeping."""
        writing.done.result()
        checkpoints = self._storage.checkpoints
        with self._storage.database.transaction():
            self._storage.database.take_turn()
            self._check_current()
            self._writing = None  # from here it may be listed, so it is not to be deleted
            checkpoints.register(writing.checkpoint)
            listed = checkpoints.listed()
            kept = worth_keeping(listed, self._retention)
            checkpoints.drop(set(listed) - set(kept))
        if len(kept) > 1:  # else the start of the journal is the fallback
            self.journal_needed_from = kept[0].step

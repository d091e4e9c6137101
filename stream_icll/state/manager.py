"""A state as a processor uses it: to recover from, and to commit to step by step."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from stream_icll.engine.detector import Detector
from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.errors import StaleStateError, UserError
from stream_icll.schema.encoder import Encoder
from stream_icll.serialization import StateDict
from stream_icll.settings import ModelSettings, Roles
from stream_icll.state.checkpointer import NO_CHECKPOINT, Checkpointer
from stream_icll.state.checkpoints import Checkpoint, DamagedCheckpoint
from stream_icll.state.formats import Metadata
from stream_icll.state.identity import agree_key, agree_roles
from stream_icll.state.offsets import Progress
from stream_icll.state.storage import Storage
from stream_icll.state.transaction_store import SqlTransactionStore, WriteConflict

log = logging.getLogger(__name__)

# Seconds for which a worker that has had a write conflict takes its turn for whole steps. Recovering from one takes
# seconds, and whatever caused it, such as a labels file sent twice, tends to go on for a while.
CAUTION = 600.0


class StateManager:
    """A stored state. `Processor.process` says in which order its methods are called."""

    transactions: SqlTransactionStore
    metadata: Metadata  # as of the last read of the journal

    def __init__(self, storage: Storage, roles: Roles, settings: ModelSettings, hash_key: str | None) -> None:
        self._storage = storage
        self._database = storage.database
        self._checkpointer = Checkpointer(storage, settings.retention, self._read_metadata)
        self._step = 0  # the last journal entry that has been applied or written
        self._cautious_until = 0.0
        self.shared = storage.database.shared
        with self.transaction(), storage.metadata.amended() as metadata:
            agreed = agree_roles(metadata, roles, settings.histories)
            self.encoder = Encoder(agreed, agree_key(metadata, hash_key))

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    def load(self) -> StateDict | None:
        """Start over, from the newest whole checkpoint, which is returned. The journal is then read from there."""
        storage = self._storage
        self.transactions = SqlTransactionStore(self._database, storage.metadata, lambda: self._step)
        with self.transaction():
            listed = storage.checkpoints.listed()
            first_step = storage.journal.first()
            self.metadata = storage.metadata.read()
        checkpoint, state = self._newest_whole(listed)
        if checkpoint.step + 1 < first_step:
            raise UserError(
                "Every checkpoint of this state is damaged; restore a backup, or start a new state"
            )
        if damaged := [each for each in listed if each.step > checkpoint.step]:
            with self.transaction():
                self._database.take_turn()
                storage.checkpoints.drop(damaged)
        self._checkpointer.reset(checkpoint)
        self._step = checkpoint.step
        return state

    def _newest_whole(self, listed: list[Checkpoint]) -> tuple[Checkpoint, StateDict | None]:
        for checkpoint in reversed(listed):
            try:
                return checkpoint, self._storage.checkpoints.read(checkpoint)
            except DamagedCheckpoint as damage:
                log.error("%s is damaged (%s); falling back to the one before", checkpoint.name, damage)
        return NO_CHECKPOINT, None

    def begin(self) -> None:
        """The start of a step's transaction."""
        if time.monotonic() < self._cautious_until:
            self._database.take_turn()
        self.transactions.follow()

    def read_journal(self) -> list[JournalEntry]:
        """The next entries that others have committed, or that this process did in an earlier life."""
        page = self._storage.journal.page_after(self._step)
        self._read_metadata()  # second, so that it lists every feature that those entries have
        entries = []
        for step, entry in page:
            if step != self._step + 1:
                raise StaleStateError("This worker fell behind the oldest checkpoint")
            self._step = step
            if self.metadata.is_withdrawn(step):
                entry = replace(entry, labels=entry.labels.only_maturities())
            entries.append(entry)
        return entries

    def _read_metadata(self) -> None:
        metadata = self._storage.metadata.read()
        if metadata.withdrawn != self.metadata.withdrawn:
            raise StaleStateError("The model was rolled back")
        self.metadata = metadata

    def has_due(self, labels_until: float, maturity: float) -> bool:
        return self.transactions.has_due(labels_until, maturity)

    def has_moved(self, progress: Progress) -> bool:
        return progress != self._storage.offsets.stored

    def advance(self, progress: Progress) -> None:
        """Take this writer's turn, and store its offsets unless another worker has claimed them."""
        self._storage.offsets.advance(progress)

    def write(self, entry: JournalEntry, last_version: int) -> None:
        """Store a step. Call in this writer's turn, once the journal has been read to its end."""
        try:
            self.transactions.write()
        except WriteConflict:
            self._cautious_until = time.monotonic() + CAUTION
            raise
        self._step += 1
        self._storage.journal.append(self._step, entry)
        self._storage.journal.prune(self._checkpointer.journal_needed_from)
        if last_version > self.metadata.last_version:
            with self._storage.metadata.amended() as metadata:
                metadata.last_version = last_version

    def checkpoint(self, detector: Detector, snapshot: Callable[[], StateDict], *, now: bool) -> None:
        """Call between steps. Starts one in the background when it is due; with `now`, sees one through."""
        model = detector.model
        checkpoint = Checkpoint(self._step, model.version, detector.clock.now, time.time(), model.rows)
        self._checkpointer.offer(checkpoint, snapshot, now=now)


class EphemeralState:
    """Stands in for a `StateManager` in a run that leaves nothing behind, and that nobody shares."""

    shared = False

    def __init__(self, roles: Roles, transactions: MemoryTransactionStore) -> None:
        self.encoder = Encoder(roles, b"")
        self.transactions = transactions
        self.metadata = Metadata()

    def transaction(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load(self) -> None:
        return None

    def begin(self) -> None:
        pass

    def read_journal(self) -> list[JournalEntry]:
        return []

    def has_due(self, labels_until: float, maturity: float) -> bool:
        return False

    def has_moved(self, progress: Progress) -> bool:
        return False

    def advance(self, progress: Progress) -> None:
        pass

    def write(self, entry: JournalEntry, last_version: int) -> None:
        pass

    def checkpoint(self, detector: Detector, snapshot: Callable[[], StateDict], *, now: bool) -> None:
        pass

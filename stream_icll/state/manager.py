"""A state as a processor uses it: to recover from, and to commit to step by step."""

import time
from collections.abc import Callable, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from math import inf

from stream_icll.engine.detector import Detector
from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.errors import DamagedState, Reconnect, StaleStateError
from stream_icll.schema.encoder import Encoder
from stream_icll.serialization import StateDict
from stream_icll.settings import ModelSettings, Roles
from stream_icll.state.blocks import BlockTable
from stream_icll.state.checkpointer import Checkpointer
from stream_icll.state.checkpoints import Checkpoint
from stream_icll.state.formats import Metadata
from stream_icll.state.hash_key import agree_key
from stream_icll.state.metadata import check_current
from stream_icll.state.offsets import Progress
from stream_icll.state.outbox import Kind, Message
from stream_icll.state.retirement import narrow_checkpoint, narrow_entry, retire
from stream_icll.state.roles import agree_roles
from stream_icll.state.storage import Storage
from stream_icll.state.transaction_store import SqlTransactionStore, WriteConflict

# Seconds for which a worker that has had a write conflict takes its turn for whole steps. Recovering from one takes
# seconds, and whatever caused it, such as a labels file sent twice, tends to go on for a while.
CAUTION = 600.0


class StateManager:
    """A stored state. `Processor.process` says in which order its methods are called.

    An `exclusive` one takes its turn for whole steps, so that it never has to reload after a conflict.
    """

    transactions: SqlTransactionStore
    metadata: Metadata  # as of the last read of the journal

    def __init__(
        self,
        storage: Storage,
        roles: Roles,
        settings: ModelSettings,
        hash_key: str | None,
        *,
        exclusive: bool = False,
    ) -> None:
        self._storage = storage
        self._database = storage.database
        self._checkpointer = Checkpointer(storage, settings.retention, self._read_metadata)
        self._step = 0  # the last journal entry that has been applied or written
        self._cautious_until = inf if exclusive else 0.0
        self.shared = storage.database.shared
        secret = agree_key(storage, hash_key)
        with self.transaction(), storage.metadata.amended() as metadata:
            self.encoder = Encoder(agree_roles(metadata, roles, settings.histories), secret)
            self._unfinished = metadata.unfinished
            listed = storage.checkpoints.listed()
        storage.checkpoints.upgrade(listed)

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    def load(self) -> StateDict | None:
        """Start over, from the newest whole checkpoint, which is returned. The journal is then read from there."""
        storage = self._storage
        with self.transaction():
            listed = storage.checkpoints.listed()
            first_step = storage.journal.first()
            self.metadata = storage.metadata.read()
        entities = (self.metadata.roles or {}).get("entity", ())
        if tuple(entities) != self.encoder.roles.entity or self.metadata.unfinished != self._unfinished:
            raise Reconnect("Another process has changed what this state is for")
        self.transactions = SqlTransactionStore(
            self._database, storage.metadata, self.metadata, lambda: self._step
        )
        checkpoint, state = storage.checkpoints.newest_whole(listed)
        if checkpoint.step + 1 < first_step:
            raise DamagedState("Every checkpoint of this state is damaged")
        if damaged := [each for each in listed if each.step > checkpoint.step]:
            with self.transaction():
                self._database.take_turn()
                storage.checkpoints.drop(damaged)
        self._checkpointer.reset(checkpoint)
        self._step = checkpoint.step
        if state:
            for retirement in self.metadata.retirements[state["retirements"] :]:
                narrow_checkpoint(state, retirement)
        return state

    def begin(self, *, will_step: bool) -> None:
        """The start of a transaction; and again, if it only then turns out to have a step to take."""
        if will_step and time.monotonic() < self._cautious_until:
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
            for retirement in self.metadata.retirements:
                if step <= retirement.step:
                    narrow_entry(entry, retirement)
            if self.metadata.is_withdrawn(step):
                entry = entry.withdrawn()
            entries.append(entry)
        return entries

    def _read_metadata(self) -> None:
        metadata = self._storage.metadata.read()
        check_current(self.metadata, metadata)
        self.metadata = metadata

    def has_due(self, labels_until: float, mature_before: float) -> bool:
        return self.transactions.has_due(labels_until, mature_before)

    def has_moved(self, progress: Progress | None) -> bool:
        return progress not in (None, self._storage.offsets.stored)

    def stage(self, entry: JournalEntry) -> None:
        """Do the bulk of storing a step, for which no turn is needed."""
        self._append_entry = self._storage.journal.stage(entry, self.transactions.stage())

    def advance(self, progress: Progress | None) -> None:
        """Take this writer's turn, and store its offsets unless another worker has claimed them."""
        self._database.take_turn()
        if progress:
            self._storage.offsets.advance(progress)

    def enqueue(self, kind: Kind, messages: Sequence[Message]) -> None:
        self._storage.outbox.add(kind, messages)

    def write(self, last_version: int) -> None:
        """Store the staged step. Call in this writer's turn, once the journal has been read to its end."""
        try:
            self.transactions.write()
        except WriteConflict:
            self._cautious_until = max(self._cautious_until, time.monotonic() + CAUTION)
            raise
        self._step += 1
        self._append_entry(self._step)
        self._storage.journal.prune(self._checkpointer.journal_needed_from)
        if last_version > self.metadata.last_version:
            with self._storage.metadata.amended() as metadata:
                metadata.last_version = last_version

    def retire(self, columns: Set[str]) -> None:
        """Take them out of the list of features. Every worker then has to reload, this one too."""
        with self.transaction(), self._storage.metadata.amended() as metadata:
            check_current(self.metadata, metadata)
            retire(metadata, columns, self._storage.journal.last(), BlockTable(self._database).last())

    def checkpoint(self, detector: Detector, snapshot: Callable[[], StateDict], *, now: bool) -> None:
        """Call between steps. Starts one in the background when it is due; with `now`, sees one through."""
        model = detector.model
        checkpoint = Checkpoint(
            step=self._step,
            version=model.version,
            time=detector.clock.passed,
            written=time.time(),
            transactions=model.rows,
            shown_time=detector.clock.now + detector.clock.shift,
            labels=model.labels,
            frauds=model.fraud_labels,
        )
        retirements = {"retirements": len(self.metadata.retirements)}
        self._checkpointer.offer(checkpoint, lambda: snapshot() | retirements, now=now)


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

    def begin(self, *, will_step: bool) -> None:
        pass

    def read_journal(self) -> list[JournalEntry]:
        return []

    def has_due(self, labels_until: float, mature_before: float) -> bool:
        return False

    def has_moved(self, progress: Progress | None) -> bool:
        return False

    def advance(self, progress: Progress | None) -> None:
        pass

    def stage(self, entry: JournalEntry) -> None:
        pass

    def write(self, last_version: int) -> None:
        pass

    def enqueue(self, kind: Kind, messages: Sequence[Message]) -> None:
        pass

    def retire(self, columns: Set[str]) -> None:
        pass

    def checkpoint(self, detector: Detector, snapshot: Callable[[], StateDict], *, now: bool) -> None:
        pass

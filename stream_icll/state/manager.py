"""A pipeline that outlives its process: recovered from a store, and committed to it step by step."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from math import inf

from stream_icll.engine.detector import Detector
from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.errors import StaleStateError, UserError
from stream_icll.kafka import Partition
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.monitor import Monitor
from stream_icll.pipeline import Pipeline
from stream_icll.schema.encoder import Encoder
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings, ModelSettings, Roles
from stream_icll.state.checkpoints import Checkpoint, Damaged, worth_keeping
from stream_icll.state.identity import agree_key, agree_roles
from stream_icll.state.store import Store
from stream_icll.state.transaction_store import Contended, SqlLedger

log = logging.getLogger(__name__)

# Between checkpoints. They bound the time that recovery takes.
MOST_STEPS, MOST_ROWS = 2_000, 250_000
REST = 25  # times as long as the last checkpoint took, before the next
CAUTION = 600.0  # seconds for which a worker that has clashed with another takes its turn for whole steps


class StateManager:
    def __init__(
        self, store: Store, roles: Roles, settings: ModelSettings, alerts: AlertSettings, key: str | None
    ) -> None:
        self.store, self._settings, self._alerts = store, settings, alerts
        with store.database.transaction(), store.facts.amended() as record:
            self.cells = Encoder(agree_roles(record, roles, settings.histories), agree_key(record, key))
        self.extras: StateDict = {}  # what the driver had stored with the checkpoint
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: tuple[Checkpoint, Future[None]] | None = None
        self._rested = self._cautious_until = 0.0
        self._journal_from = 0  # the step from which the journal is still needed
        self.recover()

    def recover(self) -> None:
        """Rebuild the pipeline from the newest whole checkpoint and the journal after it."""
        store, roles = self.store, self.cells.roles
        if self._writing:
            wait([self._writing[1]])
            self._writing = None
        self.ledger = SqlLedger(store.database, store.facts, len(roles.entity))
        self.pipeline = Pipeline(Detector(roles, self._settings, self._alerts, self.ledger), Monitor())
        self._latest = Checkpoint(0, 0, -inf, 0, 0)
        with store.database.transaction():
            self._withdrawn, first = list(store.facts.read().withdrawn), store.journal.first()
            kept, damaged = store.checkpoints.kept(), []
        for checkpoint in reversed(kept):
            try:
                state = store.checkpoints.read(checkpoint)
            except Damaged as damage:
                log.error("%s is damaged (%s); falling back to the one before", checkpoint.name, damage)
                damaged.append(checkpoint)
                continue
            self.pipeline.restore(state["pipeline"])
            self._latest, self.extras = checkpoint, state["extras"]
            break
        if self._latest.step + 1 < first:
            raise UserError(
                "Every checkpoint of this state is damaged; restore a backup, or start a new state"
            )
        store.facts.step = self._latest.step
        if damaged:
            with store.database.transaction():
                store.database.take_turn()
                store.checkpoints.drop(damaged)
        while self._behind():
            pass

    def _behind(self) -> bool:
        """Replay in short transactions, so that a long journal holds nobody up."""
        with self.store.database.transaction():
            self.catch_up(until=time.monotonic() + 1)
            return self.store.facts.step < self.store.journal.last()

    def catch_up(self, until: float = inf) -> list[Incident]:
        """Take in what others have committed: workers' lessons, and an operator's orders."""
        record, detector = self.store.facts.read(), self.pipeline.detector
        if record.withdrawn != self._withdrawn:
            raise StaleStateError("The model was rolled back")
        detector.frozen = record.frozen
        detector.model.last_version = max(detector.model.last_version, record.last_version)
        incidents = []
        for step, lesson in self.store.journal.after(self.store.facts.step):
            if step != self.store.facts.step + 1:
                raise StaleStateError("This worker fell behind the oldest checkpoint")
            incidents += self.pipeline.apply(lesson.without_labels() if record.is_withdrawn(step) else lesson)
            self.store.facts.step = step
            if time.monotonic() > until:
                break
        return incidents

    def begin(self) -> list[Incident]:
        """The start of a step's transaction. Returns incidents from the others' lessons."""
        if time.monotonic() < self._cautious_until:
            self.store.database.take_turn()
        self.ledger.follow()
        return self.catch_up()

    def seal(
        self, lesson: JournalEntry, offsets: Mapping[Partition, int], frontier: float = inf
    ) -> list[Incident]:
        """The end of a step's transaction, which workers take in turn. Returns incidents from the others' lessons."""
        store = self.store
        # Most of the catching up is done while others can still commit.
        incidents = self.catch_up() if store.database.shared else []
        store.offsets.advance(offsets, frontier)  # which takes the turn
        incidents += self.catch_up()
        try:
            self.ledger.write()
        except Contended:
            self._cautious_until = time.monotonic() + CAUTION
            raise
        store.facts.step = store.journal.append(lesson)
        store.journal.prune(self._journal_from)
        version = self.pipeline.detector.model.last_version
        if version > store.facts.read().last_version:
            with store.facts.amended() as record:
                record.last_version = version
        return incidents

    def checkpoint(self, extras: Callable[[], StateDict] = dict, *, now: bool = False) -> None:
        """Call between steps. Starts one in the background when it is due; with `now`, sees one through."""
        if self._writing and (now or self._writing[1].done()):
            self._register()
        store, detector = self.store, self.pipeline.detector
        step, model = store.facts.step, detector.model
        if self._writing or step <= self._latest.step or not model.rows or not (now or self._is_due()):
            return
        with store.database.transaction():
            kept = store.checkpoints.kept()
        self._latest = Checkpoint(step, model.version, detector.clock.now, time.time(), model.rows)
        state = {"pipeline": self.pipeline.state(), "extras": extras()}
        self._writing = self._latest, self._writer.submit(self._write, self._latest, state, kept)
        if now:
            self._register()

    def _is_due(self) -> bool:
        model, latest = self.pipeline.detector.model, self._latest
        return time.time() > self._rested and (
            model.version != latest.version
            or self.store.facts.step - latest.step >= MOST_STEPS
            or model.rows - latest.transactions >= MOST_ROWS
        )

    def _write(self, checkpoint: Checkpoint, state: StateDict, kept: list[Checkpoint]) -> None:
        self.store.checkpoints.write(checkpoint, state, kept)
        self._rested = time.time() + REST * (time.time() - checkpoint.written)

    def _register(self) -> None:
        assert self._writing
        store, (checkpoint, writing), self._writing = self.store, self._writing, None
        writing.result()
        with store.database.transaction():
            store.database.take_turn()
            if store.facts.read().withdrawn != self._withdrawn:
                raise StaleStateError("The model was rolled back")
            store.checkpoints.register(checkpoint)
            listed = store.checkpoints.kept()
            kept = worth_keeping(listed, self._settings.retention)
            store.checkpoints.drop(set(listed) - set(kept))
        if len(kept) > 1:  # else the start of the journal is the fallback
            self._journal_from = kept[0].step

"""One step, from a batch to its commit. `serve`, `backtest` and `demo` all drive this, and it knows none of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import numpy as np

from stream_icll.decisions.reasons import CellLookup
from stream_icll.engine.clock import Witness
from stream_icll.engine.detector import Detector, Step
from stream_icll.engine.journal_entry import JournalEntry, RoleCount
from stream_icll.engine.records import ScoredTransactions
from stream_icll.features.admission import ABSENT_ROWS, FIRST_ROWS
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.observer import Observer
from stream_icll.rules.book import RuleBook
from stream_icll.rules.facts import ColumnLookup
from stream_icll.schema.encoder import Transactions
from stream_icll.schema.labels import Labels
from stream_icll.schema.money import Rates
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings, ModelSettings
from stream_icll.state.manager import EphemeralState, StateManager
from stream_icll.state.offsets import Progress
from stream_icll.state.outbox import Message
from stream_icll.state.transaction_store import SqlTransactionStore


@dataclass
class Batch:
    """What a driver has for one step."""

    transactions: Transactions
    labels: Labels
    ids: Sequence[str] = ()  # of the transactions; needed with `cell`
    cell: CellLookup | None = None  # without it, answers get no notes
    column: ColumnLookup = lambda name: None  # for rules
    progress: Progress | None = None  # in Kafka, to be committed with the step
    watermark: float = np.inf  # labels from this time on wait for transactions that are yet to be scored
    # For transactions that could not be read again after a crash: their scores, to be stored until they are published.
    to_publish: Callable[[Step], list[Message]] | None = None
    witness: Witness = field(default_factory=Witness)
    # By field that no message can do without. Those that lacked it are not in the batch.
    required_roles: Mapping[str, RoleCount] = field(default_factory=dict)


@dataclass
class Result:
    """What came of a batch."""

    step: Step | None  # None if there was nothing to do
    counts: Counter[str]
    incidents: list[Incident]  # that began or ended
    more_due: bool  # labels or maturities are left over for another step


class Processor:
    """A detector and its monitor, kept in step with a state.

    Once `process` has raised, nothing of that step is committed, and what is in memory is void until `recover`.
    `service_state` gives what the driver wants kept in each checkpoint, and `recover` returns that.
    """

    detector: Detector

    def __init__(
        self,
        state: StateManager | EphemeralState,
        settings: ModelSettings,
        alerts: AlertSettings,
        service_state: Callable[[], StateDict | None] = lambda: None,
    ) -> None:
        self._state = state
        self._settings = settings
        self.configuration = (alerts, RuleBook())  # any thread may replace it, for the next step
        self.rates: Rates = {}  # likewise
        self._service_state = service_state
        self._columns_checked_at = 0  # rows
        self._unannounced: list[Incident] = []  # from other workers' steps, or ended by a rollback
        self.publishes_incidents = False  # every worker sees every incident, and only one is to publish it
        self.lists_reviews = False  # for analysts to work through
        self.monitor = Monitor()
        self.encoder = state.encoder

    def recover(self) -> StateDict | None:
        """Rebuild all from the newest checkpoint and the journal after it. Call before the first step too."""
        state = self._state
        announced = [incident for incident in self.monitor.incidents if incident.end is None]
        checkpoint = state.load()
        self.detector = Detector(self.encoder, self._settings, self.configuration[0], state.transactions)
        self.detector.featurizer.extend(state.metadata.features)
        self.detector.exchange.rates = self.rates
        self.monitor = Monitor.restore(checkpoint["monitor"]) if checkpoint else Monitor()
        self._observer = Observer(self.detector, self.monitor, self.encoder.roles)
        if checkpoint:
            self.detector.restore(checkpoint["detector"])
        # In short transactions, so that a long journal holds nobody up.
        while True:
            with state.transaction():
                entries = self._read_journal()
            if not entries:
                break
            self._replay(entries)
        self._unannounced += self.monitor.lapsed(announced)
        return checkpoint["service"] if checkpoint else None

    def process(self, batch: Batch) -> Result:
        """Score a batch and commit it, waiting for nothing but the state. Its scores may go out once this returns."""
        state = self._state
        step = None
        incidents = []
        alerts, self.detector.rules = self.configuration
        self.detector.exchange.rates = self.rates
        if alerts is not self.detector.policy.settings:
            self.detector.policy.reconfigure(alerts, self.detector.model.curve)
        has_messages = bool(len(batch.transactions) or len(batch.labels) or batch.required_roles)
        with state.transaction():
            # 1. Begin, and learn what other workers have committed.
            state.begin(will_step=has_messages)
            self._catch_up()
            is_due = not has_messages and self._has_due(batch)
            if is_due:
                state.begin(will_step=True)
                self._catch_up()

            # 2. Score, decide and learn. What this changes in the state is held back.
            if has_messages or is_due:
                step = self.detector.step(
                    batch.transactions, batch.labels, batch.witness, batch.watermark, batch.cell, batch.column
                )
                step.entry.roles = {**batch.required_roles, **self._feature_roles(step.entry.transactions)}
                step.entry.segment_names = self._observer.new_names(step, batch.column)
                self._observer.show_alerts(step, batch.ids)
                incidents = self._observer.observe(step.entry)
                state.stage(step.entry)

            # 3. In this worker's turn, and unless it has been fenced, store its offsets and the step.
            if step or state.has_moved(batch.progress):
                if state.shared:
                    self._catch_up()  # most of it, while the others can still commit
                state.advance(batch.progress)
            if step:
                self._catch_up()
                state.write(self.detector.model.last_version)
                if self.lists_reviews and isinstance(state, StateManager):
                    state.transactions.reviews.add(step.entry.transactions, step.new_rows, batch.ids)

            # 4. And with them, what could not be made again if the process died before publishing it.
            incidents = self._unannounced + incidents
            if step and batch.to_publish:
                state.enqueue("scores", batch.to_publish(step))
            if self.publishes_incidents:
                state.enqueue("drift", [(each.id.encode(), msgspec.json.encode(each)) for each in incidents])
            more_due = bool(step) and self._has_due(batch)
        self._unannounced = []
        return Result(step, step.counts if step else Counter(), incidents, more_due)

    def settle(self, counts: Counter[str], *, catching_up: bool) -> Future | None:
        """Call between steps, to refresh the model and write a checkpoint when they are due.

        While catching up, a refresh is swapped in at a fixed point, so that the machine's speed changes no score. If
        it is not ready by then it is returned: wait for it, and call again.
        """
        detector = self.detector
        model = detector.model
        if not detector.frozen:
            failures = model.failures
            model.start_due_refresh(detector.featurizer.features)
            if catching_up and (fit := model.overdue_fit()):
                return fit
            if model.swap_in(wait=catching_up):
                detector.policy.tune(model.curve)
                self.monitor.note_model(model.summary() | {"time": detector.clock.now + detector.clock.shift})
                counts["refreshes"] += 1
            counts["refresh_failures"] += model.failures - failures
        self.checkpoint(now=False)
        return None

    def run(self, batch: Batch) -> Result:
        """`process` and `settle`, for a driver that has nothing else to do while it waits for a refresh."""
        result = self.process(batch)
        while fit := self.settle(result.counts, catching_up=True):
            wait([fit])
        return result

    @contextmanager
    def stored(self) -> Iterator[SqlTransactionStore]:
        """To read from, between steps."""
        assert isinstance(self._state, StateManager)
        with self._state.transaction():
            self._state.transactions.follow()
            yield self._state.transactions

    def checkpoint(self, *, now: bool = True) -> None:
        def snapshot() -> StateDict:
            return {
                "detector": self.detector.state(),
                "monitor": self.monitor.state(),
                "service": self._service_state(),
            }

        self._state.checkpoint(self.detector, snapshot, now=now)

    def check(self, alerts: AlertSettings, rules: RuleBook) -> None:
        """Refuse what needs a column that has not been seen, once there have been rows enough to tell."""
        featurizer = self.detector.featurizer
        columns = None
        if self.detector.model.rows >= FIRST_ROWS:
            columns = [name for name in featurizer.input_names if name not in featurizer.computed_at]
        alerts.check_roles(self.encoder.roles)
        rules.check_names(self.encoder.roles, self._settings.histories, featurizer.features, columns)

    def retire_columns(self) -> set[str]:
        """Call between steps. It returns those that have stopped coming, and if there are any, `recover` is due."""
        rows = self.detector.model.rows
        if rows - self._columns_checked_at < ABSENT_ROWS // 4:
            return set()
        self._columns_checked_at = rows
        stopped = self.detector.stopped_columns()
        if stopped:
            self.checkpoint()  # so that recovering is quick
            self._state.retire(stopped)
        return stopped

    def gauges(self) -> dict[str, float]:
        detector = self.detector
        return {
            "threshold": detector.policy.threshold(),
            "entities": detector.featurizer.entities.histories.table.size,
            "frozen": detector.frozen,
            "warming_up": detector.model.warming_up,
        }

    def _has_due(self, batch: Batch) -> bool:
        watermark = batch.watermark
        return self._state.has_due(
            self.detector.labels_until(watermark), self.detector.mature_before(watermark)
        )

    def _feature_roles(self, new: ScoredTransactions) -> dict[str, RoleCount]:
        roles = self.encoder.roles
        present = dict(zip(roles.entity, np.count_nonzero(new.entities, axis=0).tolist(), strict=True))
        if roles.amount:
            present[roles.amount] = int(np.count_nonzero(~np.isnan(new.amount)))
        return {name: RoleCount(count, len(new), is_feature=True) for name, count in present.items()}

    def _catch_up(self) -> None:
        while entries := self._read_journal():
            self._unannounced += self._replay(entries)

    def _read_journal(self) -> list[JournalEntry]:
        """And follow the metadata: an operator's orders, and what other workers have registered."""
        entries = self._state.read_journal()
        metadata = self._state.metadata
        self.detector.frozen = metadata.frozen
        self.detector.featurizer.extend(metadata.features)
        self.detector.model.last_version = max(self.detector.model.last_version, metadata.last_version)
        return entries

    def _replay(self, entries: list[JournalEntry]) -> list[Incident]:
        incidents = []
        for entry in entries:
            self.detector.apply(entry)
            incidents += self._observer.observe(entry)
        return incidents

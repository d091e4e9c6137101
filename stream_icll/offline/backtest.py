"""The detector run over a history, each row scored before anything is learned from it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from stream_icll.columns import widen
from stream_icll.durations import format_duration
from stream_icll.engine.clock import LARGEST_QUORUM, Witness
from stream_icll.engine.detector import LARGEST_BATCH, Step
from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.errors import UserError
from stream_icll.files import FileHistory, Frame, Source, open_history
from stream_icll.files.rates import read_rates
from stream_icll.monitor.currencies import CurrencyTotals
from stream_icll.offline.closed_loop import ClosedLoop
from stream_icll.offline.metrics import Results
from stream_icll.offline.rules import RuleResults
from stream_icll.offline.timeline import Timeline, label_delay
from stream_icll.processor import Batch, Processor
from stream_icll.rules.files import read_rules
from stream_icll.schema.actions import Action, Ruling
from stream_icll.schema.encoder import Transactions, id_keys
from stream_icll.schema.history import Chunk
from stream_icll.schema.labels import Labels
from stream_icll.settings import AlertSettings, FileSettings, ModelSettings, Roles, StateSettings
from stream_icll.state.filling import finish_warm_start, open_to_fill
from stream_icll.state.manager import EphemeralState, StateManager

T = TypeVar("T")


@dataclass
class Played:
    """One step of a backtest."""

    step: Step
    ids: pa.Array
    time: np.ndarray
    rows: np.ndarray  # of the files


@dataclass
class _EncodedChunk:
    """A chunk of the history, with what the detector needs of it."""

    chunk: Chunk
    ids: list[str]
    columns: dict[str, pa.Array]
    transactions: Transactions

    def column(self, rows: slice, name: str) -> pa.Array | None:
        return self.columns[name][rows] if name in self.columns else None

    def cell(self, first_row: int, row: int, name: str) -> object:
        return self.columns[name][first_row + row].as_py() if name in self.columns else None


class Backtest:
    """Plays a history to a processor, its labels late, and keeps each answer beside the truth."""

    def __init__(
        self,
        history: FileHistory,
        timeline: Timeline,
        processor: Processor,
        finish_state: Callable[[], None] | None,
        loop: ClosedLoop | None,
    ) -> None:
        self.history = history
        self.timeline = timeline
        self.processor = processor
        self.counts: Counter[str] = Counter()
        self.currencies = CurrencyTotals()
        self.without_rate: set[int] = set()  # currencies
        self.rules = RuleResults(processor.configuration[1])
        self.loop = loop  # None while nobody acts on the alerts
        self._rows_left = history.rows
        self._finish_state = finish_state  # None if it leaves none
        self._results: list[Results] = []

    @property
    def results(self) -> Results:
        self._results = [Results.concat(self._results)]
        return self._results[0]

    def judged(self) -> Results:
        return self.results.judged(labels_cover=self.history.labels_cover)

    def play(self, *, explain: bool) -> Iterator[Played]:
        for encoded in _one_ahead(map(self._encode, self.history.chunks())):
            self.timeline.schedule(encoded.chunk, encoded.transactions.key)
            times = encoded.transactions.time
            start = 0
            while start < len(times):
                upcoming = times[start : start + LARGEST_BATCH]
                end = start + self.processor.detector.batch_size(upcoming, catching_up=True)
                yield self._step(encoded, slice(start, end), explain)
                start = end
        if self._finish_state:
            # The last labels wait in the state until the service's clock reaches them.
            self.processor.run(self._batch(encoded.transactions[:0], np.inf))
            self.processor.checkpoint()
            self._finish_state()

    def _encode(self, chunk: Chunk) -> _EncodedChunk:
        ids = chunk.ids.to_pylist()
        if self._finish_state:  # as `replay` would send them
            ids = [self.history.id_prefix + each for each in ids]
        columns = {name: chunk.table[name].combine_chunks() for name in chunk.table.column_names}
        return _EncodedChunk(chunk, ids, columns, self.processor.encoder.read(ids, chunk.time, columns))

    def _batch(self, transactions: Transactions, labels_before: float) -> Batch:
        due = self.timeline.due(labels_before)
        labels = Labels.chargebacks(due.subject, due.known, due.fraud)
        return Batch(transactions, self.loop.labels(labels, transactions.key) if self.loop else labels)

    def _step(self, encoded: _EncodedChunk, rows: slice, explain: bool) -> Played:
        transactions = encoded.transactions[rows]
        batch = self._batch(transactions, transactions.time[-1])
        self._rows_left -= len(transactions)
        # A stray date sorts to the end of a history.
        batch.witness = Witness(is_sorted=self._rows_left >= LARGEST_QUORUM)
        batch.column = partial(encoded.column, rows)
        if explain:
            batch.ids = encoded.ids[rows]
            batch.cell = partial(encoded.cell, rows.start)
        result = self.processor.run(batch)
        assert result.step
        self.counts.update(result.counts)
        if self.loop:
            self.loop.follow(result.step.answers, encoded.chunk.fraud[rows], transactions.time)
        self._record(result.step, encoded.chunk.fraud[rows], transactions.time)
        return Played(result.step, encoded.chunk.ids[rows], transactions.time, encoded.chunk.rows[rows])

    def _record(self, step: Step, fraud: np.ndarray, time: np.ndarray) -> None:
        answers = step.answers
        money = answers.money
        action = answers.decisions.published_action
        self.rules.add(step, fraud)
        if self.history.roles.currency:
            self.currencies.add(money, action != Action.ALLOW, (fraud == 1).astype(np.int8))
            self.without_rate.update(np.unique(money.currency[~money.is_converted]).tolist())
        results = Results(
            fraud=fraud.copy(),
            score=answers.scores.score.astype(np.float32),
            alert=action != Action.ALLOW,
            amount=np.where(money.is_converted, np.nan_to_num(answers.amount), np.nan).astype(np.float32),
            time=time.copy(),
            warming_up=answers.scores.warming_up,
            action=action,
            entity=widen(answers.entities, 1)[:, 0].copy(),
        )
        self._results.append(results)


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Prepare each item on another thread while the last is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


@contextmanager
def open_backtest(
    files: Sequence[Source],
    roles: Roles,
    source: FileSettings,
    model: ModelSettings,
    alerts: AlertSettings,
    state: StateSettings,
    notify: Callable[[str], None],
    review_delay: float | None = None,
    labels: Frame | None = None,
) -> Iterator[Backtest]:
    with ExitStack() as stack:
        rules = read_rules(alerts.rules)
        rates = read_rates(roles.rates)
        history = stack.enter_context(open_history(files, roles, source, notify=notify, labels=labels))
        if not (history.roles.label or source.labels_file or labels):
            raise UserError(
                "No column says which rows were fraud; name it with --label, or give --labels-file"
            )
        if not history.frauds:
            raise UserError(
                "No row is labelled as fraud, so there is nothing to learn; check --label and --fraud-value"
            )
        alerts.check_roles(history.roles)
        rules.check_names(history.roles, model.histories, [], history.columns)
        history.refuse_leaks()
        timeline = Timeline(
            label_delay(replace(source, label_time=history.label_time), history.span, notify),
            source.only_fraud_labels,
            model.seed,
        )
        if timeline.delay[1] > model.retention:
            raise UserError(
                f"Labels come later than --retention {format_duration(model.retention)}; raise it"
            )

        finish_state = None
        manager: StateManager | EphemeralState
        if state.state_dir or state.state_url:
            # An inferred id or time is `replay`ed under its default name, which is where `serve` will look for it.
            served = replace(history.roles, id=roles.id, time=roles.time, time_unit=roles.time_unit)
            storage = stack.enter_context(open_to_fill(state, "warm start"))
            manager = StateManager(storage, served, model, state.hash_key)
            finish_state = partial(finish_warm_start, storage)
        else:
            manager = EphemeralState(history.roles, MemoryTransactionStore(_fraud_keys(history)))
        processor = Processor(manager, model, alerts)
        processor.configuration = (alerts, rules)
        processor.rates = rates
        processor.recover()
        loop = None
        blocks = any(rule.ruling == Ruling.BLOCK and not rule.shadow for rule in rules.rules)
        if blocks or alerts.block_above is not None or review_delay is not None:
            loop = ClosedLoop(review_delay, labels_cover=history.labels_cover)
        yield Backtest(history, timeline, processor, finish_state, loop)


def _fraud_keys(history: FileHistory) -> np.ndarray:
    return np.concatenate(
        [id_keys(chunk.ids.filter(chunk.fraud == 1).to_pylist()) for chunk in history.chunks()]
    )

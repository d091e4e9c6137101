"""The detector run over a history, each row scored before anything is learned from it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from stream_icll.decisions.reasons import Reason
from stream_icll.durations import format_duration
from stream_icll.engine.detector import LARGEST_STEP, Detector, Step
from stream_icll.engine.transaction_store import MemoryLedger
from stream_icll.errors import UserError
from stream_icll.files import FileHistory, open_history
from stream_icll.monitor.monitor import Monitor
from stream_icll.offline.metrics import Results, day_of
from stream_icll.offline.timeline import Timeline, label_delay
from stream_icll.pipeline import Pipeline
from stream_icll.schema.encoder import Encoder, Transactions
from stream_icll.schema.history import Chunk
from stream_icll.schema.labels import Labels
from stream_icll.settings import AlertSettings, FileSettings, ModelSettings, Roles, StateSettings
from stream_icll.state.manager import StateManager
from stream_icll.state.store import open_store, sole_use

T = TypeVar("T")


@dataclass
class Played:
    """One step of a backtest."""

    step: Step
    ids: pa.Array
    time: np.ndarray
    reasons: dict[int, list[Reason]]


@dataclass
class Backtest:
    history: FileHistory
    timeline: Timeline
    cells: Encoder
    pipeline: Pipeline
    durable: StateManager | None = None  # if it is to leave a state behind
    events: Counter[str] = field(default_factory=Counter)
    warming_up: int = 0
    _results: list[Results] = field(default_factory=list)

    @property
    def results(self) -> Results:
        self._results = [Results.concat(self._results)]
        return self._results[0]

    def play(self, *, explain: bool) -> Iterator[Played]:
        pipeline, detector = self.pipeline, self.pipeline.detector
        for chunk, ids, columns, batch in _one_ahead(map(self._read, self.history.chunks())):
            self.timeline.schedule(chunk, batch.key)
            if isinstance(detector.ledger, MemoryLedger):
                detector.ledger.expect(batch.key[chunk.fraud == 1])
            end = 0
            while end < len(batch):
                start, end = end, end + detector.room(batch.time[end : end + LARGEST_STEP])
                rows = slice(start, end)
                with self._step(batch[rows], batch.time[end - 1]) as step:
                    reasons = (
                        pipeline.explain(step, ids[rows], partial(_cell, columns, start)) if explain else {}
                    )
                self._record(step, chunk.fraud[rows], batch.time[rows])
                yield Played(step, chunk.ids[rows], batch.time[rows], reasons)
                self.events.update(pipeline.refresh(wait=True))
        if self.durable:
            # The last labels wait in the state until the service's clock reaches them.
            with self._step(batch[:0], np.inf):
                pass
            self.durable.checkpoint(now=True)

    def _read(self, chunk: Chunk) -> tuple[Chunk, list[str], dict[str, pa.Array], Transactions]:
        ids = chunk.ids.to_pylist()
        if self.durable:
            ids = [self.history.id_prefix + each for each in ids]
        columns = {name: chunk.table[name].combine_chunks() for name in chunk.table.column_names}
        return chunk, ids, columns, self.cells.read(ids, chunk.time, columns)

    @contextmanager
    def _step(self, batch: Transactions, before: float) -> Iterator[Step]:
        due, durable = self.timeline.due(before), self.durable
        labels = Labels(due.subject.astype(np.uint64), due.known.astype(float), due.fraud.astype(np.int8))
        with durable.store.database.transaction() if durable else nullcontext():
            yield (step := self.pipeline.detector.step(batch, labels))
            self.pipeline.watch(step.lesson)
            if durable:
                durable.seal(step.lesson, {})
        if durable:
            durable.checkpoint()

    def _record(self, step: Step, fraud: np.ndarray, time: np.ndarray) -> None:
        answers = step.answers
        self.events.update(step.events)
        self.warming_up += int(np.count_nonzero(answers.warming_up))
        entity = answers.entities[:, 0].copy() if answers.entities.size else np.zeros(len(answers), np.uint64)
        score, amount = answers.score.astype(np.float32), answers.amount.astype(np.float32)
        self._results.append(Results(fraud.copy(), score, answers.alert, amount, day_of(time), entity))


def _cell(columns: dict[str, pa.Array], start: int, row: int, name: str) -> object:
    return columns[name][start + row].as_py() if name in columns else None


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Prepare each item on another thread while the last is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


@contextmanager
def open_backtest(
    files: Sequence[Path],
    roles: Roles,
    source: FileSettings,
    model: ModelSettings,
    alerts: AlertSettings,
    state: StateSettings,
    notify: Callable[[str], None],
) -> Iterator[Backtest]:
    with ExitStack() as stack:
        history = stack.enter_context(open_history(files, roles, source, notify=notify))
        if not (history.roles.label or source.labels_file):
            raise UserError(
                "No column says which rows were fraud; name it with --label, or give --labels-file"
            )
        alerts.check_roles(history.roles)
        history.leak()
        timeline = Timeline(label_delay(source, history.span, notify), source.only_fraud_labels, model.seed)
        if timeline.delay[1] > model.retention:
            raise UserError(
                f"Labels come later than --retention {format_duration(model.retention)}; raise it"
            )
        if not (state.state_dir or state.state_url):
            pipeline = Pipeline(Detector(history.roles, model, alerts, MemoryLedger()), Monitor())
            yield Backtest(history, timeline, Encoder(history.roles, b""), pipeline)
            return

        state.require_one()
        stack.enter_context(sole_use(state.state_dir))
        store = stack.enter_context(open_store(state))
        with store.database.transaction():
            if store.journal.last():
                raise UserError(
                    "That state has already learned from a stream; a warm start needs an empty one"
                )
        # An inferred id or time is `replay`ed under its default name, which is where `serve` will look for it.
        served = replace(history.roles, id=roles.id, time=roles.time, time_unit=roles.time_unit)
        durable = StateManager(store, served, model, alerts, state.hash_key)
        yield Backtest(history, timeline, durable.cells, durable.pipeline, durable)

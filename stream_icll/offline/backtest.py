"""The detector run over a history, each row scored before anything is learned from it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from stream_icll.engine.detector import LARGEST_STEP, Step
from stream_icll.engine.ledger import MemoryLedger
from stream_icll.engine.reasons import Reason
from stream_icll.engine.records import Labels
from stream_icll.features.cells import Cells
from stream_icll.io.history import History
from stream_icll.io.timeline import Reports, Timeline
from stream_icll.pipeline import Pipeline


@dataclass
class Played:
    """One step of a backtest."""

    step: Step
    ids: pa.Array
    time: np.ndarray
    fraud: np.ndarray  # the truth, which the detector has not seen yet
    reasons: dict[int, list[Reason]]


def as_labels(reports: Reports) -> Labels:
    return Labels(
        reports.subject.astype(np.uint64), reports.known.astype(float), reports.fraud.astype(np.int8)
    )


def play(
    history: History,
    timeline: Timeline,
    cells: Cells,
    pipeline: Pipeline,
    events: Counter[str],
    *,
    explain: bool,
) -> Iterator[Played]:
    detector = pipeline.detector
    for chunk in history.chunks():
        ids = chunk.ids.to_pylist()
        columns = {name: chunk.table[name].combine_chunks() for name in chunk.table.column_names}
        batch = cells.read(ids, chunk.time, columns)
        timeline.schedule(chunk, batch.key)
        if isinstance(detector.ledger, MemoryLedger):
            detector.ledger.expect(batch.key[chunk.fraud == 1])
        end = 0
        while end < len(batch):
            start, end = end, end + detector.room(batch.time[end : end + LARGEST_STEP])
            rows = slice(start, end)
            step = detector.step(batch[rows], as_labels(timeline.due(batch.time[end - 1])))
            reasons = pipeline.explain(step, ids[rows], partial(_cell, columns, start)) if explain else {}
            pipeline.watch(step.lesson)
            events.update(step.events)
            yield Played(step, chunk.ids[rows], batch.time[rows], chunk.fraud[rows], reasons)
            events.update(pipeline.refresh(wait=True))


def _cell(columns: dict[str, pa.Array], start: int, row: int, name: str) -> object:
    return columns[name][start + row].as_py() if name in columns else None

"""A backtest's scores file."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_icll.files import ScoresFile
from stream_icll.offline.backtest import Played
from stream_icll.schema.actions import DECISIONS, Action

HELD = 65_536  # rows written at once, since a write has a fixed cost that a step's rows do not repay


def scores_table(played: Played) -> pa.Table:
    answers = played.step.answers
    action = answers.decisions.published_action
    notes = played.step.notes
    reasons = {row: "; ".join(reason["text"] for reason in each) for row, each in notes.reasons.items()}
    return pa.table(
        {
            "id": played.ids,
            "score": answers.scores.score.astype(np.float32),
            "alert": action != Action.ALLOW,
            "model_version": answers.scores.version,
            "warming_up": answers.scores.warming_up,
            "layer1": pa.array(answers.scores.layer1, mask=~answers.decisions.alert),
            "layer2": pa.array(answers.scores.layer2, mask=~answers.decisions.alert),
            "reasons": _sparse_column(reasons, len(answers)),
            "decision": pa.array(DECISIONS).take(action),
            "holdout": action == Action.HOLD_OUT,
            "rule": _sparse_column(notes.rules, len(answers)),
        }
    )


def _sparse_column(by_row: dict[int, str], rows: int) -> pa.Array:
    at = np.full(rows, len(by_row))
    at[list(by_row)] = range(len(by_row))
    return pa.array([*by_row.values(), None], pa.string()).take(at)


class _Writer:
    """Formats and writes on another thread, one lot behind."""

    def __init__(self, file: ScoresFile, thread: ThreadPoolExecutor) -> None:
        self._file = file
        self._thread = thread
        self._held: list[pa.Table] = []
        self._writing: Future[None] | None = None

    def add(self, played: Played) -> None:
        self._held.append(scores_table(played))
        if sum(map(len, self._held)) >= HELD:
            self.flush()

    def flush(self) -> None:
        """Wait for the last lot, and start on those that are held."""
        if self._writing:
            self._writing.result()
        if self._held:
            self._writing = self._thread.submit(self._file.write, pa.concat_tables(self._held))
            self._held = []


@contextmanager
def scores_writer(path: Path) -> Iterator[Callable[[Played], None]]:
    with ScoresFile(path) as file, ThreadPoolExecutor(1) as thread:
        writer = _Writer(file, thread)
        yield writer.add
        writer.flush()
        writer.flush()  # which waits for the lot that the first began

"""A backtest's scores file."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_icll.files import ScoresFile
from stream_icll.offline.backtest import Played

HELD = 65_536  # rows written at once


def _table(played: Played) -> pa.Table:
    answers = played.step.answers
    at = np.full(len(answers), len(played.reasons))
    at[list(played.reasons)] = range(len(played.reasons))
    reasons = ["; ".join(reason["text"] for reason in each) for each in played.reasons.values()]
    return pa.table(
        {
            "id": played.ids,
            "score": answers.score.astype(np.float32),
            "alert": answers.alert,
            "model_version": answers.version,
            "warming_up": answers.warming_up,
            "layer1": pa.array(answers.layer1, mask=~answers.alert),
            "layer2": pa.array(answers.layer2, mask=~answers.alert),
            "reasons": pa.array([*reasons, None], pa.string()).take(at),
        }
    )


@contextmanager
def scores_writer(path: Path) -> Iterator[Callable[[Played], None]]:
    """Formats and writes on another thread, one lot behind."""
    with ScoresFile(path) as file, ThreadPoolExecutor(1) as thread:
        held: list[pa.Table] = []
        writing = thread.submit(int)

        def write(played: Played | None) -> None:
            nonlocal held, writing
            held += [_table(played)] if played else []
            if held and (not played or sum(map(len, held)) >= HELD):
                writing.result()
                held, writing = [], thread.submit(file.write, pa.concat_tables(held))  # type: ignore[arg-type]

        yield write
        write(None)
        writing.result()

"""A backtest on a table in memory. `docs/notebook.md` describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_icll.cli.options import settings_from
from stream_icll.cli.summary import Summary
from stream_icll.errors import UserError
from stream_icll.files import Frame
from stream_icll.offline.backtest import open_backtest
from stream_icll.offline.scores import scores_table
from stream_icll.schema.cells import to_column
from stream_icll.settings import (
    AlertSettings,
    FileSettings,
    ModelSettings,
    ReviewSettings,
    Roles,
    StateSettings,
)
from stream_icll.web.report import save_report

_GROUPS = (Roles, FileSettings, ModelSettings, AlertSettings, StateSettings, ReviewSettings)


@dataclass(frozen=True, repr=False)
class BacktestResult:
    """What the command's `--scores`, `--json` and `--report` give. Printed, it is the command's text."""

    scores: pd.DataFrame  # in the table's order and under its index, without the rows that were set aside
    figures: dict[str, Any]
    report: str  # a whole HTML page
    roles: Roles  # as given and inferred
    text: str

    def __repr__(self) -> str:
        return self.text

    def save_report(self, path: str | PathLike[str]) -> None:
        save_report(Path(path), self.report)


def backtest(
    frame: pd.DataFrame | pa.Table,
    *,
    labels: pd.DataFrame | pa.Table | None = None,
    config: str | PathLike[str] | None = None,
    notify: Callable[[str], None] = print,
    **settings: Any,
) -> BacktestResult:
    """Run the detector over a history, scoring each row before learning from it.

    Parameters
    ----------
    frame
        A row for each transaction. It is not changed.
    labels
        In place of a label column: an id, and optionally a label and a time.
    config
        A TOML file of settings, as `stream-icll init` writes it.
    notify
        Is told what was inferred, assumed or set aside.
    **settings
        Those of `stream-icll backtest`, as a config file spells them: `label_delay="7d", entity=["card", "shop"]`.
    """
    roles, source, model, alerts, state, reviews = settings_from(
        settings, Path(config) if config else None, _GROUPS
    )
    history = _as_frame("the table", frame)
    listed = None if labels is None else _as_frame("the labels", labels)
    tables = []
    positions = []
    with open_backtest(
        [history], roles, source, model, alerts, state, notify, reviews.review_delay, listed
    ) as run:
        for played in run.play(explain=True):
            tables.append(scores_table(played))
            positions.append(played.rows)

    rows = np.concatenate(positions)
    order = np.argsort(rows)
    scores = pa.concat_tables(tables).take(order).to_pandas()
    scores.index = frame.index[rows[order]] if isinstance(frame, pd.DataFrame) else rows[order]
    summary = Summary(run, alerts)
    return BacktestResult(
        scores, summary.figures, summary.report("a table"), run.history.roles, summary.text()
    )


def _as_frame(name: str, table: Any) -> Frame:
    if isinstance(table, pd.DataFrame):
        # A named index holds an id or a time, and an unnamed one is only a position.
        levels = [level for level in table.index.names if level is not None and level not in table.columns]
        table = table.reset_index(levels) if levels else table
        columns = [_as_column(column) for _, column in table.items()]
        return Frame(name, pa.table(columns, list(map(str, table.columns))))
    if not hasattr(table, "__arrow_c_stream__"):
        raise UserError(
            f"Give {name} as a pandas DataFrame or an Arrow table, not as a {type(table).__name__}"
        )
    return Frame(name, pa.table(table))


def _as_column(column: pd.Series) -> pa.Array:
    """Arrow takes no column of mixed types, which pandas makes of a stray word among numbers."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return to_column(column.tolist())

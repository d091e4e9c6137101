"""A backtest or a comparison as one self-contained page."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from stream_icll.errors import UserError
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.view import stream_view
from stream_icll.web.curves import LabelledScores, curves


def render_report(
    *,
    title: str,
    metrics: dict[str, str],
    runs: dict[str, LabelledScores],
    monitor: Monitor | None,
    review_cost: float,
    tables: dict[str, list[dict[str, str]]] | None = None,
    notes: Sequence[str] = (),
) -> str:
    """`metrics` head the page, `runs` share the curve charts, and `monitor` adds the charts over time."""
    data = {
        "figures": list(metrics.items()),
        "runs": [{"name": name, **curves(run, review_cost)} for name, run in runs.items()],
        "stream": stream_view(monitor.snapshot()) if monitor else None,
        "review_cost": float(review_cost),
        "tables": [(heading, rows) for heading, rows in (tables or {}).items() if rows],
        "notes": list(notes),
    }
    return _render(title, data)


def save_report(path: str | Path, page: str) -> None:
    try:
        Path(path).write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write the report to {path}: {error.strerror}.") from error


def _render(title: str, data: dict[str, Any]) -> str:
    """The page, under a content security policy that allows only its own script and style."""
    script = _read_static("uplot/uPlot.iife.min.js", "charts.js", "panels.js", "report.js")
    style = _read_static("uplot/uPlot.min.css", "style.css")
    policy = (
        f"default-src 'none'; img-src data:; script-src {_csp_hash(script)}; style-src {_csp_hash(style)}"
    )
    return Template(_read_static("report.html")).substitute(
        title=html.escape(title),
        policy=policy,
        script=script,
        style=style,
        # With no "<" in it, nothing in the data can close its script element.
        data=msgspec.json.encode(data).decode().replace("<", r"\u003c"),
    )


def _read_static(*names: str) -> str:
    return "\n".join((files("stream_icll.web") / "static" / name).read_text("utf-8") for name in names)


def _csp_hash(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"

"""A backtest or a comparison as one self-contained page."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from stream_icll.errors import UserError
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.view import stream_view
from stream_icll.web.curves import Run, curves

__all__ = ["Run", "write_report"]


def write_report(
    path: str | Path,
    *,
    title: str,
    figures: dict[str, str],
    runs: dict[str, Run],
    monitor: Monitor | None,
    review_cost: float,
    ranking: list[dict[str, str]] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """`figures` head the page, `runs` share the curve charts, and `monitor` adds the charts over time."""
    data = {
        "figures": list(figures.items()),
        "runs": [{"name": name, **curves(run, review_cost)} for name, run in runs.items()],
        "stream": stream_view(monitor.snapshot()) if monitor else None,
        "review_cost": float(review_cost),
        "ranking": ranking or [],
        "notes": list(notes),
    }
    script = _read("uplot/uPlot.iife.min.js", "charts.js", "panels.js", "report.js")
    style = _read("uplot/uPlot.min.css", "style.css")
    page = Template(_read("report.html")).substitute(
        title=html.escape(title),
        policy=f"default-src 'none'; img-src data:; script-src {_hash(script)}; style-src {_hash(style)}",
        script=script,
        style=style,
        # With no "<" in it, nothing in the data can close its script element.
        data=msgspec.json.encode(data).decode().replace("<", r"\u003c"),
    )
    try:
        Path(path).write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write the report to {path}: {error.strerror}.") from error


def _read(*names: str) -> str:
    return "\n".join((files("stream_icll.web") / "static" / name).read_text("utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

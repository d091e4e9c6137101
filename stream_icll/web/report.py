"""A backtest or a comparison as one self-contained page."""

import base64
import hashlib
import html
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from stream_icll.errors import UserError
from stream_icll.web.curves import LabelledScores, curves

# They become one module, each after those that it imports, so no two may have a name in common.
SCRIPTS = ("elements", "formats", "charts", "tables", "panels", "curves", "report")
_MODULE_SYNTAX = re.compile(r"^(import [^;]*;|export )", re.MULTILINE)


def render_report(
    *,
    title: str,
    metrics: dict[str, str],
    runs: dict[str, LabelledScores],
    stream: dict[str, Any] | None,
    review_cost: float | None,
    tables: dict[str, list[dict[str, str]]] | None = None,
    notes: Sequence[str] = (),
) -> str:
    """`metrics` head the page, `runs` share the curve charts, and a `stream_view` adds the charts over time.

    Without a `review_cost` it shows no money.
    """
    data = {
        "figures": list(metrics.items()),
        "runs": [{"name": name, **curves(run, review_cost or 0)} for name, run in runs.items()],
        "stream": stream,
        "review_cost": review_cost,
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
    library = _read_static("uplot/uPlot.iife.min.js")
    script = _MODULE_SYNTAX.sub("", _read_static(*(f"{name}.js" for name in SCRIPTS)))
    style = _read_static("uplot/uPlot.min.css", "style.css")
    scripts = f"{_csp_hash(library)} {_csp_hash(script)}"
    policy = f"default-src 'none'; img-src data:; script-src {scripts}; style-src {_csp_hash(style)}"
    return Template(_read_static("report.html")).substitute(
        title=html.escape(title),
        policy=policy,
        library=library,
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

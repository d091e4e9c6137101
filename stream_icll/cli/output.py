"""Results go to standard output, and notices and progress to standard error."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from stream_icll.errors import UserError


def notify(notice: str) -> None:
    click.echo(notice, err=True)


def progress(doing: str, total: int) -> Any:
    """A bar on a terminal. In a log, a line now and then."""
    from tqdm import tqdm

    if sys.stderr.isatty():
        timing = {"delay": 0.5, "leave": False}
    else:
        timing = {"delay": 5, "mininterval": 5, "maxinterval": 30}
    return tqdm(desc=doing, total=total, unit=" rows", unit_scale=True, **timing)


def show(value: object) -> str:
    """A value as a table's cell.

    >>> [show(value) for value in (0.12345, 1234.56, 1234, None, True)]
    ['0.123', '1,235', '1,234', '-', 'True']
    """
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return str(value)


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    click.echo(format_table(rows))


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, and the others to the right."""
    cells = [list(map(show, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first, *rest in cells:
        aligned = [first.ljust(widths[0])]
        aligned += [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        lines.append("  ".join(aligned).rstrip())
    return "\n".join(lines)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse an output that has no directory or would overwrite an input, before the work rather than after it."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise UserError(f"{path} is already an input or output of this command; write to another file")
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"Cannot write {path}: name a file in a directory that exists")
        taken.add(path.resolve())

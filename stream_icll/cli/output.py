"""Results go to standard output, and notices and progress to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from stream_icll.errors import UserError


def notify(notice: str) -> None:
    click.echo(notice, err=True)


def progress(doing: str, total: int) -> Any:
    """A bar on a terminal. In a log, a line now and then."""
    from tqdm import tqdm

    live = sys.stderr.isatty()
    pace = {"delay": 0.5, "leave": False} if live else {"delay": 5, "mininterval": 5, "maxinterval": 30}
    return tqdm(desc=doing, total=total, unit=" rows", unit_scale=True, **pace)


def show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first column to the left, and the others to the right."""
    cells = [list(map(show, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        click.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def toml(values: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    """Texts, numbers, booleans and lists of them are spelt alike in JSON and TOML."""
    lines = {name: f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()}
    return "".join(f"# {comments[name]}\n{line}\n" for name, line in lines.items())


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before the work, rather than after it."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise UserError(f"{path} is already an input or output of this command; write to another file")
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"Cannot write {path}: name a file in a directory that exists")
        taken.add(path.resolve())

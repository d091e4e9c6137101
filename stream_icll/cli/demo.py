"""The `demo` command."""

import sys
from collections.abc import Iterable

import click

from stream_icll.cli.options import command
from stream_icll.cli.output import show
from stream_icll.cli.serve import stop_on_signals, watched
from stream_icll.settings import ApiSettings, MonitorSettings

COLUMNS = ("days", "payments", "frauds", "alerts", "precision", "recall", "average precision", "blocked")
MIN_COLUMN_WIDTH = 9  # fixed, because rows are printed as they come


@command(monitoring=MonitorSettings, api=ApiSettings)
@click.option(
    "--seconds", type=click.FloatRange(0.1), default=30.0, show_default=True, help="How long the story takes."
)
@click.option("--linger/--no-linger", default=None, help="Carry on until Ctrl-C.  [default: on a terminal]")
def demo(seconds: float, linger: bool | None, monitoring: MonitorSettings, api: ApiSettings) -> None:
    """Watch the service learn on simulated traffic. Needs no broker and no data."""
    stop = stop_on_signals()  # before the slow imports, so that Ctrl-C during them is handled too

    from stream_icll.service.compiling import compile_loops
    from stream_icll.service.demo import STORY, open_demo

    if linger is None:
        linger = sys.stdout.isatty()
    with (
        open_demo(seconds, linger, stop, has_api=bool(api.api_token)) as run,
        watched(run.service, monitoring, api) as url,
    ):
        if url:
            click.echo(f"Dashboard: {url}")
        compile_loops(run.service.model, stop)
        click.echo(f"{STORY}\n\n{_table_row(COLUMNS)}")
        for period in run.periods():
            cells = [show(period[name.replace(" ", "_")]) for name in COLUMNS]
            click.echo(_table_row(cells) + period["note"])


def _table_row(cells: Iterable[str]) -> str:
    widths = [max(MIN_COLUMN_WIDTH, len(name)) for name in COLUMNS]
    return "  ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))

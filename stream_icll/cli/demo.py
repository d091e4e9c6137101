import sys

import click

from stream_icll.cli.options import command
from stream_icll.cli.output import show
from stream_icll.cli.serve import stop_on_signals, watched
from stream_icll.settings import MonitorSettings

COLUMNS = ("days", "payments", "frauds", "alerts", "precision", "recall", "average precision")


@command(monitoring=MonitorSettings)
@click.option(
    "--seconds", type=click.FloatRange(0.1), default=30.0, show_default=True, help="How long the story takes."
)
@click.option("--linger/--no-linger", default=None, help="Carry on until Ctrl-C.  [default: on a terminal]")
def demo(seconds: float, linger: bool | None, monitoring: MonitorSettings) -> None:
    """Watch the service learn on simulated traffic. Needs no broker and no data."""
    stop = stop_on_signals()

    from stream_icll.service.demo import STORY, open_demo

    linger = sys.stdout.isatty() if linger is None else linger
    with open_demo(seconds, linger, stop) as run, watched(run.service, monitoring) as url:
        if url:
            click.echo(f"Dashboard: {url}")
        click.echo(f"{STORY}\n\n" + "  ".join(name.rjust(9) for name in COLUMNS))
        for period in run.periods():
            cells = (show(period[name.replace(" ", "_")]).rjust(max(9, len(name))) for name in COLUMNS)
            click.echo("  ".join(cells) + period["note"])

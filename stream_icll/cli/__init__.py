"""The command line. Each command imports its machinery when it runs, so that help is instant."""

import atexit
import gc
import os
import sys

import click

from stream_icll.cli import backtest, compare, demo, init, model, replay, serve
from stream_icll.errors import UserError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="stream-icll")
def cli() -> None:
    """Streaming fraud detection with layered learning.

    Try `stream-icll demo`, or `stream-icll backtest FILE` on your own export.
    """


for each in (
    demo.demo,
    init.init,
    backtest.backtest,
    compare.compare,
    replay.replay,
    serve.serve,
    model.model,
):
    cli.add_command(each)


def main() -> None:
    # Batches make many short-lived objects and no cycles, and a refresh must not wait long for the GIL.
    gc.set_threshold(200_000, 20, 20)
    sys.setswitchinterval(0.0005)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix here is large, and idle threads spin
    atexit.register(gc.freeze)  # spares a last sweep of everything
    try:
        sys.exit(cli(prog_name="stream-icll", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (UserError, OSError) as error:
        _fail(str(error), 1)
    except click.Abort:
        _fail("Interrupted", 130)


def _fail(message: str, status: int) -> None:
    click.echo(f"Error: {message}", err=True)
    sys.exit(status)

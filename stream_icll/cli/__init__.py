"""The command line. Each command imports its machinery when it runs, so that help is instant."""

import atexit
import gc
import os
import sys
from typing import NoReturn

import click

from stream_icll.cli import backtest, compare, demo, explain, init, labels, model, replay, serve, state
from stream_icll.errors import UserError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="stream-icll")
def cli() -> None:
    """Streaming fraud detection with layered learning.

    Try `stream-icll demo`, or `stream-icll backtest FILE` on your own export.
    """


cli.add_command(demo.demo)
cli.add_command(init.init)
cli.add_command(backtest.backtest)
cli.add_command(compare.compare)
cli.add_command(replay.replay)
cli.add_command(serve.serve)
cli.add_command(labels.labels)
cli.add_command(explain.explain)
cli.add_command(model.model)
cli.add_command(state.backup)
cli.add_command(state.restore)
cli.add_command(state.forget)


def main() -> None:
    """Run a command. A mistake that the user can put right gets a short message, and no traceback."""
    _tune_interpreter()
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
        _fail("Interrupted", 130)  # what a shell reports after Ctrl-C


def _tune_interpreter() -> None:
    gc.set_threshold(200_000, 20, 20)  # batches make many short-lived objects, and no cycles
    sys.setswitchinterval(0.0005)  # a refresh must not wait long for the GIL
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix here is large, and idle threads spin
    atexit.register(gc.freeze)  # spares a last sweep of everything


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(status)

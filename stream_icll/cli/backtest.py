"""The `backtest` command."""

from contextlib import ExitStack
from pathlib import Path

import click

from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json, progress
from stream_icll.settings import (
    AlertSettings,
    FileSettings,
    ModelSettings,
    ReviewSettings,
    Roles,
    StateSettings,
)

report_option = click.option("--report", type=click.Path(path_type=Path), help="Write an HTML report.")


@command(
    roles=Roles,
    source=FileSettings,
    alerts=AlertSettings,
    reviews=ReviewSettings,
    model=ModelSettings,
    state=StateSettings,
)
@files_argument
@click.option(
    "--scores", type=click.Path(path_type=Path), help="Write each transaction's score to this CSV file."
)
@report_option
@json_option
def backtest(
    files: Files,
    scores: Path | None,
    report: Path | None,
    as_json: bool,
    roles: Roles,
    source: FileSettings,
    alerts: AlertSettings,
    reviews: ReviewSettings,
    model: ModelSettings,
    state: StateSettings,
) -> None:
    """Run the detector over a history, scoring each row before learning from it.

    With --state-dir or --state-url, it leaves a state for `serve` to start from.
    """
    check_outputs([scores, report], [*files, source.labels_file, alerts.rules, roles.rates])

    # Imported here, so that --help does not wait for the numerical libraries.
    from stream_icll.cli.summary import Summary
    from stream_icll.offline.backtest import open_backtest
    from stream_icll.offline.scores import scores_writer
    from stream_icll.web.report import save_report

    with ExitStack() as stack:
        run = stack.enter_context(
            open_backtest(files, roles, source, model, alerts, state, notify, reviews.review_delay)
        )
        write_scores = stack.enter_context(scores_writer(scores)) if scores else None
        with progress("Scoring", run.history.rows) as bar:
            for played in run.play(explain=bool(scores or report)):
                if write_scores:
                    write_scores(played)
                bar.update(len(played.time))

    summary = Summary(run, alerts)
    if report:
        save_report(report, summary.report(", ".join(file.name for file in files)))
    if as_json:
        print_json(summary.figures)
    else:
        click.echo(summary.text())

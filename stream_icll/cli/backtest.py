"""The `backtest` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json, print_table, progress, show
from stream_icll.settings import (
    AlertSettings,
    FileSettings,
    ModelSettings,
    ReviewSettings,
    Roles,
    StateSettings,
)

if TYPE_CHECKING:
    from stream_icll.monitor.monitor import Monitor
    from stream_icll.offline.metrics import Results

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
    check_outputs([scores, report], [*files, source.labels_file, alerts.rules])

    # Imported here, so that --help does not wait for the numerical libraries.
    from stream_icll.offline.backtest import open_backtest
    from stream_icll.offline.metrics import beside_estimates, summarise
    from stream_icll.offline.scores import scores_writer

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

    history = run.history
    results = run.results.judged()
    monitor = run.processor.monitor
    metrics: dict[str, Any] = {
        "transactions": history.rows,
        "set_aside": len(history.set_aside),
        "warming_up": run.warming_up,
        **summarise(results, history.roles, alerts),
        "refreshes": run.counts["refreshes"],
        "incidents": len(monitor.incidents),
    }
    table = {_caption(key, history.roles, alerts): show(value) for key, value in metrics.items()}
    if run.loop:
        metrics["estimates"] = beside_estimates(results, monitor, history.roles, alerts.review_cost)
        for key, figures in metrics["estimates"].items():
            table[f"{key.replace('_', ' ')}, true and estimated"] = _show_beside(**figures)
    rules = run.rules.figures(
        has_amount=bool(history.roles.amount), has_legitimate_labels=history.legitimate > 0
    )
    if rules:
        metrics["rules"] = rules
    if report:
        _write_report(report, files, table, results, monitor, alerts.review_cost)
    if as_json:
        print_json(metrics)
    else:
        print_table(list(table.items()))
        if rules:
            click.echo()
            print_table(
                [[key.replace("_", " ") for key in rules[0]], *(list(rule.values()) for rule in rules)]
            )


def _show_beside(truth: float, estimate: float | None, low: float, high: float) -> str:
    if estimate is None:
        return f"{show(truth)}, unknown"
    return f"{show(truth)}, {show(estimate)} ({show(low)} to {show(high)})"


def _caption(key: str, roles: Roles, alerts: AlertSettings) -> str:
    """A metric's name for people, from its key in the JSON."""
    first_entity = roles.entity[0] if roles.entity else ""
    captions = {
        "roc_auc": "ROC AUC",
        "warming_up": "scored while warming up",
        "set_aside": "rows set aside",
        "predicted_over_actual": "summed scores / frauds",
        "blocked_legitimate": "blocked though legitimate",
        "money_lost_to_holdout": "money lost to the hold-out",
        "money_saved": "money saved, after reviews",
        "top_k_precision": f"precision of the top {alerts.top_k} by {first_entity} a day",
    }
    return captions.get(key, key.replace("_", " "))


def _write_report(
    path: Path,
    files: Files,
    table: dict[str, str],
    results: "Results",
    monitor: "Monitor",
    review_cost: float,
) -> None:
    from stream_icll.web.curves import LabelledScores
    from stream_icll.web.report import write_report

    write_report(
        path,
        title=", ".join(file.name for file in files),
        metrics=table,
        runs={"stream-icll": LabelledScores(results.fraud, results.score, results.amount)},
        monitor=monitor,
        review_cost=review_cost,
    )

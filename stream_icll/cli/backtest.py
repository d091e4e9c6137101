from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json, print_table, progress, show
from stream_icll.settings import AlertSettings, FileSettings, ModelSettings, Roles, StateSettings

report_option = click.option("--report", type=click.Path(path_type=Path), help="Write an HTML report.")


@command(roles=Roles, source=FileSettings, alerts=AlertSettings, model=ModelSettings, state=StateSettings)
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
    model: ModelSettings,
    state: StateSettings,
) -> None:
    """Run the detector over a history, scoring each row before learning from it.

    With --state-dir or --state-url, it leaves a state for `serve` to start from.
    """
    check_outputs([scores, report], [*files, source.labels_file])

    from stream_icll.offline.backtest import open_backtest
    from stream_icll.offline.metrics import summarise
    from stream_icll.offline.scores import scores_writer

    with ExitStack() as stack:
        run = stack.enter_context(open_backtest(files, roles, source, model, alerts, state, notify))
        write = stack.enter_context(scores_writer(scores)) if scores else None
        with progress("Scoring", run.history.rows) as bar:
            for played in run.play(explain=bool(scores or report)):
                if write:
                    write(played)
                bar.update(len(played.time))

    judged, monitor = run.results.judged(), run.pipeline.monitor
    figures: dict[str, Any] = {"transactions": run.history.rows, "set_aside": len(run.history.set_aside)}
    figures |= {"warming_up": run.warming_up, **summarise(judged, run.history.roles, alerts)}
    figures |= {"refreshes": run.events["refreshes"], "incidents": len(monitor.incidents)}
    named = {_name(key, run.history.roles, alerts): show(value) for key, value in figures.items()}
    if report:
        from stream_icll.web.report import Run, write_report

        runs = {"stream-icll": Run(judged.fraud, judged.score, judged.amount)}
        title = ", ".join(f.name for f in files)
        write_report(
            report, title=title, figures=named, runs=runs, monitor=monitor, review_cost=alerts.review_cost
        )
    if as_json:
        print_json(figures)
    else:
        print_table(list(named.items()))


def _name(key: str, roles: Roles, alerts: AlertSettings) -> str:
    names = {
        "roc_auc": "ROC AUC",
        "warming_up": "scored while warming up",
        "set_aside": "rows set aside",
        "predicted_over_actual": "summed scores / frauds",
        "money_saved": "money saved, after reviews",
        "top_k_precision": f"precision of the top {alerts.top_k} by {''.join(roles.entity[:1])} a day",
    }
    return names.get(key, key.replace("_", " "))

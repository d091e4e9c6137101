from dataclasses import replace
from pathlib import Path

import click

from stream_icll.cli.backtest import report_option
from stream_icll.cli.init import chosen, write_config
from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json, print_table, progress, show
from stream_icll.errors import UserError
from stream_icll.settings import METHODS, AlertSettings, FileSettings, ModelSettings, Roles, StateSettings

ROW_BY_ROW = 100_000  # most rows for which river's own learners, which cannot score in bulk, are run unasked


@command(roles=Roles, source=FileSettings, alerts=AlertSettings, model=ModelSettings)
@files_argument
@click.option(
    "--method", "methods", type=click.Choice(METHODS), multiple=True, help="Run only these. Repeatable."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="winner.toml",
    show_default=True,
    help="The winner's config.",
)
@report_option
@json_option
def compare(
    files: Files,
    methods: tuple[str, ...],
    output: Path,
    report: Path | None,
    as_json: bool,
    roles: Roles,
    source: FileSettings,
    alerts: AlertSettings,
    model: ModelSettings,
) -> None:
    """Rank ways of treating the imbalance on a history, and write the winner's config."""
    check_outputs([output, report], [*files, source.labels_file])

    from stream_icll.offline.backtest import open_backtest
    from stream_icll.offline.compare import Shadow, rank, severity

    with open_backtest(files, roles, source, model, alerts, StateSettings(), notify) as run:
        history = run.history
        if not history.frauds or history.frauds == history.rows:
            raise UserError(
                "Comparing needs both frauds and legitimate rows; check --label and --fraud-value"
            )
        if not methods:
            skipped = [name for name in METHODS if "learner" in METHODS[name] and history.rows > ROW_BY_ROW]
            methods = tuple(name for name in METHODS if name not in skipped)
            if skipped:
                notify(
                    f"Leaving out {', '.join(skipped)}, which are slow on this many rows; ask with --method"
                )
        shadows = [Shadow(name, model, alerts, history.rows) for name in dict.fromkeys(methods)]
        with progress(f"Comparing {len(shadows)} methods", history.rows) as bar:
            for played in run.play(explain=False):
                for shadow in shadows:
                    shadow.follow(played.step, run.pipeline.detector)
                bar.update(len(played.time))

    results = {shadow.name: shadow.results(run.results).judged() for shadow in shadows}
    ranking = rank(shadows, results, alerts.review_cost if history.roles.amount else None)
    winner, *tied = [row["method"] for row in ranking if row["within_noise"]]
    settings = (
        history.roles,
        replace(source, label_delay=run.timeline.delay),
        alerts,
        replace(model, **METHODS[winner]),
    )
    write_config(output, f"The winner of stream-icll compare: {winner}.", chosen(*settings))

    frauds, legitimate = int(results[winner].fraud.sum()), int((~results[winner].fraud).sum())
    classes = {"frauds": frauds, "legitimate": legitimate, "imbalance": severity(frauds, legitimate)}
    notes = [
        f"{frauds:,} frauds and {legitimate:,} legitimate rows, 1 to {legitimate / frauds:,.0f}:"
        f" {classes['imbalance']} imbalance.",
        f"{winner} ranks first"
        + (
            f", but its lead over {', '.join(tied)} is only noise."
            if tied
            else ", by more than noise." * (len(ranking) > 1)
        ),
    ]
    verdicts = {winner: "best"} | dict.fromkeys(tied, "noise")
    table = [
        {
            "method": row["method"],
            "average precision": show(row["average_precision"]),
            "95% interval": " to ".join(map(show, row["interval"])),
            "against the best": verdicts.get(row["method"], "worse"),
            "money saved": show(row["money_saved"]),
            "rows a second": show(row["rows_per_second"]),
        }
        for row in ranking
    ]
    if report:
        from stream_icll.web.report import Run, write_report

        runs = {
            name: Run(results[name].fraud, results[name].score, results[name].amount)
            for name in (r["method"] for r in ranking)
        }
        figures = {name: show(value) for name, value in classes.items()}
        title = ", ".join(file.name for file in files)
        write_report(
            report,
            title=title,
            figures=figures,
            runs=runs,
            monitor=None,
            ranking=table,
            notes=notes,
            review_cost=alerts.review_cost,
        )
    if as_json:
        print_json(classes | {"winner": winner, "ranking": ranking})
    else:
        click.echo(notes[0] + "\n")
        print_table([list(table[0]), *(list(row.values()) for row in table)])
        click.echo("\n" + notes[1])
    notify(f"Wrote {output}; serve the winner with --config {output}")

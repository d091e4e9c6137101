"""The `compare` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_icll.cli.backtest import report_option
from stream_icll.cli.config_file import chosen, write_config
from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, format_table, notify, print_json, progress, show
from stream_icll.errors import UserError
from stream_icll.settings import METHODS, AlertSettings, FileSettings, ModelSettings, Roles, StateSettings

if TYPE_CHECKING:
    from stream_icll.offline.metrics import Results

# River's own learners cannot score in bulk, so on more rows than this they run only when asked for.
MAX_ROWS_FOR_RIVER = 100_000

Ranking = list[dict[str, Any]]  # a row for each method, best first


@command(varied=ModelSettings, roles=Roles, source=FileSettings, alerts=AlertSettings, model=ModelSettings)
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

    # Imported here, so that --help does not wait for the numerical libraries.
    from stream_icll.cli.summary import describe_run
    from stream_icll.offline.backtest import open_backtest
    from stream_icll.offline.compare import Shadow, rank, repeats, seed_noise, severity
    from stream_icll.offline.judging import by_period, cautions, describe_basis, judged_rows

    # The methods share one set of labels, so none of them may block.
    watching = replace(alerts, block_above=None, rules=None)
    with open_backtest(files, roles, source, model, watching, StateSettings(), notify) as run:
        history = run.history
        if history.frauds == history.rows:
            raise UserError(
                "Comparing needs both frauds and legitimate rows; check --label and --fraud-value"
            )
        methods = tuple(dict.fromkeys(methods or _default_methods(history.rows)))
        runs = [(name, model) for name in methods] + repeats(methods, model, history.frauds)
        shadows = [
            Shadow(name, settings, run.processor.detector.policy, history.rows) for name, settings in runs
        ]
        with progress(f"Comparing {len(methods)} methods", history.rows) as bar:
            for played in run.play(explain=False):
                for shadow in shadows:
                    shadow.follow(played.step, run.processor.detector)
                bar.update(len(played.time))

    outcomes = [
        (shadow.name, shadow.results(run.results).judged(labels_cover=history.labels_cover))
        for shadow in shadows
    ]
    results = dict(outcomes[: len(methods)])
    review_cost = alerts.review_cost if history.roles.amount else None
    noise = seed_noise(outcomes)
    ranking = rank(shadows[: len(methods)], results, review_cost, noise)
    winner = ranking[0]["method"]

    winning_source = replace(source, label_delay=run.timeline.delay, label_time=history.label_time)
    winning_model = replace(model, **METHODS[winner])
    settings = chosen(history.roles, winning_source, alerts, winning_model)
    write_config(output, f"The winner of stream-icll compare: {winner}.", settings)

    frauds = int(results[winner].fraud.sum())
    legitimate = len(results[winner]) - frauds
    classes = {"frauds": frauds, "legitimate": legitimate, "imbalance": severity(frauds, legitimate)}
    judged = judged_rows(results[winner], history)
    warm = results[winner][~results[winner].warming_up]
    doubts = cautions(warm, by_period(warm))
    basis = f"{describe_basis(judged)}\n{_describe_classes(classes)}"
    about_winner = _describe_winner(ranking)
    if len(shadows) > len(methods):
        about_winner += f" Another seed moves average precision by about {noise.deviation:.3f}."
    verdict = [about_winner, *doubts]
    if report:
        notes = [*verdict, basis, describe_run(run, watching)]
        _write_report(report, files, classes, ranking, results, review_cost, notes)
    if as_json:
        print_json(classes | {"winner": winner, "ranking": ranking, "judged": judged, "cautions": doubts})
    else:
        table = _ranking_table(ranking)
        rows = [list(table[0]), *(list(row.values()) for row in table)]
        click.echo("\n\n".join([basis, format_table(rows), *verdict]))
    notify(f"Wrote {output}; serve the winner with --config {output}")


def _default_methods(rows: int) -> tuple[str, ...]:
    """Every method that is quick enough on this many rows. The user is told of any that is not."""
    if rows <= MAX_ROWS_FOR_RIVER:
        return tuple(METHODS)
    slow = [name for name, settings in METHODS.items() if "learner" in settings]
    notify(f"Leaving out {', '.join(slow)}, which are slow on this many rows; ask with --method")
    return tuple(name for name in METHODS if name not in slow)


def _describe_classes(classes: dict[str, Any]) -> str:
    frauds = classes["frauds"]
    legitimate = classes["legitimate"]
    return (
        f"{frauds:,} frauds and {legitimate:,} legitimate rows, 1 to {legitimate / frauds:,.0f}:"
        f" {classes['imbalance']} imbalance."
    )


def _describe_winner(ranking: Ranking) -> str:
    winner = ranking[0]["method"]
    tied = [row["method"] for row in ranking[1:] if row["within_noise"]]
    if tied:
        return f"{winner} ranks first, but its lead over {', '.join(tied)} is only noise."
    if len(ranking) > 1:
        return f"{winner} ranks first, by more than noise."
    return f"{winner} ranks first."


def _ranking_table(ranking: Ranking) -> list[dict[str, str]]:
    """The ranking as text, by column heading."""
    verdicts = ["best", *("noise" if row["within_noise"] else "worse" for row in ranking[1:])]
    return [
        {
            "method": row["method"],
            "against the best": verdict,
            "average precision": show(row["average_precision"]),
            "95% interval": " to ".join(map(show, row["interval"])),
            **({} if row["money_saved"] is None else {"money saved": show(row["money_saved"])}),
            "rows a second": show(row["rows_per_second"]),
        }
        for row, verdict in zip(ranking, verdicts, strict=True)
    ]


def _write_report(
    path: Path,
    files: Files,
    classes: dict[str, Any],
    ranking: Ranking,
    results: dict[str, "Results"],
    review_cost: float | None,
    notes: list[str],
) -> None:
    from stream_icll.web.curves import LabelledScores
    from stream_icll.web.report import render_report, save_report

    runs = {}
    for row in ranking:
        result = results[row["method"]]
        runs[row["method"]] = LabelledScores(result.fraud, result.score, result.amount)
    page = render_report(
        title=f"Comparison of methods on {', '.join(file.name for file in files)}",
        metrics={name: show(value) for name, value in classes.items()},
        runs=runs,
        stream=None,
        review_cost=review_cost,
        tables={"Ranking": _ranking_table(ranking)},
        notes=notes,
    )
    save_report(path, page)

"""What a result rests on, and how far it can be trusted."""

from itertools import pairwise
from typing import Any

import numpy as np

from stream_icll.durations import DAY, show_time
from stream_icll.files import FileHistory
from stream_icll.offline.metrics import Results, alert_metrics, ranking_metrics

Figures = dict[str, Any]

MOST_PERIODS = 6
FRAUDS_PER_PERIOD = 25  # at least, on average
HANDFUL = 30  # frauds; with fewer, a recall has a margin of over 0.17
# A ranking beats chance if it beats all but this share of random ones, and by enough to be of use.
BY_CHANCE = 0.05
LEAST_LIFT = 1.25
RANDOM_RANKINGS = 400
MOST_RANKED_FRAUDS = 2_000  # with more, chance alone stays under that lift


def basis_of(results: Results) -> Figures:
    """Which rows they are."""
    rows = len(results)
    frauds = int(np.count_nonzero(results.fraud))
    return {
        "rows": rows,
        "first": show_time(float(results.time[0])) if rows else None,
        "last": show_time(float(results.time[-1])) if rows else None,
        "frauds": frauds,
        "base_rate": frauds / rows if rows else None,
    }


def judged_rows(results: Results, history: FileHistory) -> Figures:
    return basis_of(results) | {
        "taken_as_legitimate": len(results) - history.frauds - history.legitimate,
        "left_out": history.rows - len(results),
    }


def by_period(results: Results) -> list[Figures]:
    """Equal numbers of rows, in time order."""
    count = min(int(results.fraud.sum()) // FRAUDS_PER_PERIOD, MOST_PERIODS)
    cuts = np.linspace(0, len(results), max(count, 1) + 1).astype(int).tolist()
    return [_period(results[start:end]) for start, end in pairwise(cuts) if end > start]


def _period(results: Results) -> Figures:
    basis = basis_of(results)
    average_precision, _ = ranking_metrics(results.fraud, results.score)
    alerts = alert_metrics(results, 0)
    return basis | {
        "average_precision": average_precision,
        "precision": alerts["precision"],
        "recall": alerts["recall"],
        "beats_chance": beats_chance(average_precision, basis["frauds"], basis["rows"]),
    }


def beats_chance(average_precision: float | None, frauds: int, rows: int) -> bool | None:
    """None where a class is absent."""
    if average_precision is None:
        return None
    bar = LEAST_LIFT * frauds / rows
    if frauds <= MOST_RANKED_FRAUDS:
        # Each fraud's rank is its own among the frauds, plus the legitimate rows above it.
        above = np.random.default_rng(0).integers(0, rows - frauds + 1, (RANDOM_RANKINGS, frauds))
        found = np.arange(1, frauds + 1)
        random = (found / (found + np.sort(above, axis=1))).mean(axis=1)
        bar = max(bar, float(np.quantile(random, 1 - BY_CHANCE)))
    return average_precision > min(bar, (1 + frauds / rows) / 2)


def describe_basis(judged: Figures) -> str:
    text = (
        f"Judged {judged['rows']:,} transactions from {show_moment(judged['first'])} to {show_moment(judged['last'])},"
        f" with {judged['frauds']:,} frauds: a base rate of {judged['base_rate']:.3%}."
    )
    if judged["taken_as_legitimate"]:
        text += (
            f" The labels are of exceptions, so {judged['taken_as_legitimate']:,} others count as legitimate."
        )
    if judged["left_out"]:
        text += f" Another {judged['left_out']:,} are left out, for want of a label."
    return text


def show_moment(time: str | float) -> str:
    """To the minute; a plain number counts from the stream's own zero."""
    return f"{time[:10]} {time[11:16]}" if isinstance(time, str) else f"day {time / DAY:,.2f}"


def cautions(warm: Results, periods: list[Figures]) -> list[str]:
    """On the rows after the warm-up, and their periods."""
    whole = _period(warm)
    if not whole["rows"]:
        return [
            "The model never finished warming up, which takes the labels of ten frauds. This says little of it."
        ]
    found = []
    if whole["frauds"] < HANDFUL:
        found.append(
            f"Only {whole['frauds']} frauds came after the warm-up, so the figures could be far off."
        )
    if whole["beats_chance"] is False:
        found.append(f"After the warm-up the ranking is no better than chance: {_beside_chance(whole)}.")
        return found
    for period in periods:
        if period["beats_chance"] is False and period["frauds"] >= FRAUDS_PER_PERIOD / 2:
            found.append(
                f"From {show_moment(period['first'])} to {show_moment(period['last'])} the ranking is no better than"
                f" chance: {_beside_chance(period)}."
            )
    return found


def _beside_chance(period: Figures) -> str:
    return f"an average precision of {period['average_precision']:.3f}, at a base rate of {period['base_rate']:.3f}"

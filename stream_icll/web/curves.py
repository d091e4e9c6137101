"""How well a run's scores rank, how true they are as probabilities, and what each threshold would save."""

from dataclasses import dataclass
from typing import Any

import numpy as np

POINTS = 300
CALIBRATION_EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9])
THRESHOLDS = np.unique(np.append(np.geomspace(1e-4, 0.01, 10), np.linspace(0.01, 1, 100)).round(5))


@dataclass
class Run:
    """The labelled transactions of one run."""

    fraud: np.ndarray
    score: np.ndarray
    amount: np.ndarray


def curves(run: Run, review_cost: float) -> dict[str, Any]:
    """Each curve as [x, y], a few hundred exact points of it; None where a class is absent."""
    scored = np.isfinite(run.score)
    fraud, score = np.asarray(run.fraud, bool)[scored], np.asarray(run.score, float)[scored]
    frauds, clean = np.sort(score[fraud]), np.sort(score[~fraud])
    if not len(frauds) or not len(clean):
        return dict.fromkeys(("pr", "roc", "calibration", "money"))

    def at_least(ordered: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return len(ordered) - ordered.searchsorted(thresholds)

    # Thresholds spread over both classes' scores, so that neither axis has a long straight stretch.
    picks = [each[np.linspace(0, len(each) - 1, POINTS).astype(int)] for each in (frauds, clean)]
    thresholds = np.unique(np.concatenate(picks))[::-1]
    hits, false = at_least(frauds, thresholds), at_least(clean, thresholds)

    bins = CALIBRATION_EDGES.searchsorted(score)
    rows = np.bincount(bins)
    enough = rows >= min(20, rows.max())

    amounts = np.asarray(run.amount, float)[scored][fraud][np.argsort(score[fraud], kind="stable")]
    caught = np.append(0, np.where(np.abs(amounts) < 1e15, amounts, 0)[::-1].cumsum())
    alerted = at_least(frauds, THRESHOLDS)
    saved = caught[alerted] - review_cost * (alerted + at_least(clean, THRESHOLDS))

    lines = {
        "pr": (hits / len(frauds), hits / (hits + false)),
        "roc": (np.append(0, false / len(clean)), np.append(0, hits / len(frauds))),
        "calibration": tuple(np.bincount(bins, each)[enough] / rows[enough] for each in (score, fraud)),
        "money": (THRESHOLDS, saved),
    }
    return {name: np.round(line, 5).tolist() for name, line in lines.items()}

"""How well a run's scores rank, how true they are as probabilities, and what each threshold would save."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_icll.monitor.cohorts import plausible_amounts
from stream_icll.monitor.series import suffix_sums
from stream_icll.offline.metrics import SortedScores

POINTS_PER_CLASS = 300  # a smooth curve, and a small report however many rows there are
DECIMALS = 5  # finer than a chart shows, and keeps the report small
# Both are finer towards zero, where most scores lie when fraud is rare.
CALIBRATION_EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9])
THRESHOLDS = np.unique(np.append(np.geomspace(1e-4, 0.01, 10), np.linspace(0.01, 1, 100)).round(DECIMALS))
MIN_BIN_ROWS = 20  # the fraud rate of fewer is mostly noise

Curve = tuple[np.ndarray, np.ndarray]  # x and y


@dataclass
class LabelledScores:
    """The labelled transactions of one run."""

    fraud: np.ndarray
    score: np.ndarray
    amount: np.ndarray


def curves(run: LabelledScores, review_cost: float) -> dict[str, Any]:
    """Each curve as [x, y] of a few hundred exact points, and each threshold's figures. They need both classes."""
    scored = np.isfinite(run.score)
    fraud = np.asarray(run.fraud, bool)[scored]
    score = np.asarray(run.score, float)[scored]
    amount = np.asarray(run.amount, float)[scored]
    scores = SortedScores(fraud, score)
    if not scores.has_both_classes:
        return dict.fromkeys(("pr", "roc", "calibration", "money", "thresholds"))

    thresholds = _falling_thresholds(scores)
    recall = scores.true_positives(thresholds) / len(scores.frauds)
    false_positive_rate = scores.false_positives(thresholds) / len(scores.legitimate)
    saved = _money_saved(fraud, score, amount, review_cost)
    lines = {
        "pr": (recall, scores.precision(thresholds)),
        "roc": (np.append(0, false_positive_rate), np.append(0, recall)),
        "calibration": _calibration(fraud, score),
        "money": (THRESHOLDS, saved),
    }
    drawn = {name: np.round(line, DECIMALS).tolist() for name, line in lines.items()}
    return drawn | {"thresholds": _by_threshold(scores, saved)}


def _falling_thresholds(scores: SortedScores) -> np.ndarray:
    """Spread over both classes' scores, so that neither axis has a long straight stretch."""
    quantiles = [
        ordered[np.linspace(0, len(ordered) - 1, POINTS_PER_CLASS).astype(int)]
        for ordered in (scores.frauds, scores.legitimate)
    ]
    return np.unique(np.concatenate(quantiles))[::-1]


def _calibration(fraud: np.ndarray, score: np.ndarray) -> Curve:
    """The fraud rate against the mean score, for each bin with enough rows, or else for the fullest."""
    bins = CALIBRATION_EDGES.searchsorted(score)
    rows = np.bincount(bins)
    shown = rows >= min(MIN_BIN_ROWS, rows.max())
    mean_score = np.bincount(bins, score)[shown] / rows[shown]
    fraud_rate = np.bincount(bins, fraud)[shown] / rows[shown]
    return mean_score, fraud_rate


def _money_saved(fraud: np.ndarray, score: np.ndarray, amount: np.ndarray, review_cost: float) -> np.ndarray:
    """The money caught less the cost of reviews, by threshold. A currency without a rate is in neither."""
    gain = np.where(np.isnan(amount), 0, fraud * plausible_amounts(amount).clip(0) - review_cost)
    passed = THRESHOLDS.searchsorted(score, "right")
    return suffix_sums(np.bincount(passed, gain, len(THRESHOLDS) + 1))[1:]


def _by_threshold(scores: SortedScores, saved: np.ndarray) -> list[dict[str, float | None]]:
    caught = scores.true_positives(THRESHOLDS)
    alerts = caught + scores.false_positives(THRESHOLDS)
    return [
        {
            "threshold": threshold,
            "alerts": int(alerts[at]),
            "precision": round(float(caught[at] / alerts[at]), DECIMALS) if alerts[at] else None,
            "recall": round(float(caught[at] / len(scores.frauds)), DECIMALS),
            "money_saved": round(float(saved[at])),
        }
        for at, threshold in enumerate(THRESHOLDS.tolist())
    ]

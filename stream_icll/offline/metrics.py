"""How good a run's scores and alerts were."""

from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY
from stream_icll.settings import AlertSettings, Roles


@dataclass
class Results(Columns):
    """Every scored transaction, beside the truth."""

    fraud: np.ndarray  # 1, 0, or -1 where it never became known
    score: np.ndarray
    alert: np.ndarray
    amount: np.ndarray
    day: np.ndarray
    entity: np.ndarray  # the first kind's hash, or 0

    def judged(self) -> "Results":
        """Rows without a label are left out, unless only frauds have one."""
        unknown = self.fraud < 0
        judged = self[~unknown] if unknown.any() and (self.fraud == 0).any() else self
        return Results.of(judged, fraud=judged.fraud == 1, amount=np.nan_to_num(np.abs(judged.amount)))


def day_of(time: np.ndarray) -> np.ndarray:
    return (time // DAY).astype(np.int32)


def ranking_metrics(fraud: np.ndarray, score: np.ndarray) -> tuple[float | None, float | None]:
    """Average precision and ROC AUC, as scikit-learn defines them, whose import takes longer than a small backtest."""
    frauds, others = np.sort(score[fraud]), np.sort(score[~fraud])
    if not (len(frauds) and len(others)):
        return None, None
    below, up_to = np.searchsorted(others, frauds), np.searchsorted(others, frauds, "right")
    caught = len(frauds) - np.searchsorted(frauds, frauds)
    precision, area = caught / (caught + len(others) - below), (below + up_to) / 2 / len(others)
    return float(precision.mean()), float(area.mean())


def daily_precision(results: Results, k: int) -> float | None:
    """The share of each day's k most suspect entities that had a fraud on that day, averaged over the days."""
    shares = []
    for rows in np.split(np.arange(len(results)), np.flatnonzero(np.diff(results.day)) + 1):
        entity = results.entity[rows]
        ranked = entity[np.argsort(-results.score[rows])]
        top: dict[int, None] = {}
        while len(top) < k and len(ranked):
            top, ranked = top | dict.fromkeys(filter(None, ranked[:k].tolist())), ranked[k:]
        if top:
            shares.append(np.isin(np.array(list(top)[:k], np.uint64), entity[results.fraud[rows]]).mean())
    return float(np.mean(shares)) if shares else None


def alert_metrics(results: Results, review_cost: float) -> dict[str, float | None]:
    fraud, alert, amount = results.fraud, results.alert, results.amount
    hits, alerts, frauds = (int(np.count_nonzero(rows)) for rows in (fraud & alert, alert, fraud))
    caught = float(amount[fraud & alert].sum(dtype=float))
    return {
        "frauds": frauds,
        "alerts": alerts,
        "precision": hits / alerts if alerts else None,
        "recall": hits / frauds if frauds else None,
        "predicted_over_actual": float(results.score.sum(dtype=float)) / frauds if frauds else None,
        "money_caught": caught,
        "money_missed": float(amount[fraud & ~alert].sum(dtype=float)),
        "money_saved": caught - review_cost * alerts,
    }


def summarise(results: Results, roles: Roles, alerts: AlertSettings) -> dict[str, float | None]:
    precision, area = ranking_metrics(results.fraud, results.score)
    figures = {"average_precision": precision, "roc_auc": area, **alert_metrics(results, alerts.review_cost)}
    if roles.entity:
        figures["top_k_precision"] = daily_precision(results, alerts.top_k)
    return {name: value for name, value in figures.items() if roles.amount or not name.startswith("money")}

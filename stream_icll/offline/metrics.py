"""How good a run's scores and alerts were."""

from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.totals import estimated_totals
from stream_icll.schema.actions import Action
from stream_icll.schema.history import has_label
from stream_icll.schema.outcomes import UNKNOWN
from stream_icll.settings import AlertSettings, Roles


@dataclass
class Results(Columns):
    """Every scored transaction, beside the truth."""

    fraud: np.ndarray  # as in a `Chunk`
    score: np.ndarray
    alert: np.ndarray
    amount: np.ndarray  # negative for a refund, 0 if it is missing, and NaN in a currency that has no rate
    time: np.ndarray
    entity: np.ndarray  # the first kind's hash, or 0
    action: np.ndarray
    warming_up: np.ndarray

    def judged(self, *, labels_cover: bool) -> "Results":
        """The rows to take metrics on, with `fraud` as a boolean.

        Those without a label are left out if the labels cover the history, and otherwise count as legitimate.
        """
        is_judged = has_label(self.fraud) if labels_cover else self.fraud != UNKNOWN
        kept = self if is_judged.all() else self[is_judged]
        return Results.of(kept, fraud=kept.fraud == 1)

    def money(self, rows: np.ndarray) -> float:
        """In the payments among these."""
        return float(self.amount[rows & (self.amount > 0)].sum(dtype=float))

    def reviews(self) -> int:
        """The alerts whose cost is set against that money."""
        return int(np.count_nonzero(self.alert & (self.action != Action.HOLD_OUT) & ~np.isnan(self.amount)))


class SortedScores:
    """Each class's scores in rising order, to count those at or above any thresholds."""

    def __init__(self, fraud: np.ndarray, score: np.ndarray) -> None:
        self.frauds = np.sort(score[fraud])
        self.legitimate = np.sort(score[~fraud])

    @property
    def has_both_classes(self) -> bool:
        return len(self.frauds) > 0 and len(self.legitimate) > 0

    def true_positives(self, thresholds: np.ndarray) -> np.ndarray:
        return len(self.frauds) - self.frauds.searchsorted(thresholds)

    def false_positives(self, thresholds: np.ndarray) -> np.ndarray:
        return len(self.legitimate) - self.legitimate.searchsorted(thresholds)

    def precision(self, thresholds: np.ndarray) -> np.ndarray:
        true_positives = self.true_positives(thresholds)
        return true_positives / (true_positives + self.false_positives(thresholds))

    def average_precision(self) -> float:
        """The mean of the precision at each fraud's score."""
        return float(self.precision(self.frauds).mean())

    def roc_auc(self) -> float:
        """The probability that a fraud scores above a legitimate row, with a tie counting half."""
        below = self.legitimate.searchsorted(self.frauds)
        below_or_tied = self.legitimate.searchsorted(self.frauds, "right")
        return float(np.mean((below + below_or_tied) / 2 / len(self.legitimate)))


def ranking_metrics(fraud: np.ndarray, score: np.ndarray) -> tuple[float | None, float | None]:
    """Average precision and ROC AUC; None where a class is absent.

    They are as scikit-learn defines them, whose import takes longer than a small backtest.
    """
    scores = SortedScores(fraud, score)
    if not scores.has_both_classes:
        return None, None
    return scores.average_precision(), scores.roc_auc()


def daily_precision(results: Results, k: int) -> float | None:
    """The share of each day's k most suspect entities that had a fraud on that day, averaged over the days."""
    day_starts = np.flatnonzero(np.diff(results.time // DAY)) + 1
    shares = []
    for rows in np.split(np.arange(len(results)), day_starts):
        entities = results.entity[rows]
        suspects = _first_distinct(entities[np.argsort(-results.score[rows])], k)
        if len(suspects):
            shares.append(np.isin(suspects, entities[results.fraud[rows]]).mean())
    return float(np.mean(shares)) if shares else None


def _first_distinct(entities: np.ndarray, k: int) -> np.ndarray:
    """The first k different entities, passing over the 0 of a row that has none."""
    distinct: dict[int, None] = {}
    for start in range(0, len(entities), k):  # k at a time, since most of a day's rows are never needed
        distinct |= dict.fromkeys(entity for entity in entities[start : start + k].tolist() if entity)
        if len(distinct) >= k:
            break
    return np.array(list(distinct)[:k], np.uint64)


def alert_metrics(results: Results, review_cost: float) -> dict[str, float | None]:
    """What the alerts caught, missed and cost, in results that have been `judged`."""
    caught = results.fraud & results.alert
    missed = results.fraud & ~results.alert
    frauds = int(np.count_nonzero(results.fraud))
    alerts = int(np.count_nonzero(results.alert))
    true_positives = int(np.count_nonzero(caught))
    held_out = results.action == Action.HOLD_OUT
    money_caught = results.money(caught & ~held_out)
    return {
        "frauds": frauds,
        "alerts": alerts,
        "precision": true_positives / alerts if alerts else None,
        "recall": true_positives / frauds if frauds else None,
        "predicted_over_actual": float(results.score.sum(dtype=float)) / frauds if frauds else None,
        "money_caught": money_caught,
        "money_missed": results.money(missed),
        "money_saved": money_caught - review_cost * results.reviews(),
    }


def _blocking_metrics(results: Results) -> dict[str, float | None]:
    blocked = results.action == Action.BLOCK
    held_out = results.action == Action.HOLD_OUT
    return {
        "blocked": int(np.count_nonzero(blocked)),
        "blocked_legitimate": int(np.count_nonzero(blocked & ~results.fraud)),
        "held_out": int(np.count_nonzero(held_out)),
        "money_lost_to_holdout": results.money(held_out & results.fraud),
    }


def beside_estimates(
    results: Results, monitor: Monitor, roles: Roles, review_cost: float
) -> dict[str, dict[str, float | None]]:
    """The truth, and what the service would have estimated without the labels that it never got."""
    truth = alert_metrics(results, review_cost) | {"fraud_rate": float(results.fraud.mean())}
    estimates = estimated_totals(monitor.snapshot())
    caught = estimates.pop("money_caught")
    if roles.amount:
        estimates["money_saved"] = caught and caught.less(review_cost * results.reviews())
    unknown = (None, None, None)
    return {
        name: dict(
            zip(("truth", "estimate", "low", "high"), (truth[name], *(estimate or unknown)), strict=True)
        )
        for name, estimate in estimates.items()
    }


def summarise(results: Results, roles: Roles, alerts: AlertSettings) -> dict[str, float | None]:
    """Every metric that the stream's columns allow: money needs an amount, and the top k an entity."""
    average_precision, roc_auc = ranking_metrics(results.fraud, results.score)
    metrics = {"average_precision": average_precision, "roc_auc": roc_auc}
    metrics |= alert_metrics(results, alerts.review_cost)
    refunds = results.amount[results.fraud & (results.amount < 0)]
    if len(refunds):
        metrics["money_in_fraudulent_refunds"] = -float(refunds.sum(dtype=float))
    if roles.entity:
        metrics["top_k_precision"] = daily_precision(results, alerts.top_k)
    if alerts.block_above is not None:
        metrics |= _blocking_metrics(results)
    if not roles.amount:
        metrics = {name: value for name, value in metrics.items() if not name.startswith("money")}
    return metrics

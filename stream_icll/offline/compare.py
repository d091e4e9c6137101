"""Several treatments of the imbalance, run on one pass of features."""

import time
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from stream_icll.engine.detector import Detector, Step
from stream_icll.engine.journal_entry import touches_fraud
from stream_icll.engine.records import Examples, Judged
from stream_icll.model.model import Model
from stream_icll.offline.metrics import Results, alert_metrics, ranking_metrics
from stream_icll.settings import METHODS, AlertSettings, ModelSettings

BLOCKS, LEVELS, DRAWS = 200, 500, 1_000  # of the bootstrap
SEED_NOISE = 0.01  # of average precision: another seed moves it this much, which the bootstrap cannot see


class Shadow:
    """Another model, fed what a detector's own model is fed."""

    def __init__(self, name: str, settings: ModelSettings, alerts: AlertSettings, rows: int) -> None:
        self.name, self.model = name, Model(replace(settings, **METHODS[name]), alerts)
        self.score, self._margin = np.empty((2, rows), np.float32)
        self.alert, self._seconds = np.empty(rows, bool), 0.0
        self._places: list[np.ndarray] = []  # in the ledger, of each row of the history

    @property
    def seconds(self) -> float:
        """Of scoring, learning and refreshing."""
        return self._seconds + self.model.fitting_seconds

    def follow(self, step: Step, detector: Detector) -> None:
        began, lesson = time.thread_time(), step.lesson
        at = lesson.changes.place[touches_fraud(lesson.changes)]
        frauds = Examples.of(
            lesson.frauds, score=self.score[at].astype(float), margin=self._margin[at].astype(float)
        )

        def score() -> tuple[Judged, Examples]:
            entries = lesson.entries
            rows = Judged.of(entries, **vars(self.model.assess(entries.key, step.features, entries.amount)))
            self.score[entries.place], self._margin[entries.place] = rows.score, rows.margin
            self.alert[entries.place] = rows.alert
            return rows, self.model.window.sample(rows, step.features)

        self.model.around(score, lesson.changes, frauds, lesson.entries.time, lesson.settled)
        self.model.refresh(detector.featurizer.features, wait=True)
        self._places.append(step.answers.place)
        self._seconds += time.thread_time() - began

    def results(self, of_detector: Results) -> Results:
        at = np.concatenate(self._places)
        return Results.of(of_detector, score=self.score[at], alert=self.alert[at])


def rank(
    shadows: list[Shadow], results: dict[str, Results], review_cost: float | None
) -> list[dict[str, Any]]:
    """Best first. A method is within noise of the best if the 95% interval of their difference reaches zero."""
    rows: list[dict[str, Any]] = []
    draws = {}
    for shadow in shadows:
        judged = results[shadow.name]
        precision = ranking_metrics(judged.fraud, judged.score)[0] or 0.0
        draws[shadow.name] = precision + bootstrap(judged.fraud, judged.score, shadow.model.settings.seed)
        saved = None if review_cost is None else alert_metrics(judged, review_cost)["money_saved"]
        rows.append(
            {
                "method": shadow.name,
                "average_precision": precision,
                "interval": np.quantile(draws[shadow.name], [0.025, 0.975]).clip(0, 1).tolist(),
                "money_saved": saved,
                "rows_per_second": round(len(shadow.score) / shadow.seconds),
            }
        )
    rows.sort(key=itemgetter("average_precision"), reverse=True)
    best = rows[0]
    for row in rows:
        least_lead = np.quantile(draws[best["method"]] - draws[row["method"]], 0.025)
        close = best["average_precision"] - row["average_precision"] < SEED_NOISE
        row["within_noise"] = bool(least_lead <= 0 or close)
    return rows


def bootstrap(fraud: np.ndarray, score: np.ndarray, seed: int) -> np.ndarray:
    """Draws of average precision less its estimate. One seed gives every method the same draws, so they pair.

    Stretches of time are drawn rather than rows, because frauds come in clumps.
    """
    edges = np.unique(np.quantile(score[fraud], np.linspace(0, 1, LEVELS), method="lower"))
    cell = (
        np.arange(len(score)) * BLOCKS // len(score) * (len(edges) + 1)
        + len(edges)
        - np.searchsorted(edges, score, "right")
    )
    drawn = np.random.default_rng(seed).multinomial(BLOCKS, np.full(BLOCKS, 1 / BLOCKS), DRAWS)
    drawn = np.vstack([np.ones(BLOCKS), drawn])
    frauds, rows = (
        drawn @ np.bincount(c, minlength=BLOCKS * (len(edges) + 1)).reshape(BLOCKS, -1)
        for c in (cell[fraud], cell)
    )
    precision = frauds.cumsum(axis=1) / rows.cumsum(axis=1).clip(1)
    figures = (frauds * precision).sum(axis=1) / frauds.sum(axis=1).clip(1)
    return figures[1:] - figures[0]


def severity(frauds: int, legitimate: int) -> str:
    """
    >>> severity(492, 284_315)
    'extreme'
    """
    share = frauds / (frauds + legitimate)
    return next(
        word
        for word, least in [("mild", 0.2), ("moderate", 0.05), ("severe", 0.005), ("extreme", 0)]
        if share >= least
    )

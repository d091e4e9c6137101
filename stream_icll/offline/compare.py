"""Several treatments of the imbalance, run on one pass of features."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from stream_icll.decisions.policy import Policy
from stream_icll.engine.detector import Detector, Step
from stream_icll.engine.records import ScoredTransactions
from stream_icll.model.examples import Examples, Feedback
from stream_icll.model.model import Model
from stream_icll.offline.metrics import Results, alert_metrics, ranking_metrics
from stream_icll.schema.actions import unblocked_action
from stream_icll.settings import METHODS, ModelSettings

# Of the bootstrap.
STRETCHES = 200  # of time, which are drawn
LEVELS = 500  # to which scores are rounded, so that a draw is a matrix product and not a sort
DRAWS = 1_000

# Another seed moves average precision too, which the bootstrap cannot see. On a history with few frauds it moves it
# far, so it is measured there, by running the first methods again.
LEAST_LEAD = 0.01
FEW_FRAUDS = 5_000
REPEATED_METHODS = 2
REPEATS = 4  # of each


class Shadow:
    """Another model and policy, fed what a detector's own are fed. Its store must number rows from 0."""

    def __init__(self, name: str, settings: ModelSettings, policy: Policy, rows: int) -> None:
        self.name = name
        self.model = Model(replace(settings, **METHODS[name]))
        self._policy = Policy(policy.settings, policy.blocker)
        # By row id.
        self.score = np.empty(rows, np.float32)
        self._margin = np.empty(rows, np.float32)
        self._dissent = np.empty(rows, np.float32)
        self._alert = np.empty(rows, bool)
        self._row_ids: list[np.ndarray] = []  # of each row of the history
        self._seconds = 0.0

    @property
    def seconds(self) -> float:
        """Of scoring, learning and refreshing."""
        return self._seconds + self.model.fitting_seconds

    def follow(self, step: Step, detector: Detector) -> None:
        began = time.thread_time()
        new = step.entry.transactions
        labels = step.entry.labels
        earlier_labels, later_labels = self._own_feedback(step).split(len(new))

        self.model.learn_before(earlier_labels, new.time, labels.until)
        scores = self.model.assess(step.features, new.amount)
        decisions = self._policy.decide(new.key, scores, new.amount)
        self._policy.record(new.key, scores, decisions)
        examples = self.model.window.sample(
            ScoredTransactions.of(new, scores=scores, decisions=decisions).as_examples(step.features)
        )
        self.model.learn_after(later_labels, len(new), examples, labels.until)
        if self.model.refresh(detector.featurizer.features, wait=True):
            self._policy.tune(self.model.curve)

        self.score[new.row_id] = scores.score
        self._margin[new.row_id] = scores.margin
        self._dissent[new.row_id] = scores.dissent
        self._alert[new.row_id] = decisions.alert
        self._row_ids.append(step.answers.row_id)
        self._seconds += time.thread_time() - began

    def _own_feedback(self, step: Step) -> Feedback:
        """The step's labels, with the scores that this model gave their frauds."""
        labels = step.entry.labels
        feedback = labels.for_model()
        row_ids = labels.changes.transactions.row_id[feedback.updates.touch_fraud]
        score = self.score[row_ids].astype(float)
        margin = self._margin[row_ids].astype(float)
        action = unblocked_action(self._alert[row_ids])
        return Feedback(
            feedback.updates,
            Examples.of(
                feedback.frauds, score=score, margin=margin, dissent=self._dissent[row_ids], action=action
            ),
        )

    def results(self, of_detector: Results) -> Results:
        row_ids = np.concatenate(self._row_ids)
        return Results.of(of_detector, score=self.score[row_ids], alert=self._alert[row_ids])


def repeats(methods: Sequence[str], settings: ModelSettings, frauds: int) -> list[tuple[str, ModelSettings]]:
    """What to run besides each method, to see how much the seed matters."""
    if len(methods) < 2 or frauds >= FEW_FRAUDS:
        return []
    seeds = range(settings.seed + 1, settings.seed + 1 + REPEATS)
    return [(name, replace(settings, seed=seed)) for name in methods[:REPEATED_METHODS] for seed in seeds]


class SeedNoise(NamedTuple):
    """The standard deviation of average precision among runs of one method, pooled over the methods."""

    deviation: float
    degrees_of_freedom: int


def _average_precision(judged: Results) -> float:
    average_precision, _ = ranking_metrics(judged.fraud, judged.score)
    return average_precision or 0.0


def seed_noise(runs: Sequence[tuple[str, Results]]) -> SeedNoise:
    by_method = defaultdict(list)
    for name, judged in runs:
        by_method[name].append(_average_precision(judged))
    freedom = max(len(runs) - len(by_method), 1)
    squares = sum(len(each) * np.var(each) for each in by_method.values())
    return SeedNoise(float(np.sqrt(squares / freedom)), freedom)


def rank(
    shadows: list[Shadow], results: dict[str, Results], review_cost: float | None, noise: SeedNoise
) -> list[dict[str, Any]]:
    """Best first. A method is within noise of the best if the 95% interval of their difference reaches zero.

    That allows for other rows, by the bootstrap, and for other seeds, by their `seed_noise`.
    """
    rng = np.random.default_rng(0)
    rows: list[dict[str, Any]] = []
    draws = {}
    for shadow in shadows:
        judged = results[shadow.name]
        precision = _average_precision(judged)
        draws[shadow.name] = precision + bootstrap(judged.fraud, judged.score, shadow.model.settings.seed)
        draws[shadow.name] += noise.deviation * rng.standard_t(noise.degrees_of_freedom, DRAWS)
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
        close = best["average_precision"] - row["average_precision"] < LEAST_LEAD
        row["within_noise"] = bool(least_lead <= 0 or close)
    return rows


def bootstrap(fraud: np.ndarray, score: np.ndarray, seed: int) -> np.ndarray:
    """Draws of average precision less its estimate. One seed gives every method the same draws, so they pair.

    Stretches of time are drawn rather than rows, because frauds come in clumps.
    """
    edges = np.unique(np.quantile(score[fraud], np.linspace(0, 1, LEVELS), method="lower"))
    levels = len(edges) + 1
    level = len(edges) - np.searchsorted(edges, score, "right")  # the highest scores first
    stretch = np.arange(len(score)) * STRETCHES // len(score)
    cell = stretch * levels + level
    drawn = np.random.default_rng(seed).multinomial(STRETCHES, np.full(STRETCHES, 1 / STRETCHES), DRAWS)
    drawn = np.vstack([np.ones(STRETCHES), drawn])  # the first is the history as it is

    def by_draw_and_level(cells: np.ndarray) -> np.ndarray:
        return drawn @ np.bincount(cells, minlength=STRETCHES * levels).reshape(STRETCHES, levels)

    frauds = by_draw_and_level(cell[fraud])
    rows = by_draw_and_level(cell)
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

"""The learning half of the detector: from features to scores, and from labels to better ones."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from stream_icll.decisions.policy import Policy
from stream_icll.engine.journal_entry import touches_fraud
from stream_icll.engine.records import Assessments, Changes, Examples, Scored
from stream_icll.features.featurizer import Feature
from stream_icll.icll.layers import Classifiers, Layers, Odds
from stream_icll.imbalance.samplers import Rows
from stream_icll.model.calibration import Calibration
from stream_icll.model.refresh import Fit, as_rows, refit
from stream_icll.model.schedule import Schedule
from stream_icll.model.window import Window
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings, ModelSettings

log = logging.getLogger(__name__)
S = TypeVar("S", bound=Scored)

FIRST_FIT, WARM = 3, 10  # frauds
# The beginnings of the names of settings that a fit depends on.
_FITTED_BY = ("layer", "learner", "sampler", "cost", "loss", "fraud_share", "batch", "class", "focal")


@dataclass
class Pending:
    """A refresh under way, and what it will have missed."""

    fit: Future[Fit]
    lag: int  # rows after which it is swapped in, when the stream can wait
    missed: list[Rows] = field(default_factory=list)


class Model:
    def __init__(
        self, settings: ModelSettings, alerts: AlertSettings, classifiers: Classifiers = (None, None)
    ) -> None:
        self.settings, self.window, self.policy = settings, Window(settings), Policy(alerts)
        self.fit: Fit | None = None
        self.rows = self.version = self.last_version = self.failures = 0
        self.now = -np.inf  # every label known before this time has been applied
        self.fitting_seconds = 0.0
        self.schedule = Schedule()
        self._blank = Layers(settings, classifiers)
        self._pending: Pending | None = None
        self._rng = np.random.default_rng(settings.seed)

    @property
    def warming_up(self) -> bool:
        return self.fit is None or self.fit.frauds < WARM

    def score(self, features: np.ndarray, amount: Any) -> tuple[np.ndarray, Odds]:
        """Of each row of a matrix, or of a single row."""
        if self.fit is None:
            rate = np.full(features.shape[:-1], self.window.fraud_rate)
            return rate, Odds(rate * np.nan, np.ones_like(rate), rate)
        odds = self.fit.layers.odds(features, amount)
        return self.fit.calibration(odds.margin), odds

    def assess(self, key: np.ndarray, features: np.ndarray, amount: np.ndarray) -> Assessments:
        (score, odds), rough = self.score(features, amount), self.warming_up
        return Assessments(
            score=score,
            alert=np.zeros(len(key), bool) if rough else self.policy.decide(key, score, amount),
            warming_up=np.full(len(key), rough),
            margin=odds.margin * np.nan if rough else odds.margin,
            layer1=odds.layer1.astype(np.float32),
            layer2=odds.layer2.astype(np.float32),
            version=np.full(len(key), self.version, np.int32),
        )

    def around(
        self,
        score: Callable[[], tuple[S, Examples]],
        changes: Changes,
        frauds: Examples,
        time: np.ndarray,
        settled: float,
    ) -> tuple[S, Examples]:
        """Score a batch at these times: after the labels that are older than all of it, and before the others.

        `score` returns the batch, and those of its rows that were drawn for the window.
        """
        early = np.count_nonzero(changes.before == 0) if len(time) else 0
        early_frauds = np.count_nonzero(touches_fraud(changes)[:early]) if early else 0
        if early:
            self._learn(changes[:early], frauds[:early_frauds], min(time.min(), settled))
        scored, examples = score()
        self.rows, self.now = self.rows + len(scored), max(self.now, settled)
        self.schedule.rows += len(scored)
        if len(scored) and not scored.warming_up[0]:
            self.policy.record(scored.key, scored.score, scored.alert)
        self.window.add(examples)
        self._learn(changes[early:], frauds[early_frauds:], settled)
        if len(self.window.rows) > self.settings.window:
            self.window.slide(self.now)
        return scored, examples

    def _learn(self, changes: Changes, frauds: Examples, now: float) -> None:
        """Take in labels, and teach the layers all that is known before `now`."""
        if len(changes) or len(frauds):
            self.window.update(changes, frauds)
        ripe, weight = self.window.ripen(now)
        surprise = 0.0
        if len(frauds):
            confirmed = frauds.status == Status.FRAUD
            surprise, frauds = float(np.abs(confirmed - frauds.score).sum()), frauds[confirmed]
        self.schedule.record(len(ripe) + len(frauds), float(weight.sum()), surprise)
        if (self.fit or self._pending) and self.settings.incremental and (len(ripe) or len(frauds)):
            rows = Rows.concat([as_rows(ripe, weight), as_rows(frauds, np.ones(len(frauds)))])
            rows = rows[self._rng.permutation(len(rows))]
            if self.fit:
                self.fit.layers.learn(rows, self._rng)
            if self._pending:
                self._pending.missed.append(rows)

    def rows_until_swap(self) -> float:
        return max(1, self._pending.lag - self.schedule.rows) if self._pending else np.inf

    def refresh(self, features: Sequence[Feature], *, wait: bool, aside: bool = True) -> bool:
        """Start a refresh if one is due, and return whether one was swapped in.

        With `wait` the swap comes at a fixed point of the stream, so that speed cannot change a score.
        """
        if self._pending is None and self.schedule.is_due(self.now, len(self.window.rows), self.warming_up):
            self._start(features, self.now, aside)
        pending = self._pending
        if pending is None or not (self.schedule.rows >= pending.lag if wait else pending.fit.done()):
            return False
        self._pending = None
        try:
            fit = pending.fit.result()
            if pending.missed:
                fit.layers.learn(Rows.concat(pending.missed), self._rng)
        except Exception:
            if not aside:
                raise
            log.exception("A refresh failed; version %d keeps serving", self.version)
            self.failures += 1
            return False
        self.fit, self.policy.tuned = fit, fit.threshold
        self.version = self.last_version = self.last_version + 1
        self.fitting_seconds += fit.seconds
        return True

    def _start(self, features: Sequence[Feature], now: float, aside: bool) -> None:
        self.window.slide(now)
        weight = self.window.weights(now)
        examples, weight = self.window.rows[weight > 1e-3], weight[weight > 1e-3]
        fraud, burst = examples.status == Status.FRAUD, self.schedule.in_burst and not self.warming_up
        delay = float(self.window.delays.quantile(0.5))
        lag = self.schedule.lag(now, delay) if aside and not self.warming_up else 0
        self.schedule = self.schedule.restarted(
            now, float(((1 - examples.score) * weight)[fraud].sum()), float(weight.sum())
        )
        if fraud.sum() < FIRST_FIT or fraud.all() or not features:
            return
        layers = (self.fit.layers if self.fit else self._blank).clone()
        seed = (self.settings.seed, self.last_version)
        job = partial(refit, layers, examples, weight, list(features), self.policy.settings.beta, seed, burst)
        worker = ThreadPoolExecutor(1, "refresh")
        self._pending = Pending(worker.submit(job), lag)
        worker.shutdown(wait=False)

    def summary(self) -> StateDict:
        assert self.fit
        sizes = {"window": len(self.window.rows), "frauds": self.fit.frauds}
        return {"version": self.version, **sizes, **self.fit.layers.summary()}

    def state(self) -> StateDict:
        schedule = asdict(self.schedule) | ({"surprise": np.inf} if self._pending else {})
        state = {
            "window": self.window.state(),
            "policy": self.policy.state(),
            "version": self.version,
            "schedule": schedule,
            "rows": self.rows,
            "now": self.now,
        }
        if self.fit:
            fit = vars(self.fit) | {"layers": self.fit.layers.state()}
            state |= {"fit": fit, "recipe": self._recipe()}
        return state

    def restore(self, state: StateDict, features: Sequence[Feature]) -> None:
        self.rows, self.now = state["rows"], state["now"]
        self.window.restore(state["window"])
        self.policy.restore(state["policy"])
        if "fit" in state and state["fit"]["layers"] and state["recipe"] == self._recipe():
            fit, layers = state["fit"], self._blank.clone()
            layers.restore(fit["layers"])
            self.fit = Fit(**fit | {"layers": layers, "calibration": Calibration(*fit["calibration"])})
        elif "fit" in state:
            log.info("Relearning the layers from the window")
            self.schedule.hurry()
            self.refresh(features, wait=True)
        self.version = self.last_version = state["version"]
        self.schedule = Schedule(**state["schedule"])

    def _recipe(self) -> StateDict:
        return {name: value for name, value in asdict(self.settings).items() if name.startswith(_FITTED_BY)}

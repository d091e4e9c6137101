"""The learning half of the detector: from features to scores, and from labels to better ones."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from stream_icll.columns import widen
from stream_icll.durations import DAY
from stream_icll.features.listing import Feature
from stream_icll.icll.layers import Classifiers, Layers, Odds
from stream_icll.imbalance.samplers import Rows
from stream_icll.model.blend import Blend
from stream_icll.model.calibration import Calibration
from stream_icll.model.examples import Examples, Feedback, Scores
from stream_icll.model.novelty import Novelty
from stream_icll.model.refresh import Fit, ThresholdCurve, as_rows, refit
from stream_icll.model.schedule import Schedule
from stream_icll.model.selection import in_spans, stands_for
from stream_icll.model.surges import Surges
from stream_icll.model.window import Window
from stream_icll.schema.labels import NO_FEED, Status
from stream_icll.serialization import StateDict
from stream_icll.settings import ModelSettings

log = logging.getLogger(__name__)

FRAUDS_TO_FIT = 3  # a rough ranking is better than a constant
FRAUDS_TO_WARM_UP = 10  # with fewer, scores are too erratic to raise alerts on
FRAUDS_TO_HAND_OVER = 20  # by which the layers have taken over from the novelty score
# Rows, after which the window is looked at without its labels; and then as they grow by half.
FIRST_SURVEY = 64
MOST_UNSURVEYED = 20_000
LEAST_WEIGHT = 1e-3  # of an example that is worth fitting to

# The settings that a fit depends on. A stored fit that was made with others is relearned.
_FITTED_BY = (
    *("layers", "learner", "sampler", "cost", "loss"),
    *("layer1_learner", "layer1_sampler", "layer1_cost", "layer1_loss"),
    *("fraud_share", "batch_size", "class_weight", "focal_alpha", "focal_gamma"),
)


@dataclass
class PendingRefresh:
    """A refresh under way, and what it will have missed."""

    fit: Future[Fit]
    lag: int  # rows after which it is swapped in, when the stream can wait
    missed: list[Rows] = field(default_factory=list)


class Model:
    """The layers, their calibration, and the window that refreshes them.

    For each batch, call `learn_before`, then `assess`, then `learn_after`; and `refresh` between batches.
    """

    def __init__(self, settings: ModelSettings, classifiers: Classifiers = (None, None)) -> None:
        self.settings = settings
        self.window = Window(settings)
        self.schedule = Schedule()
        self.fit: Fit | None = None
        self.rows = 0  # scored so far
        self.labels = 0  # learned so far
        self.fraud_labels = 0
        self.now = -np.inf  # every label known before this time has been applied
        self.version = 0
        self.last_version = 0  # the highest that any worker has had, or that was rolled back
        self.failures = 0
        self.fitting_seconds = 0.0
        self._unfitted = Layers(settings, classifiers)
        self._pending: PendingRefresh | None = None
        self._novelty: Novelty | None = None
        self._surges = Surges.none()
        self._surveyed_at = 0  # rows
        self._rng = np.random.default_rng(settings.seed)

    @property
    def warming_up(self) -> bool:
        return self.fit is None or self.fit.frauds < FRAUDS_TO_WARM_UP

    @property
    def is_fitting(self) -> bool:
        pending = self._pending  # read once, since another thread may be asking
        return pending is not None and not pending.fit.done()

    @property
    def curve(self) -> ThresholdCurve | None:
        """Of the last refresh in this process, for a policy to tune its threshold on."""
        return self.fit.curve if self.fit else None

    def score(self, features: np.ndarray, amount: Any) -> tuple[np.ndarray, Odds, Any]:
        """Of each row of a matrix, or of a single row. Also returns the layers' odds and the deep trees' dissent."""
        fit = self.fit
        if fit is None:
            score = expit(self._novelty_margin(features))
            return score, Odds(np.full_like(score, np.nan), np.ones_like(score), score), np.nan
        odds = fit.layers.odds(features, amount)
        margin = odds.margin
        dissent: Any = np.nan
        if fit.blend.trees:
            dissent = fit.blend.dissent(features, odds)
            margin = margin + fit.blend.say * np.where(np.isnan(dissent), 0, dissent)
        if self._novelty:
            share = (1 - fit.frauds / FRAUDS_TO_HAND_OVER) ** 2
            margin = margin + share * (self._novelty_margin(features) - margin)
        return fit.calibration(margin), odds, dissent

    def _novelty_margin(self, features: np.ndarray) -> np.ndarray:
        if self._novelty:
            return self._novelty.margin(features, self.window.fraud_rate)
        return np.full(features.shape[:-1], logit(self.window.fraud_rate))

    def assess(self, features: np.ndarray, amount: np.ndarray) -> Scores:
        score, odds, dissent = self.score(features, amount)
        return Scores(
            score=np.maximum(score, self._surges.floors(features).max(axis=1, initial=0)),
            margin=np.full(len(score), np.nan) if self.warming_up else odds.margin,
            dissent=np.full(len(score), dissent, np.float32),
            layer1=odds.layer1.astype(np.float32),
            layer2=odds.layer2.astype(np.float32),
            version=np.full(len(score), self.version, np.int32),
            warming_up=np.full(len(score), self.warming_up),
        )

    def contributions(self, features: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """By row and feature: how much it does to raise the score, in no particular unit."""
        contributions = np.zeros(features.shape)
        if self.fit:
            known = self.fit.layers.contributions(features, amount)
            contributions[:, : known.shape[1]] = known
        elif self._novelty:
            contributions[:, self._novelty.columns] = self._novelty.contributions(features)
        floors = self._surges.floors(features)
        if floors.any():
            is_decisive = floors > self.score(features, amount)[0][:, None]
            contributions[:, self._surges.columns] += is_decisive * (contributions.max() + 1)
        return contributions

    def learn_before(self, feedback: Feedback, time: np.ndarray, labels_until: float) -> None:
        """Learn from the labels that are older than all of a batch, whose rows have these times."""
        if len(feedback.updates):
            self._learn(feedback, min(time.min(), labels_until))

    def learn_after(self, feedback: Feedback, rows: int, sampled: Examples, labels_until: float) -> None:
        """Take in a batch of so many rows, of which the window has sampled these, and the remaining labels."""
        self.rows += rows
        self.schedule.rows += rows
        self.now = max(self.now, labels_until)
        self.window.add(sampled)
        self._learn(feedback, labels_until)
        if len(self.window.rows) > self.settings.window:
            self.window.slide(self.now)

    def rewind(self, now: float) -> None:
        """The clock has been taken back to this time."""
        self.now = min(self.now, now)
        self.schedule.began = min(self.schedule.began, now)
        self.window.reporting.heard.clip(max=now, out=self.window.reporting.heard)

    def _learn(self, feedback: Feedback, now: float) -> None:
        """Take in labels, and teach the layers all that is known before `now`."""
        frauds = feedback.frauds
        surprise = 0.0
        if len(feedback.updates) or len(frauds):
            self.window.update(feedback)
            self.labels += int(np.count_nonzero(feedback.updates.feed != NO_FEED))
        if len(frauds):
            confirmed = frauds.status == Status.FRAUD
            # A fraud that is taken back has been learned, whatever it had scored.
            is_retracted = (frauds.status == Status.WAITING) | (frauds.status == Status.DECLINED)
            surprise = float(np.where(is_retracted, 1, np.abs(confirmed - frauds.score)).sum())
            frauds = frauds[confirmed]
            self.fraud_labels += len(frauds)
        legitimate, weight = self.window.release(now)
        self.schedule.record(len(legitimate) + len(frauds), float(weight.sum()), surprise)
        if self.settings.incremental and (self.fit or self._pending) and (len(legitimate) or len(frauds)):
            self._teach(Examples.concat([legitimate, frauds]), np.append(weight, stands_for(frauds)), now)

    def _teach(self, examples: Examples, weight: np.ndarray, now: float) -> None:
        taught = np.flatnonzero(self.window.teaches_at_once(examples, now))
        if not len(taught):
            return
        rows = as_rows(examples, weight)[self._rng.permutation(taught)]
        if self.fit:
            self.fit.layers.learn(rows, self.schedule.is_wary, self._rng)
        if self._pending:
            self._pending.missed.append(rows)

    def rows_until_swap(self) -> float:
        return max(1, self._pending.lag - self.schedule.rows) if self._pending else np.inf

    def refresh(self, features: Sequence[Feature], *, wait: bool, background: bool = True) -> bool:
        """Start a refresh if one is due, and return whether one was swapped in.

        With `wait` the swap comes at a fixed point of the stream, so that speed cannot change a score.
        Unless it is in the `background`, that point is now, and a failure is raised.
        """
        self.start_due_refresh(features, background=background)
        return self.swap_in(wait=wait, background=background)

    def start_due_refresh(self, features: Sequence[Feature], *, background: bool = True) -> None:
        if self.rows >= max(FIRST_SURVEY, min(1.5 * self._surveyed_at, self._surveyed_at + MOST_UNSURVEYED)):
            self._survey(features)
        if self._pending is None and self.schedule.is_due(self.now, len(self.window.rows), self.warming_up):
            self._start_refresh(features, background)

    def overdue_fit(self) -> Future[Fit] | None:
        """The one that `swap_in(wait=True)` would have to wait for."""
        pending = self._pending
        is_overdue = pending and self.schedule.rows >= pending.lag and not pending.fit.done()
        return pending.fit if pending and is_overdue else None

    def swap_in(self, *, wait: bool, background: bool = True) -> bool:
        pending = self._pending
        if pending is None:
            return False
        if not (self.schedule.rows >= pending.lag if wait else pending.fit.done()):
            return False
        self._pending = None
        try:
            fit = pending.fit.result()
            if pending.missed:
                fit.layers.learn(Rows.concat(pending.missed), self.schedule.is_wary, self._rng)
        except Exception:
            if not background:
                raise
            log.exception("A refresh failed; version %d keeps serving", self.version)
            self.failures += 1
            return False
        self.fit = fit
        self.last_version += 1
        self.version = self.last_version
        self.fitting_seconds += fit.seconds
        if fit.frauds >= FRAUDS_TO_HAND_OVER:
            self._novelty = None
        return True

    def _survey(self, features: Sequence[Feature]) -> None:
        """Fit what needs no labels."""
        self._surveyed_at = self.rows
        rows = self.window.rows
        usual = np.flatnonzero(rows.status != Status.FRAUD)
        if not len(usual) or not features:
            return
        # An attack may still be going on, or be waiting for its labels.
        wait = max(DAY, self.window.reporting.delays.quantile(0.5)) if self.fit else DAY
        settled = rows.time.max() - wait
        is_a_day_known = rows.time.min() < settled - DAY
        self._surges = Surges.fit(
            rows.features, usual[(rows.time[usual] < settled) & is_a_day_known], features
        )
        if self.fit is None or self.fit.frauds < FRAUDS_TO_HAND_OVER:
            rng = np.random.default_rng([self.settings.seed, self.rows])
            sample = widen(rows.features[usual], len(features))
            self._novelty = Novelty.fit(sample, 1 / rows.inclusion_probability[usual], features, rng)

    def _start_refresh(self, features: Sequence[Feature], background: bool) -> None:
        self.window.slide(self.now)
        weight = self.window.weights(self.now)
        examples = self.window.rows[weight > LEAST_WEIGHT]
        weight = weight[weight > LEAST_WEIGHT]
        fraud = examples.status == Status.FRAUD
        # A model that had no labels erred in ways that one which has them will not, so it cannot calibrate that one.
        examples.margin[in_spans(examples.time, self.window.reporting.outages)] = np.nan

        burst = self.schedule.in_burst and not self.warming_up
        lag = 0
        if background and not self.warming_up:
            lag = self.schedule.lag(self.now, float(self.window.reporting.delays.quantile(0.5)))
        surprise = float(((1 - examples.score) * weight)[fraud].sum())
        self.schedule = self.schedule.restarted(self.now, surprise, float(weight.sum()))
        if fraud.sum() < FRAUDS_TO_FIT or fraud.all() or not features:
            return

        layers = (self.fit.layers if self.fit else self._unfitted).clone()
        seed = (self.settings.seed, self.last_version)
        sees_alerts = self.window.sees_its_alerts(self.now)
        thread = ThreadPoolExecutor(1, "refresh")
        blend = self.fit.blend if self.fit else Blend()
        fit = thread.submit(
            refit,
            layers,
            examples,
            weight,
            list(features),
            seed,
            burst,
            sees_alerts,
            blend,
            self.fraud_labels,
        )
        thread.shutdown(wait=False)
        self._pending = PendingRefresh(fit, lag)

    def summary(self) -> StateDict:
        assert self.fit
        sizes = {"window": len(self.window.rows), "frauds": self.fit.frauds}
        return {"version": self.version, **sizes, **self.fit.layers.summary()}

    def state(self) -> StateDict:
        # A refresh that is under way is not stored, so it is due again at once.
        schedule = replace(self.schedule, surprise=np.inf) if self._pending else self.schedule
        return {
            "rows": self.rows,
            "labels": self.labels,
            "fraud_labels": self.fraud_labels,
            "now": self.now,
            "version": self.version,
            "window": self.window.state(),
            "schedule": asdict(schedule),
            "fit": self.fit and self._fit_state(self.fit),
        }

    def _fit_state(self, fit: Fit) -> StateDict:
        return {
            "settings": self._fitted_by(),
            "layers": fit.layers.state(),
            "calibration": fit.calibration._asdict(),
            "frauds": fit.frauds,
            "blend": fit.blend.state(),
        }

    def restore(self, state: StateDict, features: Sequence[Feature]) -> None:
        self.rows = state["rows"]
        self.labels = state["labels"]
        self.fraud_labels = state["fraud_labels"]
        self.now = state["now"]
        self.window.restore(state["window"])
        fit = state["fit"]
        if fit and fit["layers"] and fit["settings"] == self._fitted_by():
            layers = self._unfitted.clone()
            layers.restore(fit["layers"])
            self.fit = Fit(
                layers, Calibration(**fit["calibration"]), fit["frauds"], Blend.from_state(fit["blend"])
            )
        elif fit:
            log.info("Relearning the layers from the window")
            self.schedule.hurry()
            self.refresh(features, wait=True)
        self.version = state["version"]
        self.last_version = state["version"]
        self.schedule = Schedule(**state["schedule"])
        if self.rows >= FIRST_SURVEY:
            self._survey(features)

    def _fitted_by(self) -> StateDict:
        return {name: getattr(self.settings, name) for name in _FITTED_BY}

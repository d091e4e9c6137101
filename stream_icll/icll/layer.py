"""One layer: a learner behind resampling and cost weights, whose distortion of the odds is undone."""

from collections.abc import Sequence
from copy import copy
from math import log

import numpy as np

from stream_icll.features.featurizer import Feature
from stream_icll.icll.learners import Learner
from stream_icll.icll.space import Space
from stream_icll.imbalance.costs import Costs
from stream_icll.imbalance.samplers import Batches, Rows, Synthesiser, gains, resample
from stream_icll.serialization import StateDict
from stream_icll.settings import Cost, ModelSettings, Sampler

MEMORY = 200  # rare rows over which the current class ratio is judged


class Layer:
    def __init__(self, learner: Learner, sampler: Sampler, cost: Cost, settings: ModelSettings) -> None:
        self.learner, self.sampler, self.cost, self.settings = learner, sampler, cost, settings
        self.share, self.costs = settings.fraud_share, Costs()
        self.gain = np.ones(2)  # by class, as the learner was fitted
        self.recent = np.zeros((2, 2))  # weight by class, before and after resampling
        self._synthesiser: Synthesiser | None = None
        self._batches: Batches | None = None
        if sampler == "balanced":
            rare = max(1, round(settings.batch_size * self.share))
            self._batches, self.share = Batches(rare, settings.batch_size), rare / settings.batch_size

    def margin(self, features: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """Log-odds of the rare class in the stream as it is."""
        cost = np.log(self.costs.of_missing(amount)) if self.costs.usual_amount else log(self.costs.weight)
        return self.learner.margin(features) - (cost + log(self.gain[1] / self.gain[0]))

    def successor(self) -> "Layer":
        layer = copy(self)
        layer.learner = self.learner.successor()
        return layer

    def fit(
        self,
        rows: Rows,
        edges: np.ndarray,
        space: Space,
        features: Sequence[Feature],
        rng: np.random.Generator,
    ) -> None:
        if self.sampler in ("smote", "adasyn"):
            blendable = np.array([feature.is_quantity for feature in features])
            points, adaptive = space.points(rows.features), self.sampler == "adasyn"
            self._synthesiser = Synthesiser(rows, points, blendable, adaptive=adaptive)
        self.gain, self.recent = gains(self.sampler, rows.totals(), self.share), np.zeros((2, 2))
        sampled = self._resample(rows, self.gain, space, rng)
        self._follow(rows, sampled)
        self.costs = Costs.fit(self.cost, sampled, self.settings.class_weight)
        self.learner.fit(self.costs.apply(sampled), edges, [feature.name for feature in features], rng)

    def learn(self, rows: Rows, space: Space, rng: np.random.Generator) -> None:
        gain = gains(self.sampler, self.recent[0] + rows.totals(), self.share)
        sampled = self._resample(rows, gain, space, rng)
        if self._batches:
            sampled = self._batches.fill(sampled, rng)
        self._follow(rows, sampled)
        # The sampler follows the current rate, while the learner's odds stay on the scale that it was fitted on.
        self.learner.learn(self.costs.apply(sampled.scaled((self.gain / gain)[sampled.target * 1])), rng)

    def _resample(self, rows: Rows, gain: np.ndarray, space: Space, rng: np.random.Generator) -> Rows:
        if not self._synthesiser:
            return resample(self.sampler, rows, gain, rng)
        rare = rows[rows.target]
        return Rows.concat([rows, self._synthesiser.make(rare, space.points(rare.features), gain[1], rng)])

    def _follow(self, rows: Rows, sampled: Rows) -> None:
        recent = self.recent + np.array([rows.totals(), sampled.totals()])
        self.recent = recent * MEMORY / max(recent[0, 1], MEMORY)

    def summary(self) -> dict[str, float]:
        before, after = (self.recent[:, 1] / self.recent.sum(axis=1).clip(1e-9)).tolist()
        return {"rare_share": before, "sampled_share": after}

    def state(self) -> StateDict | None:
        if self._synthesiser or (learner := self.learner.state()) is None:
            return None
        return {"learner": learner, "gain": self.gain, "recent": self.recent, "costs": self.costs}

    def restore(self, state: StateDict) -> None:
        self.learner.restore(state["learner"])
        self.gain, self.recent, self.costs = state["gain"], state["recent"], Costs(**state["costs"])

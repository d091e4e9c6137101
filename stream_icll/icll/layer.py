"""One layer: a learner behind resampling and cost weights, whose distortion of the odds is undone."""

from collections.abc import Sequence
from copy import copy
from math import log

import numpy as np

from stream_icll.features.featurizer import Feature
from stream_icll.icll.adapter import Adapter
from stream_icll.icll.learners import Learner
from stream_icll.icll.space import Space
from stream_icll.imbalance.costs import Costs
from stream_icll.imbalance.samplers import Resampler, Rows
from stream_icll.serialization import StateDict
from stream_icll.settings import Cost

# The current class ratio is judged over this many rare rows. A count of 200 is good to about 7%, and soon renewed.
RECENT_RARE_ROWS = 200


class Layer:
    """A binary classifier for a rare class: rows pass the sampler, then the costs, and reach a learner and an adapter.

    `fit` trains the learner on the window at a refresh, and `learn` updates both in between.
    """

    def __init__(self, learner: Learner, sampler: Resampler, cost: Cost, class_weight: float) -> None:
        self._learner = learner
        self._adapter = Adapter()
        self._sampler = sampler
        self._cost_name = cost
        self._class_weight = class_weight
        self._costs = Costs()
        self._fitted_gains = np.ones(2)  # the sampler's factors on the common and the rare class, at the fit
        self._recent_totals = np.zeros((2, 2))  # weight before and after resampling, each by class

    def margin(self, features: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """Log-odds of the rare class in the stream as it is."""
        sampling_shift = log(self._fitted_gains[1] / self._fitted_gains[0])
        distortion = self._costs.margin_shift(amount) + sampling_shift
        margin = self._learner.margin(features) - distortion
        adapted = self._adapter.trees
        return margin + adapted.margin(features) if adapted.value.size else margin

    def ablated_margins(self, features: np.ndarray, amount: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """By row: the margin with each feature in turn set to its typical value, and last the margin as it is."""
        shifts = self._learner.shifts(features, typical) + self._adapter.trees.shifts(features, typical)
        no_shift = np.zeros(len(shifts))
        return self.margin(features, amount)[:, None] + np.column_stack([shifts, no_shift])

    def clone(self) -> "Layer":
        """A layer that can be fitted while this one stays in use."""
        layer = copy(self)
        layer._learner = self._learner.clone()
        layer._adapter = self._adapter.clone()
        layer._sampler = self._sampler.clone()
        return layer

    def fit(
        self,
        rows: Rows,
        edges: np.ndarray,
        space: Space,
        features: Sequence[Feature],
        burst: bool,
        rng: np.random.Generator,
    ) -> None:
        is_quantity = np.array([feature.is_quantity for feature in features])
        self._sampler.fit(rows, space.points, is_quantity)
        self._fitted_gains = self._sampler.gains(rows.totals())
        sampled = self._sampler.resample(rows, self._fitted_gains, rng)
        self._recent_totals = np.zeros((2, 2))
        self._count(rows, sampled)

        self._costs = Costs.fit(self._cost_name, sampled, self._class_weight)
        names = [feature.name for feature in features]
        self._learner.fit(self._costs.apply(sampled), edges, names, rng)
        self._adapter.fit(rows, features, burst, rng)

    def learn(self, rows: Rows, adapts: bool, rng: np.random.Generator) -> None:
        gains = self._sampler.gains(self._recent_totals[0] + rows.totals())
        sampled = self._sampler.resample_update(rows, gains, rng)
        self._count(rows, sampled)
        # The sampler follows the current rate, while the learner's odds stay on the scale that it was fitted on.
        rescaled = sampled.scaled(sampled.per_row(self._fitted_gains / gains))
        weighted = self._costs.apply(rescaled)
        if len(weighted):
            margin = self._learner.margin(weighted.features)
            self._learner.learn(weighted, margin + self._adapter.trees.margin(weighted.features), rng)
            if adapts:
                self._adapter.learn(weighted, margin, rng)

    def _count(self, rows: Rows, sampled: Rows) -> None:
        """Add to the recent totals, and let the older part of them fade."""
        totals = self._recent_totals + np.array([rows.totals(), sampled.totals()])
        rare_rows = totals[0, 1]
        self._recent_totals = totals * RECENT_RARE_ROWS / max(rare_rows, RECENT_RARE_ROWS)

    def summary(self) -> dict[str, float]:
        """The rare class's recent share, before and after resampling."""
        shares = self._recent_totals[:, 1] / self._recent_totals.sum(axis=1).clip(1e-9)
        before, after = shares.tolist()
        return {"rare_share": before, "sampled_share": after}

    def state(self) -> StateDict | None:
        """None if the sampler or the learner cannot be stored."""
        if not self._sampler.restorable:
            return None
        learner = self._learner.state()
        if learner is None:
            return None
        return {
            "learner": learner,
            "adapter": self._adapter.state(),
            "gain": self._fitted_gains,
            "recent": self._recent_totals,
            "costs": self._costs.state(),
        }

    def restore(self, state: StateDict) -> None:
        self._learner.restore(state["learner"])
        self._adapter.restore(state["adapter"])
        self._fitted_gains = state["gain"]
        self._recent_totals = state["recent"]
        self._costs = Costs.from_state(state["costs"])

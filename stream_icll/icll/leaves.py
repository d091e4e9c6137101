"""The default learner: trees as the encoder, and river's logistic regression over their leaves."""

from collections.abc import Sequence
from copy import deepcopy
from math import exp
from typing import Any

import numpy as np
from river import linear_model, optim

from stream_icll.icll.bins import to_bins
from stream_icll.icll.boosting import boost
from stream_icll.icll.trees import LEAVES, Trees
from stream_icll.imbalance.losses import MAX_MARGIN, Focal, row_derivatives
from stream_icll.imbalance.samplers import Rows
from stream_icll.serialization import StateDict

# At a refresh.
TREES_PER_GENERATION = 40  # a refresh's time grows with it, and each only has to correct the older ones
GENERATIONS = 6  # kept; this bounds the time to score, and the oldest has faded to a third
FADE = 0.8  # on older leaf values, so that old patterns are forgotten; the new trees make up for the rest
COLUMN_SHARE = 0.35  # of the features, for one tree to split on: the trees differ more, and grow faster
VECTOR_WIDTH = 8  # a tree's features come in multiples of this, to fill whole vector registers

# Between refreshes.
# The part of a Newton step taken; all the newest trees step at once, so whole ones overshoot.
ONLINE_RATE = 0.2
MIN_STEP = 0.04  # in log-odds; to save calls to river, smaller steps are taken at this size and less often
MAX_GRADIENT = 10.0  # so that no example upsets its leaves, however many transactions it stands for


class _RiverLoss(optim.losses.BinaryLoss):
    """Focal loss in the form that river's linear models take."""

    def __init__(self, loss: Focal) -> None:
        self.loss = loss

    def __call__(self, y_true: Any, y_pred: Any) -> Any:
        return self.loss.value(bool(y_true), y_pred)

    def gradient(self, y_true: Any, y_pred: Any) -> Any:
        rare_weight, common_weight, gamma = self.loss
        odds = exp(min(y_pred, MAX_MARGIN))
        gradient, _ = row_derivatives(rare_weight, common_weight, gamma, bool(y_true), odds)
        return gradient


class LeafLearner:
    """Boosted trees that gain a generation at each refresh, and whose newest leaves learn online in between."""

    def __init__(self, loss: Focal) -> None:
        self.loss = loss
        self.trees = Trees.empty()
        self.intercept = 0.0

    def margin(self, features: np.ndarray) -> np.ndarray:
        return self.trees.margin(features) + self.intercept

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self.trees.shifts(features, other)

    def clone(self) -> "LeafLearner":
        """With a copy of the trees, which the next generation is boosted on top of."""
        return deepcopy(self)

    def fit(self, rows: Rows, edges: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> None:
        """Boost a new generation on top of the faded older ones, so that scores drift and never jump."""
        self.trees = self.trees[-TREES_PER_GENERATION * (GENERATIONS - 1) :]
        self.trees.value *= FADE
        margin = self.trees.margin(rows.features)
        self.intercept = self.loss.best_intercept(rows.target, margin, rows.weight)

        bins = to_bins(rows.features, edges)
        varying = np.flatnonzero(bins.min(axis=0) < bins.max(axis=0))
        if not len(varying):
            return
        # The first fit has nothing to build on, and so grows two generations.
        tree_count = TREES_PER_GENERATION if len(self.trees) else 2 * TREES_PER_GENERATION
        columns = _draw_columns(varying, tree_count, rng)
        odds = np.exp(np.clip(margin + self.intercept, -MAX_MARGIN, MAX_MARGIN))
        feature, edge, value, hessian = boost(bins, rows.target, rows.weight, odds, self.loss, columns, rng)
        grown = Trees(feature=feature, threshold=edges[feature, edge], value=value, hessian=hessian)
        self.trees = Trees.concat([self.trees, grown])

    def learn(self, rows: Rows, rng: np.random.Generator) -> None:
        """Take one gradient step per example on the newest generation's leaves."""
        newest = self.trees[-TREES_PER_GENERATION:]
        # Flat views, which write through to the trees. `leaves` indexes them, by row and tree.
        leaf_values = newest.value.ravel()
        leaf_hessians = newest.hessian.ravel()
        leaves = newest.leaves(rows.features) + LEAVES * np.arange(len(newest))

        margin = self.margin(rows.features)
        gradient, hessian = self.loss.derivatives(rows.target, margin) * rows.weight
        leaf_hessians += np.bincount(leaves.ravel(), hessian.repeat(len(newest)), len(leaf_hessians))
        # Inputs of 1/sqrt(hessian) make the steps Newton's: a leaf that has seen little moves a lot.
        scale = leaf_hessians**-0.5
        inputs = scale[leaves]

        step = ONLINE_RATE * np.abs(gradient) * (inputs**2).sum(axis=1)
        inclusion_probability = np.minimum(1, step / MIN_STEP)
        taken = np.flatnonzero(rng.random(len(rows)) < inclusion_probability)
        if not len(taken):
            return
        weight = rows.weight[taken] / inclusion_probability[taken]
        moved, coefficients = self._regress(
            leaves[taken], inputs[taken], margin[taken], rows.target[taken], weight
        )
        leaf_values[moved] += coefficients * scale[moved]

    def _regress(
        self,
        leaves: np.ndarray,
        inputs: np.ndarray,
        margins: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """One pass of logistic regression over the rows. Returns the leaves that it met, and their coefficients.

        Each row's margin is its offset, so the regression starts from zero and learns only a change to the leaves.
        """
        model = linear_model.LogisticRegression(
            optim.SGD(ONLINE_RATE), _RiverLoss(self.loss), intercept_lr=0, clip_gradient=MAX_GRADIENT
        )
        columns = [column.tolist() for column in (leaves, inputs, margins, targets, weights)]
        for row_leaves, row_inputs, margin, target, weight in zip(*columns, strict=True):
            model.intercept = margin
            model.learn_one(dict(zip(row_leaves, row_inputs, strict=True)), target, w=weight)
        learned = model.weights
        met = np.fromiter(learned, np.intp, len(learned))
        coefficients = np.fromiter(learned.values(), float, len(learned))
        return met, coefficients

    def state(self) -> StateDict:
        return {"trees": self.trees.state(), "intercept": self.intercept}

    def restore(self, state: StateDict) -> None:
        self.trees = Trees.from_state(state["trees"])
        self.intercept = state["intercept"]


def _draw_columns(candidates: np.ndarray, tree_count: int, rng: np.random.Generator) -> np.ndarray:
    """By tree: the random subset of these features that it may split on."""
    vectors = max(1, int(len(candidates) * COLUMN_SHARE) // VECTOR_WIDTH)
    shuffled = rng.permuted(np.tile(candidates, (tree_count, 1)), axis=1)
    return shuffled[:, : vectors * VECTOR_WIDTH].copy()

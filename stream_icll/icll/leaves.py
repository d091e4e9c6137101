"""The default learner: boosted oblivious trees."""

from collections.abc import Sequence
from copy import deepcopy
from math import exp

import numpy as np

from stream_icll.icll.bins import to_bins
from stream_icll.icll.boosting import boost
from stream_icll.icll.trees import Trees
from stream_icll.imbalance.losses import MAX_MARGIN, Focal, row_derivatives
from stream_icll.imbalance.samplers import Rows
from stream_icll.jit import jit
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
MAX_GRADIENT = 10.0  # so that no example upsets its leaves, however many transactions it stands for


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

    def learn(self, rows: Rows, margin: np.ndarray, rng: np.random.Generator) -> None:
        """Take one step per example on the newest generation's leaves."""
        newest = self.trees[-TREES_PER_GENERATION:]  # a view, which writes through to the trees
        leaves = np.ascontiguousarray(newest.leaves(rows.features))
        moved = np.zeros_like(newest.value)
        _step_leaves(leaves, moved, newest.hessian, margin, rows.target, rows.weight, self.loss)
        newest.value += moved

    def state(self) -> StateDict:
        return {"trees": self.trees.state(), "intercept": self.intercept}

    def restore(self, state: StateDict) -> None:
        self.trees = Trees.from_state(state["trees"])
        self.intercept = state["intercept"]


@jit
def _step_leaves(
    leaves: np.ndarray,
    moved: np.ndarray,
    hessian: np.ndarray,
    margin: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    loss: Focal,
) -> None:
    """Newton's steps, so that a leaf which has seen little moves a lot. `margin` is from before any of them."""
    rare_weight, common_weight, gamma = loss
    for i, row_leaves in enumerate(leaves):
        now = margin[i]
        for tree, leaf in enumerate(row_leaves):
            now += moved[tree, leaf]
        odds = exp(min(now, MAX_MARGIN))
        gradient, row_hessian = row_derivatives(rare_weight, common_weight, gamma, target[i], odds)
        step = ONLINE_RATE * min(max(weight[i] * gradient, -MAX_GRADIENT), MAX_GRADIENT)
        for tree, leaf in enumerate(row_leaves):
            hessian[tree, leaf] += weight[i] * row_hessian
            moved[tree, leaf] -= step / hessian[tree, leaf]


def _draw_columns(candidates: np.ndarray, tree_count: int, rng: np.random.Generator) -> np.ndarray:
    """By tree: the random subset of these features that it may split on."""
    vectors = max(1, int(len(candidates) * COLUMN_SHARE) // VECTOR_WIDTH)
    shuffled = rng.permuted(np.tile(candidates, (tree_count, 1)), axis=1)
    return shuffled[:, : vectors * VECTOR_WIDTH].copy()

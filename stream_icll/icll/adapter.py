"""The part of a layer that takes up a new kind of fraud before the trees can: river's logistic regression.

A new pattern is usually extreme in ways that no tree has had reason to ask about. So the inputs say in which tail of
each feature a row lies, and the regression corrects the learner's log-odds, which are its intercept.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from river import linear_model, optim
from scipy.special import expit

from stream_icll.features.listing import Feature
from stream_icll.icll.bins import quantiles
from stream_icll.icll.trees import DEPTH, LEAVES, Trees
from stream_icll.imbalance.samplers import Rows
from stream_icll.serialization import StateDict

TAIL_QUANTILES = np.array([0.003, 0.01, 0.03, 0.97, 0.99, 0.997])  # one for each depth of a tree
LARGEST_TAIL = 0.05  # share of the common rows; equal values can make a range hold more
TAIL_ROWS = 2_000
MOST_FEATURES = 128
# Rare rows in a tail that halve its steps. The trees know one that has many, so it would only learn noise.
FAMILIAR = 5.0

RATE = 1.2  # in log-odds, by which a missed fraud raises each of its tails
MOST_STEP = 6.0  # and all of them together
HEAVY = 2.0  # a weight, from which a row is stepped towards with care
LEAST_STEP = 0.2  # to save calls to river, smaller ones are taken at this size and less often
# Of a weight, this much is left unused: one miss is no pattern.
DEAD_BAND = 0.6
# Of the weights at a refresh, as the trees take the pattern over: while misses still come in a burst, and after that.
BURST_FADE = 0.85
FADE = 0.4


class Adapter:
    """One regression for the whole life of a layer. Its inputs are numbered by feature and range, and so last too."""

    def __init__(self) -> None:
        self._regression = linear_model.LogisticRegression(optim.SGD(1.0), intercept_lr=0)
        self._ranges = Trees.empty()  # a tree for each feature, whose leaves are its ranges
        self.trees = Trees.empty()  # those that have any weight, with it, for scoring a batch at once
        self._scales = np.empty((0, LEAVES))  # each range's value as an input; 0 unless it is a tail
        self._weights = np.empty((0, LEAVES))
        # River's weights cannot be set, so what fading or a restart does to them is kept beside them.
        self._offsets = np.empty((0, LEAVES))

    def clone(self) -> "Adapter":
        return deepcopy(self)

    def fit(self, rows: Rows, features: Sequence[Feature], burst: bool, rng: np.random.Generator) -> None:
        """At a refresh: find the tails anew, and fade what was learned."""
        columns = np.flatnonzero([each.is_steady for each in features])[:MOST_FEATURES].astype(np.int32)
        weight = np.where(rows.target, 0, rows.weight) + 1e-12
        sample = rows.features[rng.choice(len(rows), TAIL_ROWS, p=weight / weight.sum())]
        blank = np.zeros((len(columns), LEAVES))
        thresholds = quantiles(sample.take(columns, axis=1), TAIL_QUANTILES)
        trees = Trees(columns.repeat(DEPTH).reshape(-1, DEPTH), thresholds, blank, blank)
        is_tail = _totals(trees, sample, np.ones(TAIL_ROWS)) <= LARGEST_TAIL * TAIL_ROWS
        rare = rows[rows.target]
        scales = is_tail / np.sqrt(1 + _totals(trees, rare.features, rare.weight) / FAMILIAR)

        weights = blank.copy()
        weights[: len(self._weights)] = self._weights * (BURST_FADE if burst else FADE)
        self._arrange(trees, scales, weights * is_tail)

    def learn(self, rows: Rows, margin: np.ndarray, rng: np.random.Generator) -> None:
        """`margin` is the learner's."""
        inputs = _inputs(self._ranges, rows.features)
        scales = self._scales.take(inputs)
        reach = (scales**2).sum(axis=1)  # how far a unit step moves the row's log-odds
        p = expit(margin + self._weights.take(inputs).sum(axis=1))
        rate = np.minimum(RATE, MOST_STEP / reach.clip(1)) * rows.weight
        error = np.abs(rows.target - p)
        # A row that stands for many is not to go past the point at which it would be fitted.
        rate /= 1 + rate * reach * np.where(rows.weight > HEAVY, error, error * (1 - error))
        inclusion_probability = np.minimum(1, rate * reach * error / LEAST_STEP)
        taken = np.flatnonzero(rng.random(len(rows)) < inclusion_probability)
        if not len(taken):
            return
        intercept = margin + self._offsets.take(inputs).sum(axis=1)
        for row in taken.tolist():
            is_tail = scales[row] > 0
            x = dict(zip(inputs[row][is_tail].tolist(), scales[row][is_tail].tolist(), strict=True))
            self._regression.intercept = intercept[row].item()
            self._regression.learn_one(
                x, rows.target[row].item(), w=(rate[row] / inclusion_probability[row]).item()
            )
        self._publish(self._offsets + self._learned())

    def _learned(self) -> np.ndarray:
        """River's part of each range's weight."""
        learned = self._regression.weights
        coefficients = np.zeros(self._scales.shape)
        coefficients.put(np.fromiter(learned, np.intp), np.fromiter(learned.values(), float))
        return coefficients * self._scales

    def _arrange(self, trees: Trees, scales: np.ndarray, weights: np.ndarray) -> None:
        self._ranges = trees
        self._scales = scales
        self._offsets = weights - self._learned()
        self._publish(weights)

    def _publish(self, weights: np.ndarray) -> None:
        self._weights = weights
        value = np.sign(weights) * (np.abs(weights) - DEAD_BAND).clip(0)
        self.trees = Trees.of(self._ranges, value=value)[value.any(axis=1)]

    def state(self) -> StateDict:
        trees = self._ranges
        return {
            "feature": trees.feature,
            "threshold": trees.threshold,
            "scales": self._scales,
            "weights": self._weights,
        }

    def restore(self, state: StateDict) -> None:
        blank = np.zeros_like(state["weights"])
        self._arrange(
            Trees(state["feature"], state["threshold"], blank, blank), state["scales"], state["weights"]
        )


def _inputs(trees: Trees, features: np.ndarray) -> np.ndarray:
    """By row and feature: the number of its range."""
    return trees.leaves(features) + LEAVES * np.arange(len(trees))


def _totals(trees: Trees, features: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """By feature and range."""
    by_tree = trees.leaves(features).T
    return np.array([np.bincount(leaves, weight, LEAVES) for leaves in by_tree]).reshape(-1, LEAVES)

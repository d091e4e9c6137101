"""The default learner: trees as the encoder, and river's logistic regression over their leaves."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from math import exp
from typing import Any

import numpy as np
from river import linear_model, optim

from stream_icll.icll.bins import to_bins
from stream_icll.icll.trees import LEAVES, Trees, boost, no_trees
from stream_icll.imbalance.losses import SUREST, Focal, slope
from stream_icll.imbalance.samplers import Rows
from stream_icll.serialization import StateDict

GENERATION = 40  # trees added at a refresh
GENERATIONS = 6  # that are kept
FADE = 0.8  # what each older generation keeps of its say; the new one makes up for the rest
RATE, RIDGE = 0.1, 5.0
COLUMNS = 0.35  # the share of the features that one tree may split on
STEP = 0.2  # the learning rate between refreshes
SLIGHT = 0.04  # steps that would move the log-odds by less are taken at this size, and that much less often
MOST_PULL = 10.0  # of one example, however many transactions it stands for


class _RiverLoss(optim.losses.BinaryLoss):
    def __init__(self, loss: Focal) -> None:
        self.loss = loss

    def __call__(self, y_true: Any, y_pred: Any) -> Any:
        return self.loss.value(bool(y_true), y_pred)

    def gradient(self, y_true: Any, y_pred: Any) -> Any:
        return slope(*self.loss, bool(y_true), exp(min(y_pred, SUREST)))[0]


@dataclass
class LeafLearner:
    loss: Focal
    trees: Trees = field(default_factory=no_trees)
    intercept: float = 0.0

    def margin(self, features: np.ndarray) -> np.ndarray:
        return self.trees.margin(features) + self.intercept

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self.trees.shifts(features, other)

    def successor(self) -> "LeafLearner":
        return deepcopy(self)

    def fit(self, rows: Rows, edges: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> None:
        """Boost a new generation on top of the faded older ones, so that scores drift and never jump."""
        bins = to_bins(rows.features, edges)
        varied = np.flatnonzero(bins.min(axis=0) < bins.max(axis=0))
        self.trees = self.trees[-GENERATION * (GENERATIONS - 1) :]
        self.trees.value *= FADE
        margin = self.trees.margin(rows.features)
        self.intercept = self.loss.best_shift(rows.target, margin, rows.weight)
        if len(varied):
            count = GENERATION * (1 if len(self.trees) else 2)
            width = max(8, int(len(varied) * COLUMNS) // 8 * 8)  # whole vector registers
            columns = rng.permuted(np.tile(varied, (count, 1)), axis=1)[:, :width].copy()
            odds = np.exp(np.clip(margin + self.intercept, -SUREST, SUREST))
            feature, edge, *leaves = boost(
                bins, rows.target, rows.weight, odds, self.loss, columns, RATE, RIDGE, rng
            )
            self.trees = Trees.concat([self.trees, Trees(feature, edges[feature, edge], *leaves)])

    def learn(self, rows: Rows, rng: np.random.Generator) -> None:
        """Take one gradient step per example on the newest generation's leaves."""
        newest, margin = self.trees[-GENERATION:], self.margin(rows.features)
        leaves = newest.leaves(rows.features) + LEAVES * np.arange(len(newest))
        values, mass = newest.value.ravel(), newest.mass.ravel()
        gradient, curvature = self.loss.slopes(rows.target, margin) * rows.weight
        mass += np.bincount(leaves.ravel(), curvature.repeat(len(newest)), len(mass))
        # Inputs of 1/sqrt(mass) make the steps Newton's: a leaf that has seen little moves a lot.
        scale = mass**-0.5
        inputs = scale[leaves]
        chance = np.minimum(1, STEP * np.abs(gradient) * (inputs**2).sum(axis=1) / SLIGHT)
        if not (taken := np.flatnonzero(rng.random(len(rows)) < chance)).size:
            return
        # The regression starts from the leaf values by learning only its change to them, which is added back.
        model = linear_model.LogisticRegression(
            optim.SGD(STEP), _RiverLoss(self.loss), intercept_lr=0, clip_gradient=MOST_PULL
        )
        examples = (column[taken].tolist() for column in (leaves, inputs, margin, rows.target))
        weights = (rows.weight[taken] / chance[taken]).tolist()
        for at, x, model.intercept, target, weight in zip(*examples, weights, strict=True):
            model.learn_one(dict(zip(at, x, strict=True)), target, w=weight)
        change = model.weights
        moved = np.fromiter(change, np.intp, len(change))
        values[moved] += np.fromiter(change.values(), float, len(change)) * scale[moved]

    def state(self) -> StateDict | None:
        return {"trees": deepcopy(self.trees), "intercept": self.intercept}

    def restore(self, state: StateDict) -> None:
        self.trees, self.intercept = Trees(**state["trees"]), state["intercept"]

"""When deep trees are worth their cost, and how much of a say they get. Scores made before their labels decide."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stream_icll.icll.deep import DeepTrees
from stream_icll.icll.layers import SURE, Odds
from stream_icll.imbalance.samplers import Rows
from stream_icll.model.calibration import fit_logistic
from stream_icll.serialization import StateDict

# They are tried where there are so many frauds, and the layers still miss this share of the later half.
LEAST_FRAUDS = 2_000
LEAST_MISSED_SHARE = 0.45
NEW_FRAUDS = 500  # between generations
# After so many frauds, trees that have earned less of a say are dropped, until the frauds have grown by this factor.
TRIAL_FRAUDS = 600
LEAST_SAY = 0.15
REST = 3

# Of the layers' margin, the trees' difference from it, and a shift.
PRIOR_PRECISION = np.array([30.0, 10.0, 1.0])


@dataclass(frozen=True)
class Blend:
    """The deep trees, if there are any, and their say: from 0, for none, to 1."""

    trees: DeepTrees | None = field(default=None, repr=False)
    say: float = 0.0
    due_at: int = 0  # the fraud labels at which the next generation is

    def dissent(self, features: np.ndarray, odds: Odds) -> np.ndarray:
        """The trees' log-odds less the layers'. Like layer 2, they are not asked where layer 1 is sure."""
        assert self.trees
        rows = np.atleast_2d(features)
        asked = np.atleast_1d(odds.layer1 > SURE)
        dissent = np.full(len(rows), np.nan)
        dissent[asked] = self.trees.margin(rows[asked]) - np.atleast_1d(odds.margin)[asked]
        return dissent.reshape(features.shape[:-1])

    def judged(
        self, margin: np.ndarray, dissent: np.ndarray, fraud: np.ndarray, weight: np.ndarray, labels: int
    ) -> Self:
        """By rows as they were scored. `dissent` is the trees' margin less the layers', or NaN if they had none."""
        asked = np.isfinite(dissent) & np.isfinite(margin)
        if self.trees is None or not fraud[asked].any():
            return self
        inputs = np.stack([margin[asked], dissent[asked], np.ones(asked.sum())])
        slope, on_dissent, _ = fit_logistic(
            inputs, fraud[asked], weight[asked], np.array([1.0, 0, 0]), PRIOR_PRECISION
        )
        say = float(np.clip(on_dissent / slope, 0, 1))
        if say < LEAST_SAY and fraud[asked].sum() >= TRIAL_FRAUDS:
            return type(self)(due_at=REST * labels)
        return replace(self, say=say)

    def is_due(self, fraud_scores: np.ndarray, labels: int) -> bool:
        """Given the scores of the window's frauds, the oldest first."""
        count = len(fraud_scores)
        is_hard = count >= LEAST_FRAUDS and 1 - fraud_scores[count // 2 :].mean() >= LEAST_MISSED_SHARE
        return labels >= self.due_at and (self.trees is not None or bool(is_hard))

    def grown(self, rows: Rows, edges: np.ndarray, labels: int, rng: np.random.Generator) -> Self:
        trees = (self.trees or DeepTrees.empty()).grown(rows, edges, rng)
        return replace(self, trees=trees, due_at=labels + NEW_FRAUDS)

    def state(self) -> StateDict:
        return {"trees": self.trees and self.trees.state(), "say": self.say, "due_at": self.due_at}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        return cls(state["trees"] and DeepTrees.from_state(state["trees"]), state["say"], state["due_at"])

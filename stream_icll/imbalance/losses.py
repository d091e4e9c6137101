"""Focal loss, of which log loss is the case gamma = 0."""

from math import exp, log
from typing import NamedTuple

import numpy as np

from stream_icll.jit import jit

SUREST = 30.0  # log-odds


class Focal(NamedTuple):
    """-a (1 - p)^gamma log p, where p is the probability given to the true class and a is that class's weight."""

    rare: float = 1.0
    common: float = 1.0
    gamma: float = 0.0

    def value(self, target: bool, margin: float) -> float:
        p = 1 / (1 + exp(-margin if target else margin))
        return -(self.rare if target else self.common) * (1 - p) ** self.gamma * log(p)

    def slopes(self, target: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """The gradient by the margin, and a positive stand-in for the curvature that is exact for log loss."""
        slopes = np.empty((2, len(target)))
        fill_slopes(
            self, target, np.exp(np.minimum(np.maximum(margin, -SUREST), SUREST)), slopes[0], slopes[1]
        )
        return slopes

    def best_shift(self, target: np.ndarray, margin: np.ndarray, weight: np.ndarray) -> float:
        """What to add to every margin to make the loss least, by Newton's method."""
        common, rare = np.bincount(target, weight, 2) + 0.5
        shift = log(rare / common) - (margin * weight).sum() / (weight.sum() + 1e-9)
        for _ in range(12):
            gradient, curvature = (self.slopes(target, margin + shift) * weight).sum(axis=1)
            shift -= (step := min(max(gradient / (curvature + 1), -2), 2))
            if abs(step) < 0.01:
                break
        return float(shift)


@jit
def fill_slopes(
    loss: Focal, target: np.ndarray, odds: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
) -> None:
    """From odds, which boosting can update without an exponential for every row and tree."""
    for i in range(len(target)):
        gradient[i], curvature[i] = slope(loss.rare, loss.common, 0.0, target[i], odds[i])
    if loss.gamma:  # apart, so that the loop above vectorises
        for i in range(len(target)):
            gradient[i], curvature[i] = slope(loss.rare, loss.common, loss.gamma, target[i], odds[i])


@jit
def slope(rare: float, common: float, gamma: float, target: bool, odds: float) -> tuple[float, float]:
    p, weight = (odds if target else 1.0) / (1 + odds), rare if target else common
    pull = 1 - p
    if gamma:
        weight *= pull**gamma
        pull -= gamma * p * log(p + 1e-300)
    return -weight * pull if target else weight * pull, weight * (1 + gamma) * p * pull

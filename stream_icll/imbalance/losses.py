"""Focal loss, of which log loss is the case gamma = 0. A margin is the log-odds of the rare class."""

from math import exp, log
from typing import NamedTuple

import numpy as np

from stream_icll.jit import inner, jit

MAX_MARGIN = 30.0  # about 1e13 to 1: certain for any purpose, and yet 1 - p does not round to 0

# Newton's method for the intercept. Where the loss is nearly flat, a full step would overshoot.
MAX_NEWTON_STEP = 2
MAX_NEWTON_ROUNDS = 12  # each is a pass over all rows
NEWTON_TOLERANCE = 0.01  # 1% of the odds


class Focal(NamedTuple):
    """-a (1 - p)^gamma log p, where p is the probability given to the true class and a is that class's weight.

    It is a named tuple so that compiled loops can take it.

    References
    ----------
    Lin, Goyal, Girshick, He and Dollár, "Focal loss for dense object detection", 2017.
    """

    rare_weight: float = 1.0
    common_weight: float = 1.0
    gamma: float = 0.0

    def value(self, target: bool, margin: float) -> float:
        """The loss of one row."""
        p = 1 / (1 + exp(-margin if target else margin))
        weight = self.rare_weight if target else self.common_weight
        return -weight * (1 - p) ** self.gamma * log(p)

    def derivatives(self, target: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Two rows: the gradient by the margin, and a positive stand-in for the hessian that is exact for log loss."""
        odds = np.exp(np.minimum(np.maximum(margin, -MAX_MARGIN), MAX_MARGIN))
        derivatives = np.empty((2, len(target)))
        fill_derivatives(self, target, odds, derivatives[0], derivatives[1])
        return derivatives

    def best_intercept(self, target: np.ndarray, margin: np.ndarray, weight: np.ndarray) -> float:
        """What to add to every margin to make the loss least, by Newton's method."""
        # The constants that are added keep each ratio finite when a class, or every row, is absent.
        common, rare = np.bincount(target, weight, 2) + 0.5
        mean_margin = (margin * weight).sum() / (weight.sum() + 1e-9)
        intercept = log(rare / common) - mean_margin
        for _ in range(MAX_NEWTON_ROUNDS):
            gradient, hessian = (self.derivatives(target, margin + intercept) * weight).sum(axis=1)
            step = min(max(gradient / (hessian + 1), -MAX_NEWTON_STEP), MAX_NEWTON_STEP)
            intercept -= step
            if abs(step) < NEWTON_TOLERANCE:
                break
        return float(intercept)


LOG_LOSS = Focal()


@jit
def fill_derivatives(
    loss: Focal, target: np.ndarray, odds: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> None:
    """Write each row's derivatives. It takes odds, which boosting can update without an exponential for each row."""
    rare_weight, common_weight, gamma = loss
    for i in range(len(target)):
        gradient[i], hessian[i] = row_derivatives(rare_weight, common_weight, 0.0, target[i], odds[i])
    if gamma:  # apart, so that the loop above vectorises
        for i in range(len(target)):
            gradient[i], hessian[i] = row_derivatives(rare_weight, common_weight, gamma, target[i], odds[i])


@inner
def row_derivatives(
    rare_weight: float, common_weight: float, gamma: float, target: bool, odds: float
) -> tuple[float, float]:
    """The gradient and the hessian of one row, as in `Focal.derivatives`."""
    p = (odds if target else 1.0) / (1 + odds)
    weight = rare_weight if target else common_weight
    error = 1 - p
    if gamma:
        weight *= error**gamma
        error -= gamma * p * log(p + 1e-300)
    gradient = -weight * error if target else weight * error
    hessian = weight * (1 + gamma) * p * error
    return gradient, hessian

"""Focal loss, of which log loss is the case gamma = 0."""

from math import exp, log
from typing import NamedTuple

import numpy as np

from stream_icll.jit import jit


class Focal(NamedTuple):
    """-a (1 - p)^gamma log p, where p is the probability given to the true class and a is that class's weight."""

    rare: float = 1.0
    common: float = 1.0
    gamma: float = 0.0


@jit
def _true_class(loss: Focal, target: bool, margin: float) -> tuple[float, float]:
    margin = min(max(margin, -30.0), 30.0)
    return (loss.rare, 1 / (1 + exp(-margin))) if target else (loss.common, 1 / (1 + exp(margin)))


def value(loss: Focal, target: bool, margin: float) -> float:
    weight, p = _true_class(loss, target, margin)
    return -weight * (1 - p) ** loss.gamma * log(p)


@jit
def slopes(loss: Focal, target: bool, margin: float) -> tuple[float, float]:
    """The gradient by the margin, and a positive stand-in for the curvature that is exact for log loss."""
    weight, p = _true_class(loss, target, margin)
    pull = 1 - p
    if loss.gamma:
        weight *= (1 - p) ** loss.gamma
        pull -= loss.gamma * p * log(p)
    return -weight * pull if target else weight * pull, weight * (1 + loss.gamma) * p * pull


@jit
def all_slopes(loss: Focal, target: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gradient, curvature = np.empty(len(target)), np.empty(len(target))
    for i in range(len(target)):
        gradient[i], curvature[i] = slopes(loss, target[i], margin[i])
    return gradient, curvature

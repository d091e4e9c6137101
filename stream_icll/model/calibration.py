"""Platt scaling with a bend, fitted on scores that were made before their labels were known."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

# Log-odds at which the slope may change: frauds that nothing gives away put a floor under the low scores alone.
KNEE = -3.0
# The precision of a Gaussian prior that the log-odds are already right. A few frauds may shift them, but it takes
# many to change a slope.
PRIOR_PRECISION = np.array([30.0, 30.0, 5.0])
LARGEST_STEP = np.array([0.25, 0.25, 1.0])  # of Newton's method, which could otherwise overshoot
LEAST_SLOPE = 0.1  # a positive slope keeps the order of the scores
MOST_STEPS = 30


class Calibration(NamedTuple):
    """A map from the layers' log-odds to a probability. The default leaves them as they are."""

    low_slope: float = 1.0
    high_slope: float = 1.0
    shift: float = 0.0

    def __call__(self, margin: np.ndarray) -> np.ndarray:
        # Arithmetic, since np.where is slow on the single rows of the library.
        slope = self.low_slope + (self.high_slope - self.low_slope) * (margin > KNEE)
        return expit(slope * (margin - KNEE) + (KNEE + self.shift))

    @classmethod
    def fit(cls, margin: np.ndarray, fraud: np.ndarray, weight: np.ndarray) -> Self:
        inputs = np.stack([np.minimum(margin - KNEE, 0), np.maximum(margin - KNEE, 0), np.ones(len(margin))])
        return cls(*fit_logistic(inputs, fraud, weight, np.array(cls()), PRIOR_PRECISION, KNEE).tolist())


def fit_logistic(
    inputs: np.ndarray,
    fraud: np.ndarray,
    weight: np.ndarray,
    prior: np.ndarray,
    precision: np.ndarray,
    offset: float = 0.0,
) -> np.ndarray:
    """Two slopes and a shift, by Newton's method. A slope that is 1 by the prior stays positive."""
    least = np.where(prior == 1, LEAST_SLOPE, -np.inf)
    fitted = prior.copy()
    for _ in range(MOST_STEPS):
        p = expit(fitted @ inputs + offset)
        gradient = inputs @ (weight * (p - fraud)) + precision * (fitted - prior)
        hessian = (inputs * weight * p * (1 - p)) @ inputs.T + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        fitted = np.maximum(fitted - step / max(1, (np.abs(step) / LARGEST_STEP).max()), least)
        if np.abs(step).max() < 1e-3:
            break
    return fitted

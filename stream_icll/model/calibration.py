"""Platt scaling with a bend, fitted on scores that were made before their labels were known."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

# Log-odds at which the slope may change: frauds that nothing gives away put a floor under the low scores alone.
KNEE = -3.0
TRUST = np.array([30.0, 30.0, 5.0])  # in each parameter of log-odds that are already right


class Calibration(NamedTuple):
    low_slope: float = 1.0
    high_slope: float = 1.0
    shift: float = 0.0

    def __call__(self, margin: np.ndarray) -> np.ndarray:
        slope = self.low_slope + (self.high_slope - self.low_slope) * (margin > KNEE)
        return expit(slope * (margin - KNEE) + (KNEE + self.shift))

    @classmethod
    def fit(cls, margin: np.ndarray, fraud: np.ndarray, weight: np.ndarray) -> Self:
        """Newton's method, in short steps so that it cannot overshoot. Slopes stay positive, to keep the order."""
        inputs = np.stack([np.minimum(margin - KNEE, 0), np.maximum(margin - KNEE, 0), np.ones(len(margin))])
        fitted = np.array(cls())
        for _ in range(30):
            p = cls(*fitted)(margin)
            gradient = (inputs * weight * (p - fraud)).sum(axis=1) + TRUST * (fitted - cls())
            curvature = np.einsum("in,jn->ij", inputs * weight * p * (1 - p), inputs) + np.diag(TRUST)
            step = np.linalg.solve(curvature, gradient)
            fitted -= step / max(1, *np.abs(step) * (4, 4, 1))
            fitted[:2] = fitted[:2].clip(0.1)
            if np.abs(step).max() < 1e-3:
                break
        return cls(*fitted.tolist())

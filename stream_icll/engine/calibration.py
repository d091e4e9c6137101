"""Platt scaling, fitted on scores that were made before their labels were known."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

TRUST = np.array([100.0, 5.0])  # in the slope and the shift of log-odds that are already right


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, margin: np.ndarray) -> np.ndarray:
        return expit(self.slope * margin + self.shift)

    @classmethod
    def fit(cls, margin: np.ndarray, fraud: np.ndarray, weight: np.ndarray) -> Self:
        """Newton's method, in short steps so that it cannot overshoot."""
        inputs, fitted = np.stack([margin, np.ones(len(margin))]), np.array(cls())
        for _ in range(30):
            p = cls(*fitted)(margin)
            gradient = (inputs * weight * (p - fraud)).sum(axis=1) + TRUST * (fitted - cls())
            curvature = np.einsum("in,jn->ij", inputs * weight * p * (1 - p), inputs) + np.diag(TRUST)
            step = np.linalg.solve(curvature, gradient)
            fitted -= step / max(1, 4 * abs(step[0]), abs(step[1]))
            if np.abs(step).max() < 1e-3:
                break
        return cls(max(float(fitted[0]), 0.1), float(fitted[1]))

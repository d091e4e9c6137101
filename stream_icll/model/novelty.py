"""A ranking that needs no labels: how unusual a row is among the window's, in all its features together.

Each feature becomes the normal score of its rank, and a row's distance is Mahalanobis's (a Gaussian copula). So no
outlier or unit matters, and features that move together count once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit, ndtri

from stream_icll.features.listing import Feature
from stream_icll.icll.bins import BINS, find_tail_edges, to_bins

MOST_ROWS = 10_000  # that it is fitted to
MOST_CELLS = 1_500_000  # since it is fitted between two steps
RIDGE = 0.05  # added to each variance, so that a feature which hardly varies does not decide all

# A row that is rarer by some factor is taken to be fraud more often by its square root, which averages to the rate.
TAIL_SHARES = np.array([0.9, 0.5, 0.1, 0.01])
LIFTS = np.log(0.5 / np.sqrt(TAIL_SHARES))
HIGHEST_LIFT = 4.0  # in log-odds; unusual is not the same as fraudulent


@dataclass(frozen=True)
class Novelty:
    """It is quick to fit, and so is not stored."""

    columns: np.ndarray  # the features that it looks at
    edges: np.ndarray
    normal_scores: np.ndarray  # by feature and bin
    precision: np.ndarray
    distances: np.ndarray  # that `TAIL_SHARES` of the rows exceed

    @classmethod
    def fit(
        cls, features: np.ndarray, weight: np.ndarray, names: Sequence[Feature], rng: np.random.Generator
    ) -> Self:
        columns = np.flatnonzero([each.is_steady for each in names])
        size = min(MOST_ROWS, MOST_CELLS // max(1, len(columns)))
        if len(features) > size or weight.max() > 1:
            features = features[rng.choice(len(features), size, p=weight / weight.sum())]
        features = features.take(columns, axis=1)
        edges = find_tail_edges(features)
        bins = to_bins(features, edges)
        counts = np.array([np.bincount(column, minlength=BINS) for column in bins.T]).reshape(-1, BINS)
        counts[:, 0] = 0  # a missing value is taken for the median
        midranks = counts.cumsum(axis=1) - counts / 2
        normal_scores = ndtri((midranks + 0.5) / (counts.sum(axis=1, keepdims=True) + 1)).astype(np.float32)
        normal_scores[:, 0] = 0

        points = normal_scores[np.arange(len(edges)), bins]
        covariance = points.T @ points / len(points) + RIDGE * np.eye(len(edges))
        precision = np.linalg.inv(covariance).astype(np.float32)
        distances = np.quantile((points @ precision * points).sum(axis=1), 1 - TAIL_SHARES)
        rising = distances + 1e-6 * np.arange(1, len(distances) + 1)  # strictly, to interpolate between
        return cls(columns, edges, normal_scores, precision, rising)

    def contributions(self, features: np.ndarray) -> np.ndarray:
        """By row and each of `columns`: its part of the squared distance."""
        bins = to_bins(features.take(self.columns, axis=1), self.edges)
        points = self.normal_scores[np.arange(len(self.edges)), bins]
        return points @ self.precision * points

    def margin(self, features: np.ndarray, fraud_rate: float) -> np.ndarray:
        """Log-odds of fraud, of each row of a matrix or of a single row."""
        distance = self.contributions(np.atleast_2d(features)).sum(axis=1, dtype=float)
        highest = self.distances[-1]
        # Past the last, it nears the highest lift without reaching it, so that the order is kept.
        beyond = np.maximum(distance - highest, 0) / np.maximum(distance, highest)
        lift = np.interp(distance, [0, *self.distances], [LIFTS[0] - 1, *LIFTS])
        lift += beyond * (HIGHEST_LIFT - LIFTS[-1])
        return (logit(fraud_rate) + lift).reshape(features.shape[:-1])

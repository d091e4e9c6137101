"""Resampling of weighted examples. A weight is the number of transactions that an example stands for."""

from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns, widen
from stream_icll.settings import Sampler

NEIGHBOURS = 5
MOST_COPIES = 40_000  # made by one call; beyond that, copies carry a weight


@dataclass
class Rows(Columns):
    """What a layer learns from. The rare class is the true one: borderline for layer 1, fraud for layer 2."""

    features: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    amount: np.ndarray

    def totals(self) -> np.ndarray:
        """The weight of the common class and of the rare one."""
        return np.bincount(self.target, self.weight, 2).astype(float)

    def scaled(self, factor: np.ndarray) -> "Rows":
        return Rows.of(self, weight=self.weight * factor)


def gains(sampler: Sampler, totals: np.ndarray, share: float) -> np.ndarray:
    """By how much each class is multiplied, so that the rare one has this share. It is never made rarer.

    >>> gains("under", np.array([990.0, 10.0]), 0.5).round(3).tolist()
    [0.01, 1.0]
    """
    lift = 1.0 if sampler == "none" or not totals.all() else share / (1 - share) * totals[0] / totals[1]
    lift = lift if sampler == "balanced" else max(1.0, lift)
    over = {"over": 1.0, "smote": 1.0, "adasyn": 1.0, "both": 0.5, "weighted": 0.5}.get(sampler, 0.0)
    return np.array([lift ** (over - 1), lift**over])


def whole(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers with these expectations."""
    return (expected + rng.random(len(expected))).astype(np.intp)


def resample(sampler: Sampler, rows: Rows, gain: np.ndarray, rng: np.random.Generator) -> Rows:
    """Multiply each class's weight by its gain, in this sampler's way."""
    factor = gain[rows.target.astype(np.intp)]
    if sampler in ("hard", "none"):
        # The window has already dropped most easy rows and kept the hard ones. Dropping more would only lose those.
        return rows.scaled(factor)
    if sampler == "weighted":
        copies = rng.poisson(rows.weight * factor).astype(float)
    else:
        copies = np.where(factor == 1, rows.weight, whole(rows.weight * factor, rng))
    return Rows.of(rows, weight=copies)[copies > 0]


class Batches:
    """Holds examples back until they make batches of `size` with exactly `rare` of the rare class in each."""

    def __init__(self, rare: int, size: int) -> None:
        self._quota = (size - rare, rare)
        self._held: list[Rows] = []

    def fill(self, rows: Rows, rng: np.random.Generator) -> Rows:
        rows = rows[np.repeat(np.arange(len(rows)), whole(rows.weight, rng))]
        rows = Rows.concat([*self._held, Rows.of(rows, weight=np.ones(len(rows)))])
        classes = [np.flatnonzero(rows.target == target) for target in (False, True)]
        count = min(len(members) // quota for members, quota in zip(classes, self._quota, strict=True))
        taken, left = [], []
        for members, quota in zip(classes, self._quota, strict=True):
            members = rng.permutation(members)
            taken.append(members[: count * quota].reshape(count, quota))
            left.append(members[count * quota :][: 10 * quota])
        self._held = [rows[np.concatenate(left)]]
        return rows[rng.permuted(np.hstack(taken), axis=1).ravel()]


class Synthesiser:
    """SMOTE and ADASYN: new rare rows on the line from one to a rare neighbour.

    imbalanced-learn's take neither weights, missing values nor a single new row, and a stream needs all three.
    """

    def __init__(self, known: Rows, ranks: np.ndarray, blendable: np.ndarray, *, adaptive: bool) -> None:
        from scipy.spatial import KDTree

        self._rare, self._blendable, self._target = known.features[known.target], blendable, known.target
        self._rare_index = KDTree(ranks[known.target])
        self._index = KDTree(ranks) if adaptive else None
        self._usual_difficulty = float(self._difficulty(ranks[known.target]).mean())

    def _difficulty(self, ranks: np.ndarray) -> np.ndarray:
        """ADASYN makes more rows where a rare one is surrounded by common ones."""
        if self._index is None:
            return np.ones(len(ranks))
        # The nearest is left out, because at a refresh it is the row itself.
        nearest = self._index.query(ranks, range(2, min(NEIGHBOURS + 1, self._index.n) + 1))[1]
        return (~self._target[nearest]).mean(axis=1) + 0.01

    def make(self, rare: Rows, ranks: np.ndarray, gain: float, rng: np.random.Generator) -> Rows:
        """Rows that, with `rare` itself, weigh `gain` times as much."""
        wanted = rare.weight * (gain - 1) * self._difficulty(ranks) / self._usual_difficulty
        weight = max(1.0, wanted.sum() / MOST_COPIES)
        origin = np.repeat(np.arange(len(rare)), whole(wanted / weight, rng))
        nearest = self._rare_index.query(ranks, range(1, min(NEIGHBOURS + 1, len(self._rare)) + 1))[1]
        made = Rows.of(rare[origin], weight=np.full(len(origin), weight))
        width = made.features.shape[1]
        other = widen(self._rare[nearest[origin, rng.integers(nearest.shape[1], size=len(origin))]], width)
        # A category is kept from the original, and so is whatever is missing at either end.
        blend = widen(self._blendable[None], width) & np.isfinite(made.features) & np.isfinite(other)
        step = np.subtract(other, made.features, out=np.zeros_like(other), where=blend)
        made.features += step * rng.random((len(origin), 1), np.float32)
        return made

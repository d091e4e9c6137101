"""Resampling of weighted examples. A weight is the number of transactions that an example stands for.

Every sampler works in two steps. `gains` says by what factor each class's total weight should change, and `resample`
brings that about. A layer later takes the gains back out of its learner's odds, so that scores stay probabilities.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from stream_icll.columns import Columns, widen
from stream_icll.settings import ModelSettings, Sampler

NEIGHBOURS = 5  # the usual choice for SMOTE and ADASYN, and imbalanced-learn's default
MAX_SYNTHETIC_ROWS = 40_000  # bounds the memory and time of one call; beyond it, each new row weighs more
MIN_DIFFICULTY = 0.01  # keeps ADASYN's shares defined when no rare row has a common neighbour
MAX_HELD_BATCHES = 10  # bounds what piles up of one class while the other is short

# Maps rows of features to the points between which distances are measured.
Projection = Callable[[np.ndarray], np.ndarray]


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
        """The same rows, with their weights multiplied by `factor`."""
        return Rows.of(self, weight=self.weight * factor)

    def per_row(self, by_class: np.ndarray) -> np.ndarray:
        """Each row's own value, out of one for the common class and one for the rare."""
        return by_class[self.target.astype(np.intp)]

    def unweighted(self) -> "Rows":
        """The same rows, each with a weight of 1."""
        return Rows.of(self, weight=np.ones(len(self)))


def round_randomly(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round each number up or down at random, so that it is right on average."""
    return (expected + rng.random(len(expected))).astype(np.intp)


def repeated_indices(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every index of `expected`, repeated that many times on average."""
    return np.repeat(np.arange(len(expected)), round_randomly(expected, rng))


def _example_rows() -> Rows:
    """For the docstrings: 90 common rows and 10 rare ones. The one feature is the row's number."""
    number = np.arange(100)
    return Rows(number[:, None].astype(np.float32), number >= 90, np.ones(100), np.ones(100))


class Resampler:
    """What a layer knows of its sampler. Unless a subclass says otherwise, rows are dropped and repeated at random.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.
    """

    # How much of the change in the class ratio comes from adding rare rows, rather than dropping common ones.
    oversampling: ClassVar[float] = 0.0
    # Whether it can carry on after a restart without being fitted again.
    restorable: ClassVar[bool] = True

    def __init__(self, share: float) -> None:
        self.share = share

    @classmethod
    def from_settings(cls, settings: ModelSettings) -> Self:
        return cls(settings.fraud_share)

    def clone(self) -> Self:
        """A sampler that can be fitted while this one stays in use."""
        return copy(self)

    def fit(self, rows: Rows, project: Projection, is_quantity: np.ndarray) -> None:
        """See the rows of a refresh before they are resampled. `is_quantity` has a flag for each feature."""

    def gains(self, totals: np.ndarray) -> np.ndarray:
        """The factors on the common and the rare class that give the rare one its share of these totals."""
        lift = self._lift(totals)
        return np.array([lift ** (self.oversampling - 1), lift**self.oversampling])

    def resample(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        """Multiply each class's weight by its gain."""
        factor = rows.per_row(gains)
        copies = np.where(factor == 1, rows.weight, round_randomly(rows.weight * factor, rng))
        return Rows.of(rows, weight=copies)[copies > 0]

    def resample_update(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        """Resample rows whose labels came between refreshes."""
        return self.resample(rows, gains, rng)

    def _lift(self, totals: np.ndarray) -> float:
        """The factor on the odds of the rare class. A class that already has its share is not made rarer."""
        return max(1.0, self._exact_lift(totals))

    def _exact_lift(self, totals: np.ndarray) -> float:
        common, rare = totals
        if not (common and rare):
            return 1.0
        return self.share / (1 - self.share) * common / rare


class HardExampleSampler(Resampler):
    """Keeps every common row, at a lower weight.

    The window has already dropped most easy rows and kept the hard ones. Dropping more would only lose those.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    >>> rows = _example_rows()
    >>> sampler = HardExampleSampler(share=0.5)
    >>> sampled = sampler.resample(rows, sampler.gains(rows.totals()), np.random.default_rng(0))
    >>> len(sampled), sampled.totals().round().tolist()
    (100, [10.0, 10.0])
    """

    def resample(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        return rows.scaled(rows.per_row(gains))


class IdentitySampler(Resampler):
    """Leaves the class ratio alone.

    Parameters
    ----------
    share
        Has no effect.

    Examples
    --------
    >>> IdentitySampler(share=0.5).gains(np.array([90.0, 10.0])).tolist()
    [1.0, 1.0]
    """

    def gains(self, totals: np.ndarray) -> np.ndarray:
        return np.ones(2)

    def resample(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        return rows


class UnderSampler(Resampler):
    """Drops common rows at random.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    >>> UnderSampler(share=0.5).gains(np.array([80.0, 20.0])).tolist()
    [0.25, 1.0]
    """

    oversampling = 0.0


class OverSampler(Resampler):
    """Repeats rare rows. The repeats of a row are one row with a higher weight.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    >>> rows = _example_rows()
    >>> sampler = OverSampler(share=0.5)
    >>> sampled = sampler.resample(rows, sampler.gains(rows.totals()), np.random.default_rng(0))
    >>> len(sampled), sampled.totals().tolist()
    (100, [90.0, 90.0])
    """

    oversampling = 1.0


class OverUnderSampler(Resampler):
    """Repeats rare rows and drops common ones, by the same factor.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    >>> OverUnderSampler(share=0.5).gains(np.array([80.0, 20.0])).tolist()
    [0.5, 2.0]
    """

    oversampling = 0.5


class WeightedSampler(Resampler):
    """Draws both classes with replacement. At a share of 0.5, a row's rate is inverse to its class's frequency.

    A stream has no fixed number of rows to draw from, so each row gets a Poisson number of copies.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    >>> rows = _example_rows().scaled(np.full(100, 1_000))
    >>> sampler = WeightedSampler(share=0.5)
    >>> sampled = sampler.resample(rows, sampler.gains(rows.totals()), np.random.default_rng(0))
    >>> sampled.totals().round(-4).tolist()
    [30000.0, 30000.0]

    References
    ----------
    Oza, "Online bagging and boosting", IEEE International Conference on Systems, Man and Cybernetics, 2005.
    """

    oversampling = 0.5

    def resample(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        copies = rng.poisson(rows.weight * rows.per_row(gains)).astype(float)
        return Rows.of(rows, weight=copies)[copies > 0]


class BalancedBatchSampler(Resampler):
    """Between refreshes, holds rows back until they make batches with an exact number of rare rows in each.

    It reaches the share by dropping or repeating common rows, and is the only sampler that can make the rare class
    rarer.

    Parameters
    ----------
    share
        The share of rare rows in a batch. It is rounded to a whole number of rows, and to at least one.
    batch_size
        The rows in a batch.

    Examples
    --------
    >>> rows = _example_rows()
    >>> sampler = BalancedBatchSampler(share=0.1, batch_size=20)
    >>> sampled = sampler.resample_update(rows, sampler.gains(rows.totals()), np.random.default_rng(0))
    >>> sampled.target.reshape(-1, 20).sum(axis=1).tolist()
    [2, 2, 2, 2, 2]
    """

    def __init__(self, share: float, batch_size: int) -> None:
        rare_per_batch = max(1, round(batch_size * share))
        super().__init__(rare_per_batch / batch_size)
        self._quotas = (batch_size - rare_per_batch, rare_per_batch)
        # Clones share this list, so that the rows held while a refresh runs pass on to the new layer.
        self._held: list[Rows] = []

    @classmethod
    def from_settings(cls, settings: ModelSettings) -> Self:
        return cls(settings.fraud_share, settings.batch_size)

    def resample_update(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        sampled = self.resample(rows, gains, rng)
        arrived = sampled[repeated_indices(sampled.weight, rng)].unweighted()
        pool = Rows.concat([*self._held, arrived])
        classes = (np.flatnonzero(~pool.target), np.flatnonzero(pool.target))
        batches = min(len(members) // quota for members, quota in zip(classes, self._quotas, strict=True))

        taken = []
        left = []
        for members, quota in zip(classes, self._quotas, strict=True):
            shuffled = rng.permutation(members)
            needed = batches * quota
            taken.append(shuffled[:needed].reshape(batches, quota))
            left.append(shuffled[needed : needed + MAX_HELD_BATCHES * quota])
        self._held[:] = [pool[np.concatenate(left)]]
        by_batch = rng.permuted(np.hstack(taken), axis=1)
        return pool[by_batch.ravel()]

    def _lift(self, totals: np.ndarray) -> float:
        return self._exact_lift(totals)


class SmoteSampler(Resampler):
    """Adds rare rows, each on the line from a rare row to one of its rare neighbours.

    imbalanced-learn's SMOTE takes neither weights, missing values nor a single new row, and a stream needs all three.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    >>> rows = _example_rows()
    >>> sampler = SmoteSampler(share=0.5)
    >>> sampler.fit(rows, project=np.asarray, is_quantity=np.array([True]))
    >>> added = sampler.resample(rows, sampler.gains(rows.totals()), np.random.default_rng(0))[100:]
    >>> len(added), bool(90 <= added.features.min() and added.features.max() <= 99)
    (80, True)

    References
    ----------
    Chawla, Bowyer, Hall and Kegelmeyer, "SMOTE: synthetic minority over-sampling technique", Journal of Artificial
    Intelligence Research, 2002.
    """

    oversampling = 1.0
    restorable = False  # the rows that neighbours are sought among are not stored

    def fit(self, rows: Rows, project: Projection, is_quantity: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self._project = project
        self._is_quantity = is_quantity
        self._rare_features = rows.features[rows.target]
        rare_points = project(self._rare_features)
        self._rare_index = KDTree(rare_points)
        self._mean_difficulty = float(self._difficulty(rare_points).mean())

    def resample(self, rows: Rows, gains: np.ndarray, rng: np.random.Generator) -> Rows:
        rare = rows[rows.target]
        points = self._project(rare.features)
        weight_to_add = rare.weight * (gains[1] - 1) * self._difficulty(points) / self._mean_difficulty
        weight_of_each = max(1.0, weight_to_add.sum() / MAX_SYNTHETIC_ROWS)
        origins = repeated_indices(weight_to_add / weight_of_each, rng)

        # One more, because at a refresh the nearest is the row itself. Drawing that one makes a plain copy.
        count = min(NEIGHBOURS + 1, len(self._rare_features))
        _, neighbours = self._rare_index.query(points, range(1, count + 1))
        partners = neighbours[origins, rng.integers(count, size=len(origins))]

        synthetic = Rows.of(rare[origins], weight=np.full(len(origins), weight_of_each))
        synthetic.features += self._steps(synthetic.features, self._rare_features[partners], rng)
        return Rows.concat([rows, synthetic])

    def _difficulty(self, points: np.ndarray) -> np.ndarray:
        """In what proportion these rare rows give rise to new ones."""
        return np.ones(len(points))

    def _steps(self, start: np.ndarray, end: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random part of the way from each row to its partner. Categories and missing values do not move."""
        width = start.shape[1]
        end = widen(end, width)
        blended = widen(self._is_quantity[None], width) & np.isfinite(start) & np.isfinite(end)
        way = np.subtract(end, start, out=np.zeros_like(end), where=blended)
        return way * rng.random((len(start), 1), np.float32)


class AdasynSampler(SmoteSampler):
    """SMOTE that adds more rows around those rare rows that have common neighbours.

    Parameters
    ----------
    share
        The share of the total weight that the rare class should have.

    Examples
    --------
    The rare rows lie from 90 to 99, and meet the common ones at the lower end.

    >>> rows = _example_rows()
    >>> sampler = AdasynSampler(share=0.5)
    >>> sampler.fit(rows, project=np.asarray, is_quantity=np.array([True]))
    >>> added = sampler.resample(rows, sampler.gains(rows.totals()), np.random.default_rng(0))[100:]
    >>> bool(np.median(added.features) < 92)
    True

    References
    ----------
    He, Bai, Garcia and Li, "ADASYN: adaptive synthetic sampling approach for imbalanced learning", IEEE International
    Joint Conference on Neural Networks, 2008.
    """

    def fit(self, rows: Rows, project: Projection, is_quantity: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self._index = KDTree(project(rows.features))
        self._is_common = ~rows.target
        super().fit(rows, project, is_quantity)

    def _difficulty(self, points: np.ndarray) -> np.ndarray:
        # The nearest is left out, because at a refresh it is the row itself.
        farthest = min(NEIGHBOURS + 1, self._index.n)
        _, neighbours = self._index.query(points, range(2, farthest + 1))
        return self._is_common[neighbours].mean(axis=1) + MIN_DIFFICULTY


SAMPLERS: dict[Sampler, type[Resampler]] = {
    "hard": HardExampleSampler,
    "none": IdentitySampler,
    "under": UnderSampler,
    "over": OverSampler,
    "both": OverUnderSampler,
    "smote": SmoteSampler,
    "adasyn": AdasynSampler,
    "weighted": WeightedSampler,
    "balanced": BalancedBatchSampler,
}

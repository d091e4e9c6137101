"""ICLL for a table that fits in memory, as a scikit-learn estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stream_icll.icll.clustering import Clusters, ward_clusters


class ICLLClassifier(ClassifierMixin, BaseEstimator):
    """Imbalanced Classification via Layered Learning (Cerqueira, Torgo, Branco and Bellinger, 2022).

    A row is borderline when its Ward cluster holds a minority row. Layer 1 learns borderline against easy,
    and layer 2 learns the label on the borderline rows.

    Parameters
    ----------
    model_l1, model_l2 : classifier, default: a random forest
    sampler_l1, sampler_l2 : imbalanced-learn sampler, optional
        Resamples what that layer learns from. It sees the layer's target, as 0 and 1.
    max_cluster_rows : int
        Up to this many rows are clustered exactly. Of more, a sample this large is clustered, every row is
        placed by its nearest centroid, and every minority row is borderline.
    random_state : int or RandomState, optional
        Seeds that sample, and any model or sampler that has no seed of its own.

    Attributes
    ----------
    classes_ : the two labels, sorted
    minority_class_ : the rarer label; the second if they are equally common
    n_clusters_ : int
    borderline_ : bool array, by training row
    model_l1_, model_l2_ : the fitted layers; a constant stands in for one that saw a single class

    Examples
    --------
    >>> amounts = [[5], [6], [7], [8], [9], [10], [900], [950]]
    >>> model = ICLLClassifier(random_state=0).fit(amounts, ["ok"] * 6 + ["fraud"] * 2)
    >>> model.predict([[7], [920]]).tolist()
    ['ok', 'fraud']
    """

    def __init__(
        self,
        model_l1: Any = None,
        model_l2: Any = None,
        *,
        sampler_l1: Any = None,
        sampler_l2: Any = None,
        max_cluster_rows: int = 6_000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model_l1 = model_l1
        self.model_l2 = model_l2
        self.sampler_l1 = sampler_l1
        self.sampler_l2 = sampler_l2
        self.max_cluster_rows = max_cluster_rows
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the borderline rows and fit both layers."""
        check_scalar(self.max_cluster_rows, "max_cluster_rows", Integral, min_val=2)
        points, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(labels)
        classes, counts = np.unique(labels, return_counts=True)
        if len(classes) != 2:
            found = "one class" if len(classes) == 1 else f"{len(classes)} classes"
            raise ValueError(f"Only binary classification is supported. y has {found}.")
        self.classes_ = classes
        self._minority = int(counts[1] <= counts[0])  # its index among the classes
        self.minority_class_ = classes[self._minority]
        rare = labels == self.minority_class_

        self.n_clusters_, self.borderline_ = self._find_borderline(points, rare)
        borderline = self.borderline_
        self.model_l1_ = self._fit_layer(1, self.model_l1, self.sampler_l1, points, borderline)
        self.model_l2_ = self._fit_layer(
            2, self.model_l2, self.sampler_l2, points[borderline], rare[borderline]
        )
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """By row and class. The minority's probability is the product of the layers'."""
        points = self._checked(X)
        rare = _positive_probability(self.model_l1_, points) * _positive_probability(self.model_l2_, points)
        return np.column_stack([1 - rare, rare] if self._minority else [rare, 1 - rare])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The minority class where both layers say so, even if their product is under one half."""
        points = self._checked(X)
        rare = np.logical_and(self.model_l1_.predict(points), self.model_l2_.predict(points))
        return self.classes_[np.where(rare, self._minority, 1 - self._minority)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _find_borderline(self, points: np.ndarray, rare: np.ndarray) -> tuple[int, np.ndarray]:
        """The number of clusters, and whether each row is borderline."""
        if len(points) <= self.max_cluster_rows:
            cluster = ward_clusters(points)
            return int(cluster.max()) + 1, np.isin(cluster, cluster[rare])
        rng = check_random_state(self.random_state)
        sample = rng.choice(len(points), self.max_cluster_rows, replace=False)
        clusters = Clusters.fit(points[sample], rare[sample])
        return len(clusters.centroids), clusters.borderline(points) | rare

    def _fit_layer(
        self, layer: int, model: Any, sampler: Any, points: np.ndarray, positive: np.ndarray
    ) -> Any:
        target = positive.astype(int)
        if positive.all():  # minority rows are positive in both layers, so no layer is all negative
            return DummyClassifier().fit(points, target)
        if sampler is not None:
            try:
                points, target = self._seeded(sampler).fit_resample(points, target)
            except (ValueError, RuntimeError) as error:
                # The clustering decides these counts, so the caller cannot know them.
                error.add_note(f"Layer {layer} has {target.sum()} positive rows of {len(target)}.")
                raise
        if model is None:
            model = RandomForestClassifier()
        return self._seeded(model).fit(points, target)

    def _seeded(self, estimator: Any) -> Any:
        """A clone in which every `random_state` that was left unset, at any depth, follows from this one's."""
        seeded = clone(estimator)
        rng = check_random_state(self.random_state)
        for name, value in seeded.get_params().items():
            if name.split("__")[-1] == "random_state" and value is None:
                seeded.set_params(**{name: rng.randint(np.iinfo(np.int32).max)})
        return seeded

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=[np.float64, np.float32], reset=False)


def _positive_probability(layer: Any, points: np.ndarray) -> np.ndarray:
    """Weighing by the classes, 0 and 1, picks the right column even of a layer that has only one."""
    return layer.predict_proba(points) @ layer.classes_

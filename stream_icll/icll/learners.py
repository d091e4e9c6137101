"""What can learn in a layer: the default, or any river classifier."""

from collections.abc import Sequence
from typing import Any, Protocol, get_args

import numpy as np
from river import base
from scipy.special import logit

from stream_icll.icll.bins import to_bins
from stream_icll.icll.leaves import LeafLearner
from stream_icll.imbalance.losses import Focal
from stream_icll.imbalance.samplers import Rows, whole
from stream_icll.serialization import StateDict
from stream_icll.settings import LearnerName

MOST_LESSONS = 6_000  # rows that a river classifier relearns at a refresh


class Learner(Protocol):
    def margin(self, features: np.ndarray) -> np.ndarray:
        """Log-odds of the rare class, as resampled and weighted: by row, or a float for a single row."""

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        """By row and feature: how the margin would move if that feature alone had the `other` row's value."""

    def successor(self) -> "Learner":
        """A learner to `fit` aside, which shares nothing with this one."""

    def fit(self, rows: Rows, edges: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> None: ...

    def learn(self, rows: Rows, rng: np.random.Generator) -> None: ...

    def state(self) -> StateDict | None:
        """None if there is no portable form, so that it has to relearn from the window."""

    def restore(self, state: StateDict) -> None: ...


class RiverLearner:
    """Any river classifier. It sees each feature by name as a rank from 0 to 1, so never a NaN or an outlier."""

    def __init__(self, classifier: base.Classifier, loss: Focal) -> None:
        self.classifier, self.loss = classifier.clone(), loss
        self._shift = 0.0

    def margin(self, features: np.ndarray) -> np.ndarray:
        # An untrained tree predicts {}.
        chances = [
            self.classifier.predict_proba_one(x).get(True, 0.0) for x in self._inputs(np.atleast_2d(features))
        ]
        return logit(np.clip(chances if features.ndim == 2 else chances[0], 1e-4, 1 - 1e-4)) + self._shift

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        swapped = np.eye(len(other), dtype=bool)
        return np.array([self.margin(np.where(swapped, other, row)) - self.margin(row) for row in features])

    def successor(self) -> "RiverLearner":
        return RiverLearner(self.classifier, self.loss)

    def fit(self, rows: Rows, edges: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> None:
        self._edges, self._names = edges, list(names)
        rows = rows.scaled(np.minimum(1, MOST_LESSONS / rows.weight.sum()))
        rows = rows[rng.permutation(np.repeat(np.arange(len(rows)), whole(rows.weight, rng)))]
        for part in np.array_split(np.arange(len(rows)), 20):
            self.learn(Rows.of(rows[part], weight=np.ones(len(part))), rng)
        # One pass leaves each successor off by a different amount, which would make scores jump at a refresh.
        rows = rows[: MOST_LESSONS // 3]
        self._shift = Focal().best_shift(rows.target, self.margin(rows.features), np.ones(len(rows)))

    def learn(self, rows: Rows, rng: np.random.Generator) -> None:
        """Weights become repeats, because several of river's classifiers accept a weight and ignore it."""
        if self.loss != Focal():
            margin = self.margin(rows.features)
            wanted, plain = (loss.slopes(rows.target, margin)[0] for loss in (self.loss, Focal()))
            rows = rows.scaled(wanted / plain)
        rows = rows[np.repeat(np.arange(len(rows)), whole(np.minimum(rows.weight, 100), rng))]
        for x, target in zip(self._inputs(rows.features), rows.target.tolist(), strict=True):
            self.classifier.learn_one(x, target)

    def _inputs(self, features: np.ndarray) -> list[dict]:
        ranks = to_bins(features, self._edges) / (np.isfinite(self._edges).sum(axis=1) + 1)
        return [dict(zip(self._names, row, strict=True)) for row in ranks.tolist()]

    def state(self) -> None:
        return None

    def restore(self, state: StateDict) -> None:
        raise TypeError("a river classifier has no portable state")


def make_learner(choice: LearnerName | base.Classifier, loss: Focal, seed: int) -> Learner:
    if choice == "trees":
        return LeafLearner(loss)
    from river import forest, linear_model, optim, preprocessing, tree

    classifier: Any
    match choice:
        case "logistic":
            classifier = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.01))
        case "hoeffding":
            classifier = tree.HoeffdingTreeClassifier(
                grace_period=50, delta=0.01, tau=0.2, leaf_prediction="mc"
            )
        case "forest":
            classifier = forest.ARFClassifier(max_features=0.4, leaf_prediction="mc", seed=seed)
        case base.Estimator():
            classifier = choice
        case _:
            raise ValueError(
                f"A layer needs a river classifier or one of {get_args(LearnerName)}, not {choice!r}"
            )
    return RiverLearner(classifier, loss)

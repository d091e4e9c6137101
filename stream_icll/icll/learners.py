"""What can learn in a layer: the default, or any river classifier."""

from collections.abc import Sequence
from typing import Any, Protocol, get_args

import numpy as np
from river import base
from scipy.special import logit

from stream_icll.icll.bins import to_bins
from stream_icll.icll.leaves import LeafLearner
from stream_icll.imbalance.losses import LOG_LOSS, Focal
from stream_icll.imbalance.samplers import Rows, repeated_indices
from stream_icll.serialization import StateDict
from stream_icll.settings import LearnerName

# A river classifier takes one row at a time, in Python, so these three bound the time that it takes.
MAX_FIT_ROWS = 6_000  # relearned at a refresh
MAX_INTERCEPT_ROWS = 2_000  # scored after that, to fit the intercept
MAX_REPEATS = 100  # of one row, however much it weighs

FIT_CHUNKS = 20  # focal weights depend on the classifier so far, and are worked out anew for each chunk
MIN_PROBABILITY = 1e-4  # a tree's pure leaf says 0 or 1, whose log-odds are infinite


class Learner(Protocol):
    """What a layer needs of its classifier."""

    def margin(self, features: np.ndarray) -> np.ndarray:
        """Log-odds of the rare class, as resampled and weighted: by row, or a float for a single row."""

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        """By row and feature: how the margin would move if that feature alone had the `other` row's value."""

    def clone(self) -> "Learner":
        """A learner for the next refresh to `fit`, which shares nothing with this one."""

    def fit(self, rows: Rows, edges: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> None:
        """Train at a refresh. `edges` and `names` hold each feature's bin edges and name."""

    def learn(self, rows: Rows, margin: np.ndarray, rng: np.random.Generator) -> None:
        """Update between refreshes. `margin` is the layer's, with its adapter's part."""

    def state(self) -> StateDict | None:
        """None if there is no portable form, so that it has to relearn from the window."""

    def restore(self, state: StateDict) -> None:
        """Take over what `state` returned."""


class RiverLearner:
    """Any river classifier. It sees each feature by name as a rank from 0 to 1, so never a NaN or an outlier."""

    def __init__(self, classifier: base.Classifier, loss: Focal) -> None:
        self.classifier = classifier.clone()
        self.loss = loss
        self._intercept = 0.0

    def margin(self, features: np.ndarray) -> np.ndarray:
        inputs = self._inputs(np.atleast_2d(features))
        # An untrained tree predicts {}.
        by_row = [self.classifier.predict_proba_one(x).get(True, 0.0) for x in inputs]
        probability = by_row if features.ndim == 2 else by_row[0]
        return logit(np.clip(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY)) + self._intercept

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        swapped = np.eye(len(other), dtype=bool)
        return np.array([self.margin(np.where(swapped, other, row)) - self.margin(row) for row in features])

    def clone(self) -> "RiverLearner":
        """Untrained, like river's own clones."""
        return RiverLearner(self.classifier, self.loss)

    def fit(self, rows: Rows, edges: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> None:
        self._edges = edges
        self._names = list(names)
        repeats = rows.weight * np.minimum(1, MAX_FIT_ROWS / rows.weight.sum())
        sample = rows[rng.permutation(repeated_indices(repeats, rng))].unweighted()
        for chunk in np.array_split(np.arange(len(sample)), FIT_CHUNKS):
            self._learn(sample[chunk], rng)
        # One pass leaves each clone off by a different amount, which would make scores jump at a refresh.
        sample = sample[:MAX_INTERCEPT_ROWS]
        self._intercept = LOG_LOSS.best_intercept(sample.target, self.margin(sample.features), sample.weight)

    def learn(self, rows: Rows, margin: np.ndarray, rng: np.random.Generator) -> None:
        self._learn(rows, rng)

    def _learn(self, rows: Rows, rng: np.random.Generator) -> None:
        """Weights become repeats, because several of river's classifiers accept a weight and ignore it."""
        if self.loss != LOG_LOSS:
            rows = rows.scaled(self._focal_weights(rows))
        rows = rows[repeated_indices(np.minimum(rows.weight, MAX_REPEATS), rng)]
        for x, target in zip(self._inputs(rows.features), rows.target.tolist(), strict=True):
            self.classifier.learn_one(x, target)

    def _focal_weights(self, rows: Rows) -> np.ndarray:
        """The weights under which log loss has the gradient of this learner's loss."""
        margin = self.margin(rows.features)
        focal_gradient, _ = self.loss.derivatives(rows.target, margin)
        log_gradient, _ = LOG_LOSS.derivatives(rows.target, margin)
        return focal_gradient / log_gradient

    def _inputs(self, features: np.ndarray) -> list[dict[Any, float]]:
        highest_bin = np.isfinite(self._edges).sum(axis=1) + 1
        ranks = to_bins(features, self._edges) / highest_bin
        return [dict(zip(self._names, row, strict=True)) for row in ranks.tolist()]

    def state(self) -> None:
        return None

    def restore(self, state: StateDict) -> None:
        raise TypeError("a river classifier has no portable state")


def make_learner(choice: LearnerName | base.Classifier, loss: Focal, seed: int) -> Learner:
    """The learner of this name, or one around a river classifier."""
    if choice == "trees":
        return LeafLearner(loss)
    from river import forest, linear_model, optim, preprocessing, tree

    # The trees' leaves predict their class shares ("mc"), since naive Bayes is far too sure on correlated features.
    classifier: Any
    match choice:
        case "logistic":
            classifier = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.01))
        case "hoeffding":
            # It splits sooner than by river's defaults, as it has only MAX_FIT_ROWS rows to grow on.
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

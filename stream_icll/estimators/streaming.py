"""The service's model as a river classifier."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from river import base

from stream_icll.estimators.rows import RowFeaturizer
from stream_icll.hashing import scramble
from stream_icll.model.examples import Examples, Feedback, StatusUpdates
from stream_icll.model.model import Model
from stream_icll.schema.dicts import Cells, DictReader
from stream_icll.settings import Cost, LearnerName, Loss, ModelSettings, Sampler

if TYPE_CHECKING:
    import pandas as pd

MOST_HELD = 2_048  # rows, which are learned together because a call costs as much as hundreds of them
SURPRISING = 0.3  # a label this far from its score is learned before the next prediction


@dataclass(slots=True)
class _Prediction:
    """The latest, since its row is usually the next to be learned."""

    x: dict[Any, Any]
    cells: Cells
    score: float


class StreamingICLL(base.Classifier):
    """Layered learning for a rare class, on a stream.

    A sliding window of examples is re-clustered from time to time. Layer 1 learns which rows fall in clusters that
    hold a fraud, layer 2 learns the label among those, and the probability is their calibrated product.
    Features may be numbers, text or missing, and may come and go. The rare class is `True`.

    Parameters
    ----------
    model_l1, model_l2
        Any river classifier, or a learner's name. The default is boosted trees.
    sampler, cost, loss, fraud_share, class_weight, window, layers, seed
        As the command line's settings of the same names.

    Examples
    --------
    >>> model = StreamingICLL()
    >>> for i in range(2_000):
    ...     fraud = i % 50 == 0
    ...     model.learn_one({"amount": 900.0 if fraud else i % 40, "country": "NL"}, fraud)
    >>> model.predict_one({"amount": 900.0, "country": "NL"}), model.predict_one({"amount": 12.5})
    (True, False)
    """

    def __init__(
        self,
        model_l1: base.Classifier | LearnerName | None = None,
        model_l2: base.Classifier | LearnerName | None = None,
        *,
        sampler: Sampler = ModelSettings.sampler,
        cost: Cost = ModelSettings.cost,
        loss: Loss = ModelSettings.loss,
        fraud_share: float = ModelSettings.fraud_share,
        class_weight: float = ModelSettings.class_weight,
        window: int = ModelSettings.window,
        layers: bool = ModelSettings.layers,
        seed: int | None = ModelSettings.seed,
    ) -> None:
        self.model_l1 = model_l1
        self.model_l2 = model_l2
        self.sampler = sampler
        self.cost = cost
        self.loss = loss
        self.fraud_share = fraud_share
        self.class_weight = class_weight
        self.window = window
        self.layers = layers
        self.seed = seed
        settings = ModelSettings(
            sampler=sampler,
            cost=cost,
            loss=loss,
            fraud_share=fraud_share,
            class_weight=class_weight,
            window=window,
            layers=layers,
            seed=int(np.random.default_rng().integers(2**31)) if seed is None else seed,
            maturity=0.0,
        )
        self._model = Model(settings, (model_l1, model_l2))
        self._model.window.reporting.heard[:] = np.inf  # every row comes with its label
        self._reader = DictReader()
        self._features = RowFeaturizer(self._reader, settings.max_entities)
        self._held: list[Cells] = []
        self._labels: list[bool] = []
        self._urgent = False
        self._predicted: _Prediction | None = None

    @property
    def warming_up(self) -> bool:
        """Whether it has seen too few of the rare class for its probabilities to mean much."""
        self._teach()
        return self._model.warming_up

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[Any, float]:  # type: ignore[override]
        if self._urgent:
            self._teach()
        cells = self._reader.read_one(x)
        score = float(self._model.score(self._features.peek(cells), 1.0)[0])
        self._predicted = _Prediction(dict(x), cells, score)
        return {False: 1 - score, True: score}

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        fraud = _is_rare(y)
        predicted = self._predicted
        self._predicted = None
        has_new_keys = self._reader.admit(x.keys())
        if predicted and not has_new_keys and predicted.x == x:
            self._urgent |= abs(fraud - predicted.score) > SURPRISING
            self._hold(predicted.cells, [fraud])
        else:
            self._urgent = True  # without a score, it may be a surprise
            self._hold(self._reader.read_one(x), [fraud])

    def predict_proba_many(self, X: "pd.DataFrame") -> "pd.DataFrame":
        import pandas as pd

        self._teach()
        score = self._model.score(self._features.peek(self._reader.read_many(X)), np.ones(len(X)))[0]
        return pd.DataFrame({False: 1 - score, True: score}, index=X.index)

    def predict_many(self, X: "pd.DataFrame") -> "pd.Series":
        return self.predict_proba_many(X)[True].rename(None) > 0.5

    def learn_many(self, X: "pd.DataFrame", y: "pd.Series") -> None:
        frauds = list(map(_is_rare, y.tolist()))
        if len(frauds) != len(X):
            raise ValueError(f"X has {len(X)} rows and y has {len(frauds)}")
        self._reader.admit(set(X.columns))
        cells = self._reader.read_many(X)
        start = 0
        while start < len(frauds):
            end = start + MOST_HELD - len(self._labels)
            self._hold(cells[start:end], frauds[start:end])
            start = end
        self._urgent = True

    def _hold(self, cells: Cells, frauds: list[bool]) -> None:
        """Easy rows are learned in bulk. Any that could change a prediction are learned before the next one."""
        self._held.append(cells)
        self._labels += frauds
        if len(self._labels) >= MOST_HELD:
            self._teach()

    def _teach(self) -> None:
        """Run the held rows through the model as transactions, a second apart, that are labelled at once."""
        held = self._held
        fraud = np.array(self._labels, bool)
        self._held = []
        self._labels = []
        self._urgent = False
        if not held:
            return
        model = self._model
        time = np.arange(model.rows, model.rows + len(fraud), dtype=float)
        key = scramble(time.astype(np.uint64), 1)
        amount = np.ones(len(time))
        features = self._features.take(held, fraud, time)
        scores = model.assess(features, amount)
        examples = Examples.unsampled(key, time, amount, scores, features, fraud.astype(np.int8), time)
        feedback = Feedback(StatusUpdates.empty(), examples[fraud])
        model.learn_after(feedback, len(examples), model.window.sample(examples[~fraud]), time[-1] + 1)
        model.refresh(self._features.featurizer.features, wait=True, background=False)


def _is_rare(y: Any) -> bool:
    if y not in (False, True):
        raise ValueError(f"A label must be True or False (or 1 or 0), not {y!r}")
    return bool(y)

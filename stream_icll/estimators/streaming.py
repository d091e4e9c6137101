"""The service's model as a river classifier."""

from typing import TYPE_CHECKING, Any

import numpy as np
from river import base

from stream_icll.engine.records import Changes, Judged
from stream_icll.estimators.rows import Block, RowEncoder
from stream_icll.hashing import scramble
from stream_icll.model.model import Model
from stream_icll.model.window import as_examples
from stream_icll.settings import AlertSettings, Cost, LearnerName, Loss, ModelSettings, Sampler

if TYPE_CHECKING:
    import pandas as pd

MOST_HELD = 2_048  # rows
SURPRISING = 0.3  # a label this far from its score is learned before the next prediction


class StreamingICLL(base.Classifier):
    """Layered learning for a rare class, on a stream.

    A sliding window of examples is re-clustered from time to time. Layer 1 learns which rows fall in clusters that
    hold a fraud, layer 2 learns the label among those, and the probability is their calibrated product.
    Features may be numbers, text or missing, and may come and go. The rare class is `True`.

    Parameters
    ----------
    model_l1, model_l2
        Any river classifier, or a learner's name. The default is logistic regression on boosted trees' leaves.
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
        self.model_l1, self.model_l2 = model_l1, model_l2
        self.sampler, self.cost, self.loss = sampler, cost, loss
        self.fraud_share, self.class_weight = fraud_share, class_weight
        self.window, self.layers, self.seed = window, layers, seed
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
        self._model = Model(settings, AlertSettings(), (model_l1, model_l2))
        self._encoder = RowEncoder(settings.max_entities)
        self._held: list[Block] = []
        self._labels: list[bool] = []
        self._urgent = False
        self._predicted: tuple[dict[Any, Any], Block, float] | None = None

    @property
    def warming_up(self) -> bool:
        """Whether it has seen too few of the rare class for its probabilities to mean much."""
        self._teach()
        return self._model.warming_up

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[Any, float]:  # type: ignore[override]
        if self._urgent:
            self._teach()
        block = self._encoder.read_one(x)
        score = float(self._model.score(self._encoder.peek(block), 1.0)[0])
        self._predicted = dict(x), block, score
        return {False: 1 - score, True: score}

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        fraud, predicted, self._predicted = _is_rare(y), self._predicted, None
        if self._encoder.admit(x.keys()) or not predicted or predicted[0] != x:
            predicted = x, self._encoder.read_one(x), 0.5
        self._urgent |= abs(fraud - predicted[2]) > SURPRISING
        self._hold(predicted[1], [fraud])

    def predict_proba_many(self, X: "pd.DataFrame") -> "pd.DataFrame":
        import pandas as pd

        self._teach()
        score = self._model.score(self._encoder.peek(self._encoder.read_many(X)), np.ones(len(X)))[0]
        return pd.DataFrame({False: 1 - score, True: score}, index=X.index)

    def predict_many(self, X: "pd.DataFrame") -> "pd.Series":
        return self.predict_proba_many(X)[True].rename(None) > 0.5

    def learn_many(self, X: "pd.DataFrame", y: "pd.Series") -> None:
        frauds = list(map(_is_rare, y.tolist()))
        if len(frauds) != len(X):
            raise ValueError(f"X has {len(X)} rows and y has {len(frauds)}")
        self._encoder.admit(set(X.columns))
        block, end = self._encoder.read_many(X), 0
        while end < len(frauds):
            start, end = end, end + MOST_HELD - len(self._labels)
            self._hold(block[start:end], frauds[start:end])
        self._urgent = True

    def _hold(self, block: Block, frauds: list[bool]) -> None:
        """Easy rows are learned in bulk. Any that could change a prediction are learned before the next one."""
        self._held.append(block)
        self._labels += frauds
        if len(self._labels) >= MOST_HELD:
            self._teach()

    def _teach(self) -> None:
        """Run the held rows through the model as transactions, a second apart, that are labelled at once."""
        held, fraud, model = self._held, np.array(self._labels, bool), self._model
        self._held, self._labels, self._urgent = [], [], False
        if not held:
            return
        time = np.arange(model.rows, model.rows + len(fraud), dtype=float)
        key, amount = scramble(time.astype(np.uint64), 1), np.ones(len(time))
        features = self._encoder.take(held, fraud, time)
        facts = {"key": key, "time": time, "amount": amount, "status": fraud.astype(np.int8), "known": time}
        rows = Judged.of(model.assess(key, features, amount), **facts)
        examples = model.window.sample(rows[~fraud], features[~fraud])
        frauds = as_examples(rows[fraud], features[fraud])
        model.around(lambda: (rows, examples), Changes.empty(), frauds, time, time[-1] + 1)
        model.refresh(self._encoder.featurizer.features, wait=True, aside=False)


def _is_rare(y: Any) -> bool:
    if y not in (False, True):
        raise ValueError(f"A label must be True or False (or 1 or 0), not {y!r}")
    return bool(y)

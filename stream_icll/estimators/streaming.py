"""The service's model as a river classifier."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from river import base

from stream_icll.estimators.examples import ExampleStream
from stream_icll.estimators.payments import PaymentStream
from stream_icll.settings import Cost, LearnerName, Loss, ModelSettings, Roles, Sampler

if TYPE_CHECKING:
    import pandas as pd


class StreamingICLL(base.Classifier):
    """Layered learning for a rare class, on a stream.

    A sliding window of examples is re-clustered from time to time. Layer 1 learns which rows fall in clusters that
    hold a fraud, layer 2 learns the label among those, and the probability is their calibrated product.
    Features may be numbers, text or missing, and may come and go. The rare class is `True`.

    Parameters
    ----------
    model_l1, model_l2
        Any river classifier, or a learner's name. The default is boosted trees.
    time, entities, amount
        Keys of the rows, which make them payments: each gets the features of its entities' histories. A payment joins
        those when it is first predicted or learned, so give them in time order. The other two need `time`.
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
        time: str | None = None,
        entities: Sequence[str] | None = None,
        amount: str | None = None,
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
        self.time = time
        self.entities = entities
        self.amount = amount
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
        )
        self._stream: ExampleStream | PaymentStream
        if time:
            roles = Roles(
                time=(time,),
                amount=amount,
                entity=(entities,) if isinstance(entities, str) else tuple(entities or ()),
            )
            self._stream = PaymentStream(roles, settings, (model_l1, model_l2))
        elif entities or amount:
            raise ValueError(
                "entities and amount need a time; give the key that holds it, as in time='paid_at'"
            )
        else:
            self._stream = ExampleStream(settings, (model_l1, model_l2))

    @property
    def warming_up(self) -> bool:
        """Whether it has seen too few of the rare class for its probabilities to mean much."""
        return self._stream.warming_up

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[Any, float]:  # type: ignore[override]
        score = self._stream.score_one(x)
        return {False: 1 - score, True: score}

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        self._stream.learn_one(x, _is_rare(y))

    def predict_proba_many(self, X: "pd.DataFrame") -> "pd.DataFrame":
        import pandas as pd

        score = self._stream.score_many(X)
        return pd.DataFrame({False: 1 - score, True: score}, index=X.index)

    def predict_many(self, X: "pd.DataFrame") -> "pd.Series":
        return self.predict_proba_many(X)[True].rename(None) > 0.5

    def learn_many(self, X: "pd.DataFrame", y: "pd.Series") -> None:
        frauds = list(map(_is_rare, y.tolist()))
        if len(frauds) != len(X):
            raise ValueError(f"X has {len(X)} rows and y has {len(frauds)}")
        self._stream.learn_many(X, frauds)


def _is_rare(y: Any) -> bool:
    if y not in (False, True):
        raise ValueError(f"A label must be True or False (or 1 or 0), not {y!r}")
    return bool(y)

"""The model for the library's callers whose rows are plain examples, with no time, entity or amount."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_icll.estimators.rows import RowFeaturizer
from stream_icll.hashing import scramble
from stream_icll.icll.layers import Classifiers
from stream_icll.model.examples import Examples, Feedback, StatusUpdates
from stream_icll.model.model import Model
from stream_icll.schema.dicts import Cells, DictReader
from stream_icll.settings import ModelSettings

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


class ExampleStream:
    """A prediction leaves no trace, and every row that is learned from comes with its label."""

    def __init__(self, settings: ModelSettings, classifiers: Classifiers) -> None:
        self._model = Model(replace(settings, maturity=0.0), classifiers)
        self._model.window.reporting.heard[:] = np.inf
        self._reader = DictReader()
        self._features = RowFeaturizer(self._reader, settings.max_entities)
        self._held: list[Cells] = []
        self._labels: list[bool] = []
        self._urgent = False
        self._predicted: _Prediction | None = None

    @property
    def warming_up(self) -> bool:
        self._teach()
        return self._model.warming_up

    def score_one(self, x: dict[Any, Any]) -> float:
        if self._urgent:
            self._teach()
        cells = self._reader.read_one(x)
        score = float(self._model.score(self._features.peek(cells), 1.0)[0])
        self._predicted = _Prediction(dict(x), cells, score)
        return score

    def learn_one(self, x: dict[Any, Any], fraud: bool) -> None:
        predicted = self._predicted
        self._predicted = None
        has_new_keys = self._reader.admit(x.keys())
        if predicted and not has_new_keys and predicted.x == x:
            self._urgent |= abs(fraud - predicted.score) > SURPRISING
            self._hold(predicted.cells, [fraud])
        else:
            self._urgent = True  # without a score, it may be a surprise
            self._hold(self._reader.read_one(x), [fraud])

    def score_many(self, X: "pd.DataFrame") -> np.ndarray:
        self._teach()
        return self._model.score(self._features.peek(self._reader.read_many(X)), np.ones(len(X)))[0]

    def learn_many(self, X: "pd.DataFrame", frauds: list[bool]) -> None:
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

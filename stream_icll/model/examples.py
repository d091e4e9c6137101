"""What goes into the model and what comes out. Times are seconds on the stream's clock."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import Source, Status


@dataclass
class Scores(Columns):
    """What the model makes of transactions."""

    score: np.ndarray = column(np.float64)  # the probability of fraud
    # The layers' log-odds; NaN while the model is too rough for later ones to be calibrated by it.
    margin: np.ndarray = column(np.float64)
    # The deep trees' log-odds less those; NaN if they were not asked.
    dissent: np.ndarray = column(np.float32)
    layer1: np.ndarray = column(np.float32)
    layer2: np.ndarray = column(np.float32)
    version: np.ndarray = column(np.int32)
    warming_up: np.ndarray = column(np.bool_)


@dataclass
class Examples(Columns):
    """Transactions to learn from, with the features that they were scored with."""

    key: np.ndarray = column(np.uint64)
    time: np.ndarray = column(np.float64)
    amount: np.ndarray = column(np.float64)
    score: np.ndarray = column(np.float64)
    margin: np.ndarray = column(np.float64)
    dissent: np.ndarray = column(np.float32)
    features: np.ndarray = column(np.float32, matrix=True)
    status: np.ndarray = column(np.int8)
    label_time: np.ndarray = column(np.float64)
    source: np.ndarray = column(np.int8)
    action: np.ndarray = column(np.int8)
    pass_probability: np.ndarray = column(np.float32)
    inclusion_probability: np.ndarray = column(np.float64)  # with which the window sampled it
    priority: np.ndarray = column(np.float64)  # to which that probability is proportional
    # When the layers should learn from it; infinite once they have.
    release_time: np.ndarray = column(np.float64)

    @classmethod
    def unsampled(
        cls,
        key: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        scores: Scores,
        features: np.ndarray,
        status: np.ndarray,
        label_time: np.ndarray,
    ) -> Self:
        """Allowed transactions as they are offered to the window, which decides the last three columns."""
        return cls(
            key=key,
            time=time,
            amount=amount,
            score=scores.score,
            margin=scores.margin,
            dissent=scores.dissent,
            features=features,
            status=status,
            label_time=label_time,
            source=np.full(len(key), Source.CHARGEBACK, np.int8),
            action=np.full(len(key), Action.ALLOW, np.int8),
            pass_probability=np.ones(len(key), np.float32),
            inclusion_probability=np.ones(len(key)),
            priority=np.ones(len(key)),
            release_time=np.ones(len(key)),
        )


@dataclass
class StatusUpdates(Columns):
    """Earlier transactions whose status has changed, in the order in which it did."""

    key: np.ndarray = column(np.uint64)
    previous: np.ndarray = column(np.int8)
    status: np.ndarray = column(np.int8)
    label_time: np.ndarray = column(np.float64)
    feed: np.ndarray = column(np.int8)  # as `feed_of` gives it
    first_row: np.ndarray = column(np.int32)  # of the batch, that may know of it

    @property
    def touch_fraud(self) -> np.ndarray:
        return (self.status == Status.FRAUD) | (self.previous == Status.FRAUD)


@dataclass
class Feedback:
    """What a step's labels say. `frauds` has an example for each update to or from fraud."""

    updates: StatusUpdates
    frauds: Examples

    def split(self, rows: int) -> tuple["Feedback", "Feedback"]:
        """What was known before the whole of a batch of so many rows, and the rest."""
        if not len(self.updates):
            return self, self
        earlier = np.count_nonzero(self.updates.first_row == 0) if rows else 0
        frauds = np.count_nonzero(self.updates.touch_fraud[:earlier])
        return (
            Feedback(self.updates[:earlier], self.frauds[:frauds]),
            Feedback(self.updates[earlier:], self.frauds[frauds:]),
        )

"""What one step taught. Applying a detector's lessons to its last checkpoint rebuilds it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stream_icll.engine.clock import Clock
from stream_icll.engine.records import Changes, Entries, Examples
from stream_icll.features.featurizer import Column
from stream_icll.features.histories import Verdicts
from stream_icll.monitor.observations import Probe
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict

# By status; WAITING is -1, and so the last.
_IS_FRAUD, _IS_CLEAN = np.array([[0, 1, 0, 0, 0], [1, 0, 1, 0, 0]], np.int8)


def touches_fraud(changes: Changes) -> np.ndarray:
    return (changes.status == Status.FRAUD) | (changes.previous == Status.FRAUD)


def verdicts(changes: Changes, fraud_categories: np.ndarray) -> Verdicts:
    c = changes
    return Verdicts(
        before=c.before.astype(np.int32),
        fraud=_IS_FRAUD[c.status] - _IS_FRAUD[c.previous],
        clean=_IS_CLEAN[c.status] - _IS_CLEAN[c.previous],
        time=c.active.astype(float),
        amount=c.amount.astype(float),
        deviation=c.deviation.astype(np.float32),
        entities=c.entities if len(c) else np.empty((0, 0), np.uint64),
        categories=fraud_categories,
    )


@dataclass
class JournalEntry:
    clock: Clock
    columns: list[Column]  # all of them if there are new ones, else none
    entries: Entries  # the new transactions
    categories: np.ndarray
    examples: Examples  # those of them that were drawn for the window
    probe: Probe
    changes: Changes
    frauds: Examples  # one for each change to or from fraud
    fraud_categories: np.ndarray
    settled: float  # the time up to which labels were applied

    def without_labels(self) -> Self:
        """The lesson, had the label feed been silent."""
        changes = self.changes[self.changes.status == Status.MATURED]
        return replace(
            self, changes=changes, frauds=self.frauds[:0], fraud_categories=self.fraud_categories[:0]
        )

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        kinds = {"clock": Clock, "entries": Entries, "examples": Examples, "probe": Probe}
        kinds |= {"changes": Changes, "frauds": Examples}
        return cls(
            **{name: kinds[name](**value) if name in kinds else value for name, value in state.items()}
        )

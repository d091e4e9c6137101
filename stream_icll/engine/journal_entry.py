"""What one step taught. Applying a detector's journal entries to its last checkpoint rebuilds it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.engine.clock import Clock
from stream_icll.engine.records import LabelChanges, ScoredTransactions
from stream_icll.features.categories import CategoryLabels
from stream_icll.features.histories import EntityLabels
from stream_icll.model.examples import Examples, Feedback, StatusUpdates
from stream_icll.rules.tally import Tally
from stream_icll.schema.labels import Status


@dataclass
class InputSample(Columns):
    """A uniform sample of the user's own columns, for the monitor. A category stands as its log share of traffic."""

    time: np.ndarray = column(np.float64)
    values: np.ndarray = column(np.float32, matrix=True)


class RoleCount(NamedTuple):
    """Of a step's messages, how many had a readable value for a role."""

    present: int
    rows: int
    is_feature: bool  # a transaction is scored without it, where it would otherwise be a dead letter


@dataclass
class AppliedLabels:
    """What a step's labels changed, in the form that each learner takes."""

    changes: LabelChanges
    frauds: Examples  # one for each change to or from fraud
    fraud_categories: np.ndarray  # of those
    until: float  # every label that was known before this time has been applied
    rule_frauds: Tally

    @classmethod
    def none(cls, until: float) -> Self:
        return cls(LabelChanges.empty(), Examples.empty(), np.empty((0, 0), np.uint64), until, {})

    def for_model(self) -> Feedback:
        if not len(self.changes):
            return Feedback(StatusUpdates.empty(), self.frauds)
        return Feedback(self.changes.as_updates(), self.frauds)

    def for_histories(self) -> EntityLabels:
        transactions = self.changes.transactions
        return EntityLabels(
            first_row=self.changes.first_row,
            fraud=self.change_in(Status.FRAUD),
            clean=transactions.outcomes.is_clean.view(np.int8) - self.changes.previous.is_clean,
            time=transactions.active_time,
            amount=transactions.amount,
            deviation=transactions.deviation,
            entities=transactions.entities,
        )

    def for_categories(self) -> CategoryLabels:
        fraud = self.change_in(Status.FRAUD)
        changed = fraud.nonzero()[0]
        time = self.changes.transactions.active_time[changed]
        return CategoryLabels(self.changes.first_row[changed], fraud[changed], time, self.fraud_categories)

    def change_in(self, status: Status) -> np.ndarray:
        """+1 where a transaction came to have this status, and -1 where it ceased to."""
        has_it = self.changes.status == status.value
        had_it = self.changes.previous.status == status.value
        return has_it.view(np.int8) - had_it

    def only_silence(self) -> Self:
        """Had the label feed been silent."""
        changes = self.changes[self.changes.is_by_silence]
        return replace(
            self,
            changes=changes,
            frauds=self.frauds[:0],
            fraud_categories=self.fraud_categories[:0],
            rule_frauds={},
        )


@dataclass
class JournalEntry:
    """One step's effect on everything but the transaction store."""

    clock: Clock
    transactions: ScoredTransactions  # the new ones
    categories: np.ndarray  # of those
    respelled: np.ndarray  # pairs of keys: categories that were merged into their folded spellings
    examples: Examples  # those of them that the window sampled
    inputs: InputSample
    labels: AppliedLabels
    strays: int  # rows whose times the clock did not believe
    rule_hits: Tally
    roles: dict[str, RoleCount] = field(default_factory=dict)  # by field
    segment_names: list[tuple[int, str, str]] = field(default_factory=list)  # new keys, with column and value
    is_frozen: bool = False
    is_withdrawn: bool = False  # its labels were rolled back, so it was scored with what was not so

    def withdrawn(self) -> Self:
        return replace(self, labels=self.labels.only_silence(), is_withdrawn=True)

"""What the detector keeps of a transaction, and what a label does to it. Times are seconds on the stream's clock."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.decisions.policy import Decisions
from stream_icll.model.examples import Examples, Scores, StatusUpdates
from stream_icll.schema.actions import first_status
from stream_icll.schema.labels import NO_FILE, Labels, Source, Status, feed_of
from stream_icll.schema.money import Money


@dataclass
class Outcomes(Columns):
    """What is known of transactions, and from whom."""

    status: np.ndarray = column(np.int8)
    label_time: np.ndarray = column(np.float64)  # of the latest label
    source: np.ndarray = column(np.int8)
    # It was still waiting after the longest delay of any recent fraud.
    is_quiet: np.ndarray = column(np.bool_)

    @property
    def is_clean(self) -> np.ndarray:
        """To entity histories, which need to see within days that a merchant's frauds have stopped."""
        status = self.status
        is_legitimate = (status == Status.LEGITIMATE.value) | (status == Status.MATURED.value)
        return is_legitimate | (self.is_quiet & (status == Status.WAITING.value))

    @classmethod
    def after(cls, action: np.ndarray) -> Self:
        """Of transactions that have just been decided on."""
        count = len(action)
        return cls(
            status=first_status(action),
            label_time=np.full(count, -np.inf),
            source=np.full(count, Source.CHARGEBACK, np.int8),
            is_quiet=np.zeros(count, bool),
        )


@dataclass
class ScoredTransactions(Columns):
    """All that it takes to answer a transaction again, and to make use of its label."""

    row_id: np.ndarray = column(np.int64)  # given by the transaction store
    key: np.ndarray = column(np.uint64)  # hash of its id
    digest: np.ndarray = column(np.uint64)  # of its id and content
    time: np.ndarray = column(np.float64)
    active_time: np.ndarray = column(np.float64)  # on a clock that stands still while the stream pauses
    amount: np.ndarray = column(np.float64)  # 1 for every row of a stream that has no amount column
    money: Money = column(Money)
    entities: np.ndarray = column(np.uint64, matrix=True)
    deviation: np.ndarray = column(np.float32)  # of its amount, for the entity to which it is most unusual
    scores: Scores = column(Scores)
    decisions: Decisions = column(Decisions)
    outcomes: Outcomes = column(Outcomes)

    @property
    def countable_amount(self) -> np.ndarray:
        """For totals of money, which leave out refunds and currencies that have no rate."""
        return np.where(self.money.is_converted & (self.amount > 0), self.amount, 0.0)

    def as_examples(self, features: np.ndarray) -> Examples:
        outcomes = self.outcomes
        examples = Examples.unsampled(
            self.key, self.time, self.amount, self.scores, features, outcomes.status, outcomes.label_time
        )
        examples.source = outcomes.source
        examples.action = self.decisions.action
        examples.pass_probability = self.decisions.pass_probability
        return examples


@dataclass
class Details(Columns):
    """The bulk of a stored transaction, which is read only for a fraud or a redelivered alert or ruling."""

    categories: np.ndarray = column(np.uint64, matrix=True)
    features: np.ndarray = column(np.float32, matrix=True)
    reasons: np.ndarray = column(object)  # a list of them for an alert that was explained, and otherwise None
    rules: np.ndarray = column(object)  # the names of those that it hit, the deciding one last; or None


@dataclass
class LoggedLabels(Columns):
    """What was said of stored transactions. Each one's log begins with its outcome before any file labelled it."""

    row_id: np.ndarray = column(np.int64)
    file: np.ndarray = column(np.int64)
    status: np.ndarray = column(np.int8)
    label_time: np.ndarray = column(np.float64)
    source: np.ndarray = column(np.int8)

    @classmethod
    def outcomes_of(cls, transactions: ScoredTransactions) -> Self:
        no_file = np.full(len(transactions), NO_FILE, np.int64)
        return cls.of(transactions.outcomes, row_id=transactions.row_id, file=no_file)

    @classmethod
    def sent(cls, labels: Labels, row_id: np.ndarray) -> Self:
        return cls.of(labels, row_id=row_id, label_time=labels.time)


@dataclass
class LabelChanges(Columns):
    """Stored transactions whose status changed or that became quiet, once per change, with what undoes that."""

    transactions: ScoredTransactions = column(ScoredTransactions)  # with their outcomes after the change
    previous: Outcomes = column(Outcomes)
    first_row: np.ndarray = column(np.int32)  # of the step's batch, that may know of it

    @property
    def status(self) -> np.ndarray:
        return self.transactions.outcomes.status

    @property
    def is_by_silence(self) -> np.ndarray:
        """Those that no message made."""
        return (self.status == Status.MATURED) | (self.status == self.previous.status)

    def as_updates(self) -> StatusUpdates:
        transactions = self.transactions
        outcomes = transactions.outcomes
        return StatusUpdates(
            key=transactions.key,
            previous=self.previous.status,
            status=outcomes.status,
            label_time=outcomes.label_time,
            feed=feed_of(outcomes.status, outcomes.source, transactions.decisions.alert),
            first_row=self.first_row,
        )

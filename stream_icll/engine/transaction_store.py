"""Where transactions wait for their labels, and labels for their transactions or their time."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from stream_icll.engine.records import Details, LoggedLabels, Outcomes, ScoredTransactions
from stream_icll.features.listing import Feature
from stream_icll.schema.labels import Labels


class TransactionStore(Protocol):
    """The contract that the stores in memory, SQLite and PostgreSQL keep alike.

    What a step changes is sure to show only from the next step on.
    """

    def add(self, transactions: ScoredTransactions, details: Details) -> None:
        """Each is a row of its own, even if another has its key. Row ids rise in the order of adding."""

    def find(self, keys: np.ndarray, since: float) -> ScoredTransactions:
        """Every row with any of these keys whose time is `since` or later, in the order of their row ids."""

    def details(self, transactions: ScoredTransactions) -> Details:
        """Of rows that were found, as they were added. Narrower ones are padded with missing values."""

    def waiting(self, before: float, most: int) -> ScoredTransactions:
        """Rows without a label from before this time: no more than `most`, but some if there are any."""

    def unquiet(self, before: float, most: int) -> ScoredTransactions:
        """The same, of those that are not quiet yet."""

    def set_outcomes(self, transactions: ScoredTransactions, outcomes: Outcomes) -> None:
        """Of rows as they were found in this step."""

    def log_labels(self, labels: LoggedLabels) -> None:
        """Keep these for as long as their rows."""

    def logged_labels(self, row_ids: np.ndarray) -> LoggedLabels:
        """Of these rows, in the order of their logging."""

    def park(self, labels: Labels, now: float, *, unmatched: bool) -> None:
        """Keep labels until their time comes and, if `unmatched`, until a row with their key is added."""

    def unpark(self, before: float, most: int) -> Labels:
        """Take the `most` earliest labels that wait only for a time before this, in the order of their parking."""

    def prune(self, before: float, now: float) -> int:
        """Give up the labels that were parked before this time, and return how many. Older rows may go too."""

    def register(self, features: Sequence[Feature]) -> Sequence[Feature]:
        """Append those that the list of features lacks, and return the list, on which all who share a store agree."""

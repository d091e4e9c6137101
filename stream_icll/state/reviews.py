"""The alerts that were sent to review, which are open until something is known of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_icll.engine.records import ScoredTransactions
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import Status
from stream_icll.state.database import Database

# A label that has come counts at once here, although the detector waits for the stream's clock.
_OPEN = """
FROM icll_reviews WHERE is_open = 1 AND NOT EXISTS (
    SELECT 1 FROM icll_parked_labels WHERE unmatched = 0 AND icll_parked_labels.key = icll_reviews.key
)
"""
MOST_COUNTED = 10_000


class Review(NamedTuple):
    """Its place in the queue is by its first two fields, from the highest down."""

    expected_loss: float
    row_id: int
    id: str


class ReviewQueue:
    """Whatever writes must be called in this writer's turn."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, transactions: ScoredTransactions, rows: np.ndarray, ids: Sequence[str]) -> None:
        """Of stored transactions, which were these rows of a batch with those ids."""
        reviewed = np.flatnonzero(transactions.decisions.published_action == Action.REVIEW.value)
        if len(reviewed):
            reviews = transactions[reviewed]
            self._db.insert(
                "icll_reviews",
                row_id=reviews.row_id.tolist(),
                key=reviews.key.view(np.int64).tolist(),
                transaction_id=[ids[row].encode() for row in rows[reviewed].tolist()],
                expected_loss=(reviews.scores.score * np.abs(np.nan_to_num(reviews.amount, nan=1))).tolist(),
                is_open=[1] * len(reviewed),
            )

    def follow(self, transactions: ScoredTransactions, status: np.ndarray) -> None:
        """These transactions have that status now."""
        is_review = transactions.decisions.action == Action.REVIEW.value
        if is_review.any():
            is_open = (status[is_review] == Status.WAITING).astype(int)
            changes = zip(is_open.tolist(), transactions.row_id[is_review].tolist(), strict=True)
            self._db.each("UPDATE icll_reviews SET is_open = ? WHERE row_id = ?", changes)

    def prune(self, first_row_id: int) -> None:
        self._db.run("DELETE FROM icll_reviews WHERE row_id < ?", first_row_id)

    def count_open(self) -> int:
        """Up to `MOST_COUNTED`."""
        return self._db.one(f"SELECT count(*) FROM (SELECT 1 {_OPEN} LIMIT ?) AS counted", MOST_COUNTED)

    def open_after(self, place: tuple[float, int], most: int) -> list[Review]:
        query = (
            f"SELECT expected_loss, row_id, transaction_id {_OPEN} AND (expected_loss, row_id) < (?, ?)"
            " ORDER BY expected_loss DESC, row_id DESC LIMIT ?"
        )
        return [Review(loss, row_id, id_.decode()) for loss, row_id, id_ in self._db.all(query, *place, most)]

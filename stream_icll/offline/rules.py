"""Each rule's hits in a backtest, beside the truth."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from stream_icll.engine.detector import Step
from stream_icll.rules.book import RuleBook
from stream_icll.rules.tally import rows_by_rule
from stream_icll.schema.history import has_label


class RuleResults:
    """A history knows the outcomes of blocked rows too."""

    def __init__(self, book: RuleBook) -> None:
        self._book = book
        self._sums: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, step: Step, fraud: np.ndarray) -> None:
        """`fraud` is by row of the batch, as in a `Chunk`."""
        fraud = fraud[step.new_rows]
        amount = step.entry.transactions.countable_amount
        for name, rows in rows_by_rule(step.rule_hits).items():
            is_fraud = fraud[rows] == 1
            sums: dict[str, Any] = {
                "hits": len(rows),
                "unlabelled": int(np.count_nonzero(~has_label(fraud[rows]))),
                "frauds": int(is_fraud.sum()),
                "amount": float(amount[rows].sum()),
                "fraud_amount": float(amount[rows] @ is_fraud),
            }
            self._sums[name].update(sums)

    def figures(self, *, has_amount: bool, labels_cover: bool) -> list[dict[str, Any]]:
        """Unless the labels cover the history, a row that has none is taken to have been legitimate."""
        figures = []
        for rule in self._book.rules:
            sums = self._sums[rule.name]
            judged = sums["hits"] - sums["unlabelled"] if labels_cover else sums["hits"]
            money = {name: float(sums[name]) if has_amount else None for name in ("amount", "fraud_amount")}
            about = {"name": rule.name, "action": rule.ruling.name.lower(), "shadow": rule.shadow}
            precision = sums["frauds"] / judged if judged else None
            figures.append(
                about | {"hits": sums["hits"], "frauds": sums["frauds"], "precision": precision} | money
            )
        return figures

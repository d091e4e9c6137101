"""What one step adds to each rule's figures."""

from dataclasses import dataclass

import numpy as np


@dataclass
class RuleCounts:
    """Hits are the transactions that a rule decided or, in shadow, would have."""

    hits: int = 0
    amount: float = 0.0
    knowable: int = 0  # hits that were not blocked, and so can be labelled
    frauds: int = 0  # among those; negative for labels that were reversed
    fraud_amount: float = 0.0


Tally = dict[str, RuleCounts]


def rows_by_rule(hits: np.ndarray) -> dict[str, list[int]]:
    """From each row's list of rules, or None."""
    rows: dict[str, list[int]] = {}
    for row in np.flatnonzero(hits).tolist():
        for name in hits[row]:
            rows.setdefault(name, []).append(row)
    return rows


def tally_hits(hits: np.ndarray, amount: np.ndarray, is_blocked: np.ndarray) -> Tally:
    return {
        name: RuleCounts(len(rows), float(amount[rows].sum()), int(np.count_nonzero(~is_blocked[rows])))
        for name, rows in rows_by_rule(hits).items()
    }


def tally_frauds(hits: np.ndarray, amount: np.ndarray, change: np.ndarray) -> Tally:
    """`change` is +1 for a row that has become a fraud, and -1 for one that has ceased to be."""
    return {
        name: RuleCounts(frauds=int(change[rows].sum()), fraud_amount=float(change[rows] @ amount[rows]))
        for name, rows in rows_by_rule(hits).items()
    }

"""Cost weights: how much more an error on the rare class counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.imbalance.samplers import Rows
from stream_icll.settings import Cost


@dataclass(frozen=True)
class Costs:
    weight: float = 1.0
    usual_amount: float = 0.0  # if set, the weight is in proportion to the amount

    @classmethod
    def fit(cls, cost: Cost, rows: Rows, class_weight: float) -> Self:
        if cost == "balanced":
            common, rare = rows.totals()
            return cls(float(common / rare) if common and rare else 1.0)
        if cost == "amount":
            amounts = np.abs(rows.amount[rows.target])
            return cls(usual_amount=float(np.median(amounts[amounts > 0])) if (amounts > 0).any() else 0.0)
        return cls(class_weight if cost == "class" else 1.0)

    def of_missing(self, amount: np.ndarray) -> np.ndarray | float:
        """What each row would cost if it were of the rare class. It multiplies the odds that a learner gives it."""
        if not self.usual_amount:
            return self.weight
        return np.nan_to_num(np.abs(amount) / self.usual_amount, nan=1.0).clip(0.1, 10)

    def apply(self, rows: Rows) -> Rows:
        return rows.scaled(np.where(rows.target, self.of_missing(rows.amount), 1.0))

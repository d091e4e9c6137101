"""Cost weights: how much more an error on the rare class counts."""

from dataclasses import dataclass
from math import log
from typing import Self

import numpy as np

from stream_icll.imbalance.samplers import Rows
from stream_icll.serialization import StateDict
from stream_icll.settings import Cost

# Amounts have long tails. Within these limits, no single fraud drowns out the others or counts for nothing.
MIN_AMOUNT_WEIGHT = 0.1
MAX_AMOUNT_WEIGHT = 10


@dataclass(frozen=True)
class Costs:
    """What missing a rare row costs, where a false alarm costs 1: a constant, or in proportion to the amount."""

    weight: float = 1.0
    median_amount: float = 0.0  # if set, a row weighs its amount over this, and `weight` is not used

    @classmethod
    def fit(cls, cost: Cost, rows: Rows, class_weight: float) -> Self:
        """The costs that the `cost` setting stands for on these rows."""
        match cost:
            case "class":
                return cls(class_weight)
            case "balanced":
                return cls(_class_ratio(rows))
            case "amount":
                return cls(median_amount=_median_rare_amount(rows))
            case "none":
                return cls()

    def apply(self, rows: Rows) -> Rows:
        """The rows, with the rare ones' weights multiplied by their costs."""
        cost = self._amount_weight(rows.amount) if self.median_amount else self.weight
        return rows.scaled(np.where(rows.target, cost, 1.0))

    def margin_shift(self, amount: np.ndarray) -> np.ndarray | float:
        """How far these costs raise the log-odds that a learner gives each row."""
        if self.median_amount:
            return np.log(self._amount_weight(amount))
        return log(self.weight)

    def _amount_weight(self, amount: np.ndarray) -> np.ndarray:
        weight = np.nan_to_num(np.abs(amount) / self.median_amount, nan=1.0)
        return weight.clip(MIN_AMOUNT_WEIGHT, MAX_AMOUNT_WEIGHT)

    def state(self) -> StateDict:
        return {"weight": self.weight, "usual_amount": self.median_amount}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        return cls(weight=state["weight"], median_amount=state["usual_amount"])


def _class_ratio(rows: Rows) -> float:
    """Common to rare, by weight; or 1 if a class is absent."""
    common, rare = rows.totals()
    return float(common / rare) if common and rare else 1.0


def _median_rare_amount(rows: Rows) -> float:
    """Among the rare rows that have an amount; or 0 if none has."""
    amounts = np.abs(rows.amount[rows.target])
    amounts = amounts[amounts > 0]
    return float(np.median(amounts)) if len(amounts) else 0.0

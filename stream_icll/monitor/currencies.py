"""The money in frauds, in each currency by itself."""

from typing import Any

import numpy as np

from stream_icll.monitor.cohorts import plausible_amounts
from stream_icll.schema.money import NO_CURRENCY, Money, currency_name

MOST_CURRENCIES = 200
TOTALS = ("caught", "missed", "refunds")


class CurrencyTotals:
    """Of the amounts as they were written. A fraudulent refund is neither caught nor missed."""

    def __init__(self, stored: list[list[Any]] | None = None) -> None:
        self._totals = {key: np.array(totals) for key, *totals in stored or []}

    def add(self, money: Money, alert: np.ndarray, change: np.ndarray) -> None:
        """`change` is +1 for a row that has become a fraud, and -1 for one that has ceased to be."""
        is_counted = (change != 0) & ((money.currency != NO_CURRENCY) | ~money.is_converted)
        for row in is_counted.nonzero()[0].tolist():
            key = int(money.currency[row])
            if key in self._totals or len(self._totals) < MOST_CURRENCIES:
                amount = float(plausible_amounts(money.written_amount[row]))
                total = "refunds" if amount < 0 else "caught" if alert[row] else "missed"
                totals = self._totals.setdefault(key, np.zeros(len(TOTALS)))
                totals[TOTALS.index(total)] += change[row] * abs(amount)

    def figures(self) -> list[dict[str, Any]]:
        by_name = {currency_name(key): totals.tolist() for key, totals in self._totals.items()}
        return [
            {"currency": name, **dict(zip(TOTALS, by_name[name], strict=True))} for name in sorted(by_name)
        ]

    def state(self) -> list[list[Any]]:
        return [[key, *totals.tolist()] for key, totals in self._totals.items()]

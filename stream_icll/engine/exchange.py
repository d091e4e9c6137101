"""Amounts in several currencies, put on one scale."""

from math import exp, nan

import numpy as np

from stream_icll.schema.money import NO_CURRENCY, Money, Rates
from stream_icll.serialization import StateDict

MOST_CURRENCIES = 1_000  # without a rate; the amounts of any more are missing to the model


class Exchange:
    """Converts by `rates`. Without any, the user's own currency is taken to be the commonest of the first batch.

    An amount that has no rate is compared only with its own currency's: it is scaled so that the typical one there
    meets the typical converted one. That serves the model, and is never counted as money.
    """

    def __init__(self, *, has_currency: bool) -> None:
        self.rates: Rates = {}
        self.home: int | None = None
        self._has_currency = has_currency
        # How many amounts there have been, and the sum of their logs. Converted ones are under None.
        self._sizes: dict[int | None, tuple[int, float]] = {}

    def convert(self, amount: np.ndarray, currency: np.ndarray) -> tuple[np.ndarray, Money]:
        if not self._has_currency or not len(amount):
            return amount, Money(amount, currency, np.ones(len(amount), bool))
        keys, at, counts = np.unique(currency, return_inverse=True, return_counts=True)
        home = int(keys[counts.argmax()]) if self.home is None else self.home
        rates = self.rates or {home: 1.0}
        rate = np.array([rates.get(key, nan) for key in keys.tolist()])[at]
        money = Money(amount, currency, ~np.isnan(rate))
        self.record(amount * rate, money)
        scale = np.array([self._scale(key) for key in keys.tolist()])[at]
        return amount * np.where(money.is_converted, rate, scale), money

    def record(self, converted: np.ndarray, money: Money) -> None:
        """Follow the traffic, whichever worker scored it."""
        if not self._has_currency:
            return
        known = money.currency[money.is_converted & (money.currency != NO_CURRENCY)]
        if len(known) and not self.rates:
            # Two workers that began at once settle on one.
            self.home = int(known.min(initial=self.home or known[0]))
        self._add(None, converted[money.is_converted])
        for key in np.unique(money.currency[~money.is_converted]).tolist():
            if key in self._sizes or len(self._sizes) <= MOST_CURRENCIES:
                self._add(key, money.written_amount[money.currency == key])

    def _add(self, key: int | None, amounts: np.ndarray) -> None:
        sizes = np.abs(amounts)
        logs = np.log(sizes[sizes > 0])
        if len(logs):
            count, total = self._sizes.get(key, (0, 0.0))
            self._sizes[key] = (count + len(logs), total + float(logs.sum()))

    def _scale(self, key: int) -> float:
        if key not in self._sizes:
            return nan
        count, total = self._sizes[key]
        converted_count, converted_total = self._sizes.get(None, (count, total))
        return exp(converted_total / converted_count - total / count)

    def state(self) -> StateDict:
        return {"home": self.home, "sizes": [[key, *size] for key, size in self._sizes.items()]}

    def restore(self, state: StateDict) -> None:
        self.home = state["home"]
        self._sizes = {key: (count, total) for key, count, total in state["sizes"]}

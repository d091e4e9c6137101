"""Seeded card traffic with three kinds of fraud, the last of which starts midway with a wave."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pyarrow as pa

from stream_icll.columns import Columns
from stream_icll.durations import DAY, HOUR, MINUTE
from stream_icll.schema.history import Chunk
from stream_icll.settings import Roles

ROLES = Roles(
    id="id",
    time=("time",),
    label="fraud",
    amount="amount",
    entity=("card", "merchant"),
    segment=("category", "country", "channel"),
)
LABEL_DELAY = (12 * HOUR, 36 * HOUR)  # far shorter than real chargebacks take, so that a demo learns soon
START = 1_767_571_200.0  # a Monday
LEGITIMATE, STOLEN_CARD, CROOKED_MERCHANT, CARD_TESTING = range(4)

_CATEGORIES = np.array(
    ["grocery", "fuel", "dining", "transit", "clothing", "digital", "electronics", "travel"]
)
# By category: the price relative to a card's usual amount, and the share of payments made online.
_PRICE = np.array([1.0, 1.2, 0.8, 0.2, 1.6, 0.4, 4.0, 6.0])
_ONLINE = np.array([0.1, 0.0, 0.2, 0.3, 0.4, 1.0, 0.6, 0.9])
_DIGITAL = 5
_RESALEABLE = [4, 6, 7]  # clothing, electronics and travel, which is what a thief buys
_COUNTRIES = np.array(["NL", "DE", "BE", "FR", "GB", "US", "ES", "BR"])
_HAUNTS = 12  # merchants that a card returns to, few enough that its history says something

# These keep fraud under 1% of payments outside the wave, with enough of each kind to learn from in weeks.
_THEFTS_PER_PAYMENT = 0.0012
_TURNS_CROOKED = 0.0003  # a merchant's chance each day
_TESTING_IN_WAVE = 0.012  # share of payments
_TESTING_AFTER_WAVE = 0.0005


@dataclass
class Payments(Columns):
    """Simulated payments, each with the `pattern` that made it: LEGITIMATE or a kind of fraud."""

    time: np.ndarray
    card: np.ndarray
    merchant: np.ndarray
    amount: np.ndarray
    country: np.ndarray
    online: np.ndarray
    pattern: np.ndarray


@dataclass
class Simulator:
    """A `History`, which is endless if it is given no `days`."""

    days: int | None = 60
    per_day: int = 3_000
    seed: int = 0
    wave: tuple[int, int] = (30, 40)  # days on which card testing is at its height; it stays on at a trickle
    roles: Roles = field(default=ROLES, init=False)
    dated: bool = field(default=True, init=False)

    def chunks(self) -> Iterator[Chunk]:
        sent = 0
        for day in self.payments():
            columns = {
                "card": np.char.add("c", day.card.astype(str)),
                "merchant": np.char.add("m", day.merchant.astype(str)),
                "amount": day.amount.round(2),
                "category": _CATEGORIES[day.merchant % len(_CATEGORIES)],
                "country": _COUNTRIES[day.country],
                "channel": np.where(day.online, "online", "in store"),
            }
            ids = pa.array(np.arange(sent, sent + len(day))).cast(pa.string())
            fraud = (day.pattern != LEGITIMATE).astype(np.int8)
            yield Chunk(
                ids,
                START + day.time.round(),
                pa.table(columns),
                fraud,
                np.full(len(day), np.nan),
                sent + np.arange(len(day)),
            )
            sent += len(day)

    def payments(self) -> Iterator[Payments]:
        """A day at a time."""
        world = _World(self.per_day, np.random.default_rng(self.seed))
        for day in count() if self.days is None else range(self.days):
            parts = [world.ordinary(day), world.stolen_cards(), world.card_testing(self._testing_share(day))]
            payments = Payments.concat(parts)
            payments.time = day * DAY + payments.time % DAY
            yield payments[np.argsort(payments.time)]

    def _testing_share(self, day: int) -> float:
        first, last = self.wave
        if day < first:
            return 0.0
        return _TESTING_IN_WAVE if day < last else _TESTING_AFTER_WAVE


class _World:
    """The cards and merchants, with the habits from which their payments are drawn."""

    def __init__(self, per_day: int, rng: np.random.Generator) -> None:
        self.per_day = per_day
        self.rng = rng
        cards = max(50, per_day // 2)  # each pays twice a day
        merchants = len(_CATEGORIES) * max(5, per_day // 80)  # each is paid ten times a day
        self.budget = rng.lognormal(3.3, 0.5, cards)  # the usual amount, around 27
        self.home = rng.choice(3, cards, p=[0.7, 0.2, 0.1])
        self.haunts = rng.integers(merchants, size=(cards, _HAUNTS))
        self.crooked_until = np.zeros(merchants)

    def _spending(self, card: np.ndarray, merchant: np.ndarray, abroad: float) -> Payments:
        """Legitimate payments, mostly in the afternoon, of which a share is made `abroad`."""
        rng = self.rng
        size = len(card)
        category = merchant % len(_CATEGORIES)
        return Payments(
            time=rng.normal(14, 4.5, size) * HOUR,
            card=card,
            merchant=merchant,
            amount=self.budget[card] * _PRICE[category] * rng.lognormal(0, 0.5, size),
            country=np.where(
                rng.random(size) < abroad, rng.integers(len(_COUNTRIES), size=size), self.home[card]
            ),
            online=rng.random(size) < _ONLINE[category],
            pattern=np.full(size, LEGITIMATE),
        )

    def _merchants(self, categories: np.ndarray) -> np.ndarray:
        """A random merchant of each category."""
        kinds = len(_CATEGORIES)
        return categories + kinds * self.rng.integers(len(self.crooked_until) // kinds, size=len(categories))

    def ordinary(self, day: int) -> Payments:
        """Busier at weekends. Now and then a merchant turns crooked, and inflates half of its bills for a week."""
        rng = self.rng
        card = rng.integers(len(self.budget), size=rng.poisson(self.per_day * (1.2 if day % 7 > 4 else 0.92)))
        anywhere = rng.integers(len(self.crooked_until), size=len(card))
        merchant = np.where(
            rng.random(len(card)) < 0.15, anywhere, self.haunts[card, rng.integers(_HAUNTS, size=len(card))]
        )
        payments = self._spending(card, merchant, abroad=0.04)
        self.crooked_until[rng.random(len(self.crooked_until)) < _TURNS_CROOKED] = day + 7
        inflated = (self.crooked_until[merchant] > day) & (rng.random(len(card)) < 0.5)
        payments.amount[inflated] *= 3
        payments.pattern[inflated] = CROOKED_MERCHANT
        return payments

    def stolen_cards(self) -> Payments:
        """A few large purchases within hours, often from abroad."""
        rng = self.rng
        thefts = rng.poisson(self.per_day * _THEFTS_PER_PAYMENT)
        theft = np.repeat(np.arange(thefts), rng.integers(1, 6, thefts))
        card = rng.integers(len(self.budget), size=thefts)[theft]
        payments = self._spending(card, self._merchants(rng.choice(_RESALEABLE, len(card))), abroad=0.7)
        payments.time = rng.uniform(0, DAY, thefts)[theft] + rng.exponential(40 * MINUTE, len(card))
        payments.amount *= 2.5
        payments.pattern[:] = STOLEN_CARD
        return payments

    def card_testing(self, share: float) -> Payments:
        """One small digital purchase on each of a list of cards, to see which of them work."""
        size = self.rng.poisson(self.per_day * share)
        card = self.rng.integers(len(self.budget), size=size)
        payments = self._spending(card, self._merchants(np.full(size, _DIGITAL)), abroad=0.5)
        payments.amount = self.rng.uniform(0.5, 3, size)
        payments.pattern[:] = CARD_TESTING
        return payments

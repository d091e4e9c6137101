"""The feature matrix: the calendar, entity histories, pairings, then the user's columns as they appeared."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from stream_icll.columns import widen
from stream_icll.durations import DAY, HOUR
from stream_icll.features.categories import Categories
from stream_icll.features.histories import FEATURES, Histories, Verdicts
from stream_icll.hashing import scramble
from stream_icll.schema.encoder import Transactions
from stream_icll.serialization import StateDict

MAX_COLUMNS = 1_000
FIRST_COLUMNS, SIGHTINGS = 64, 5  # past the first columns, a new one must have been seen in several rows
_DEVIATION = list(FEATURES).index("deviation")

Column = tuple[str, str]  # "number" or "category", and the user's name for it


class Feature(NamedTuple):
    kind: str  # calendar, history, pair, number or category
    subject: str  # the column or columns that it is about
    aspect: str = ""

    @property
    def name(self) -> str:
        return f"{self.subject}.{self.aspect}" if self.aspect else self.subject

    @property
    def is_quantity(self) -> bool:
        return self.kind in ("history", "number")


class Featurizer:
    """Features are only ever appended, so a row stored before a column appeared is still a prefix of today's."""

    def __init__(self, entities: Sequence[str], limit: int, *, calendar: bool = True) -> None:
        self.histories, self.categories = Histories(limit), Categories(2 * limit)
        self.columns: list[Column] = []
        self.features = [Feature("calendar", "hour"), Feature("calendar", "weekday")] * calendar
        self.number_at: dict[str, int] = {}  # a column's place among the features
        self.category_at: dict[str, int] = {}
        self._calendar = calendar
        self._sightings: Counter[Column] = Counter()
        self._histories_at = slice(len(self.features), len(self.features) + len(entities) * len(FEATURES))
        self.features += [Feature("history", entity, aspect) for entity in entities for aspect in FEATURES]
        self._pairs = list(combinations(range(len(entities)), 2))
        self.encoded_at: list[int] = []  # of pairs and categories, in the order of their keys
        for first, second in self._pairs:
            self._add_encoded("pair", f"{entities[first]} and {entities[second]}")

    def unseen(self, numbers: dict[str, np.ndarray], categories: dict[str, np.ndarray]) -> list[Column]:
        """A batch's columns that deserve to be added: stray keys must not crowd out the ones that matter."""
        if numbers.keys() <= self.number_at.keys() and categories.keys() <= self.category_at.keys():
            return []
        if len(self._sightings) > 10 * MAX_COLUMNS:
            self._sightings.clear()
        names = {*numbers, *categories, *self.number_at, *self.category_at}
        enough = 1 if len(names) <= FIRST_COLUMNS else SIGHTINGS
        worthy = []
        for name in numbers.keys() - self.number_at.keys():
            self._sightings["number", name] += int((~np.isnan(numbers[name])).sum())
            worthy += [("number", name)] * (self._sightings["number", name] >= enough)
        for name in categories.keys() - self.category_at.keys():
            coded, numeric = categories[name] != 0, ~np.isnan(numbers.get(name, np.nan))
            words = int((coded & ~numeric).sum())
            # A column of quantities holds a round number now and then, and that makes it no column of codes.
            self._sightings["code", name] += int((coded & numeric).sum() - (numeric & ~coded).sum())
            self._sightings["word", name] += words
            if self._sightings["word", name] >= enough or self._sightings["code", name] >= SIGHTINGS:
                worthy.append(("category", name))
        return sorted(worthy)[: max(0, MAX_COLUMNS - len(self.columns))]

    def extend(self, columns: Sequence[Sequence[str]]) -> None:
        """Catch up with the full list of columns."""
        for kind, name in columns[len(self.columns) :]:
            self.columns.append((kind, name))
            if kind == "number":
                self.number_at[name] = len(self.features)
                self.features.append(Feature(kind, name))
            else:
                self.category_at[name] = len(self.features)
                self._add_encoded(kind, name)

    def _add_encoded(self, kind: str, subject: str) -> None:
        self.encoded_at += [len(self.features), len(self.features) + 1]
        self.features += [Feature(kind, subject, "share"), Feature(kind, subject, "fraud_rate")]

    def category_keys(self, batch: Transactions) -> np.ndarray:
        keys = np.zeros((len(batch), len(self.encoded_at) // 2), np.uint64)
        for j, (first, second) in enumerate(self._pairs):
            a, b = batch.entities[:, first], batch.entities[:, second]
            keys[:, j] = scramble(a + b, 0) * ((a != 0) & (b != 0))
        for j, name in enumerate(self.category_at, len(self._pairs)):
            keys[:, j] = batch.categories.get(name, 0)
        return keys

    def advance(
        self, entities: np.ndarray, keys: np.ndarray, time: np.ndarray, amount: np.ndarray, verdicts: Verdicts
    ) -> np.ndarray:
        """Remember a batch and the verdicts between its rows. Returns the features that come from memory."""
        features = np.full((len(time), len(self.features)), np.nan, np.float32)
        if self._histories_at.stop > self._histories_at.start:
            remembered = features[:, self._histories_at]
            remembered[:] = self.histories.advance(entities, time, amount, verdicts).reshape(remembered.shape)
        if self.encoded_at:
            encoded = self.categories.advance(widen(keys, len(self.encoded_at) // 2), time, verdicts)
            features[:, self.encoded_at] = encoded.reshape(len(time), len(self.encoded_at))
        return features

    def fill(self, features: np.ndarray, batch: Transactions) -> None:
        """Add the features that a row brings along."""
        if self._calendar:
            features[:, 0] = batch.time / HOUR % 24
            features[:, 1] = (batch.time // DAY + 3) % 7  # 0 is Monday
        for name, values in batch.numbers.items():
            if name in self.number_at:
                features[:, self.number_at[name]] = values

    def deviation(self, features: np.ndarray) -> np.ndarray:
        """How unusual each amount is to the entity for which it is most so."""
        deviation = np.zeros(len(features), np.float32)
        for at in range(self._histories_at.start + _DEVIATION, self._histories_at.stop, len(FEATURES)):
            np.fmax(deviation, features[:, at], deviation)
        return np.minimum(deviation, 10)

    def state(self) -> StateDict:
        tables = {"histories": self.histories.table.state(), "categories": self.categories.table.state()}
        return {"columns": list(self.columns), **tables}

    def restore(self, state: StateDict) -> None:
        self.extend(state["columns"])
        self.histories.table.restore(state["histories"])
        self.categories.table.restore(state["categories"])

"""What a rule can see of a batch: its fields, its features and its scores."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import nan

import numpy as np
import pyarrow as pa

from stream_icll.schema.cells import distinct, read_each, read_names
from stream_icll.schema.derived import DOMAIN, NETWORK, read_groups
from stream_icll.schema.numbers import BOOLEANS, plain_numbers, read_amount

SCORE = "score"

# A field's cells as the user wrote them, or None if no row has it.
ColumnLookup = Callable[[str], pa.Array | None]


def comparable(spellings: list[str]) -> list[str]:
    """As ids and entities are read, and in one Unicode form, since a list may come from another system."""
    names = read_names(spellings)
    return names if "".join(names).isascii() else [unicodedata.normalize("NFC", name) for name in names]


@dataclass
class Texts:
    """A column as its distinct spellings, of which an empty one is missing, and each row's position among them."""

    spellings: list[str]
    positions: np.ndarray

    def where(self, holds: Callable[[str], object]) -> np.ndarray:
        return np.array([bool(holds(each)) for each in self.spellings], bool)[self.positions]

    def by_row(self) -> np.ndarray:
        return np.array(self.spellings, object)[self.positions]


class Facts:
    """Each column is read once, when a rule first asks for it."""

    def __init__(
        self, column: ColumnLookup, features: np.ndarray, positions: Mapping[str, int], score: np.ndarray
    ) -> None:
        self.rows = len(score)
        self._column = column
        self._features = features
        self._positions = positions
        self._numbers = {SCORE: score}
        self._texts: dict[str, Texts] = {}

    def is_computed(self, name: str) -> bool:
        return name == SCORE or name in self._positions

    def numbers(self, name: str) -> np.ndarray:
        """NaN where it is missing or no number."""
        if name not in self._numbers:
            self._numbers[name] = self._read_numbers(name)
        return self._numbers[name]

    def texts(self, name: str) -> Texts:
        """Spelled as ids and entities are, so that the card 596.0 is 596."""
        if name not in self._texts:
            self._texts[name] = self._read_texts(name)
        return self._texts[name]

    def _read_numbers(self, name: str) -> np.ndarray:
        if name in self._positions:
            return self._features[:, self._positions[name]].astype(float)
        column = self._column(name)
        if column is None:
            return np.full(self.rows, nan)
        numbers = plain_numbers(column)
        if numbers is None:
            return read_each(column, lambda text: BOOLEANS.get(text.lower(), read_amount(text)))
        return numbers

    def _read_texts(self, name: str) -> Texts:
        column = self._column(name)
        if column is not None:
            spellings, positions = distinct(column)
            return Texts(comparable(spellings), positions)
        source, _, kind = name.rpartition(".")
        if kind in (DOMAIN, NETWORK):
            addresses = self.texts(source)
            groups = read_groups(addresses.spellings)
            return Texts(groups.get(kind, [""] * len(addresses.spellings)), addresses.positions)
        return Texts([""], np.zeros(self.rows, np.intp))

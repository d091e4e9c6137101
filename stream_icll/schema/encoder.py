"""What a cell is: a number, a category, or both. Each is typed by itself, so a file and a topic agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from stream_icll.hashing import hash_ids, hash_values, scramble
from stream_icll.jit import jit
from stream_icll.settings import Roles

LARGEST = 1e12  # beyond this a number is an identifier or an accident, not a quantity
SMALLEST_CODE = 100  # whole numbers from here up may be codes, such as postcodes, so they count as both
_NUMBER = re.compile(r"[+-]?(?!0\d)(\d{1,15}(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(["", "nan", "<na>", "inf", "-inf", "infinity"], np.nan)


@dataclass
class Transactions:
    """A batch as the detector takes it. A missing number is NaN and a missing hash is 0."""

    key: np.ndarray
    digest: np.ndarray
    time: np.ndarray
    amount: np.ndarray
    entities: np.ndarray
    numbers: dict[str, np.ndarray]
    categories: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: slice | np.ndarray) -> "Transactions":
        columns: dict[str, Any] = {
            name: {k: v[rows] for k, v in column.items()} if isinstance(column, dict) else column[rows]
            for name, column in vars(self).items()
        }
        return Transactions(**columns)


def canonical(values: Sequence[Any]) -> list[str]:
    """One spelling for each id or entity, whether it came as a number or as text. A missing one is empty.

    >>> canonical([17, 17.0, " 17", "017", None])
    ['17', '17', '17', '017', '']
    """
    if not set(map(type, values)) <= {int, str}:
        values = [
            "" if v is None or v != v else int(v) if isinstance(v, float) and v.is_integer() else v
            for v in values
        ]
    return list(map(str.strip, map(str, values)))


def read_text(text: str) -> float | None:
    """The number that a text spells, NaN if it says "missing", and None if it is a category."""
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.lower())


@jit
def read_numbers(values: np.ndarray, salts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value as a quantity and as a category. `salts` has its column's, or those of a row's columns."""
    numbers, codes = np.full(len(values), np.nan, np.float32), np.zeros(len(values), np.uint64)
    for i, value in enumerate(values):
        if abs(value) < LARGEST:
            numbers[i] = value
            if value >= SMALLEST_CODE and value == np.floor(value):
                codes[i] = scramble(np.uint64(value) ^ salts[i % len(salts)], 0)
    return numbers, codes


@jit
def _absorb(digest: np.ndarray, salt: np.uint64, numbers: np.ndarray, codes: np.ndarray) -> None:
    """Add a column to each row's digest. Neither the order of columns nor an empty one changes it."""
    for i, bits in enumerate(numbers.view(np.uint32)):
        digest[i] += codes[i] if np.isnan(numbers[i]) else scramble(np.uint64(bits) ^ salt, 1)


class Encoder:
    """Reads tables into batches. No entity value gets past it."""

    def __init__(self, roles: Roles, secret: bytes) -> None:
        self.roles, self._secret = roles, secret

    def read(self, ids: list[str], time: np.ndarray, columns: dict[str, pa.Array]) -> Transactions:
        """The amount and other numeric columns are arrow numbers; entities are text."""
        key, columns = hash_ids(ids), dict(columns)
        entities = np.zeros((len(key), len(self.roles.entity)), np.uint64)
        digest = scramble(key, 0) + scramble(time.view(np.uint64), 1)
        for j, name in enumerate(self.roles.entity):
            if name in columns:
                texts, at = _distinct(columns.pop(name))
                given = np.fromiter(map(bool, texts), bool)
                entities[:, j] = (self.hash(name, texts) * given)[at]
                digest += entities[:, j]
        amount = np.full(len(key), np.nan if self.roles.amount else 1.0)
        numbers, categories = {}, {}
        for name, column in columns.items():
            number, category = self.column(name, column)
            if name == self.roles.amount:
                amount = np.where(np.isnan(number), np.nan, _floats(column))
                category = np.zeros_like(category)
            _absorb(digest, self.salt(name)[0], number, category)
            if not np.isnan(number).all():
                numbers[name] = number
            if category.any():
                categories[name] = category
        return Transactions(key, digest, time, amount, entities, numbers, categories)

    def column(self, name: str, column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """A column's numbers and categories."""
        if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            return read_numbers(_floats(column), self.salt(name))
        texts, at = _distinct(column)
        values = [read_text(text) for text in texts]
        numbers, categories = read_numbers(np.array(values, np.float64), self.salt(name))
        words = [i for i, value in enumerate(values) if value is None]
        categories[words] = self.hash(name, [texts[i] for i in words])
        return numbers[at], categories[at]

    def hash(self, name: str, texts: list[str]) -> np.ndarray:
        return hash_values(self._secret, name, texts)

    def salt(self, name: str) -> np.ndarray:
        return self.hash(name, [""]).copy()


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def _distinct(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """A text column's distinct values, ending in "" for the missing ones, and each row's place among them."""
    encoded = column.cast(pa.string()).dictionary_encode()
    return [*map(str.strip, encoded.dictionary.to_pylist()), ""], encoded.indices.fill_null(-1).to_numpy()

"""Columns to the batches that the detector takes: numbers, and keyed hashes in place of all text."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_icll.durations import DAY
from stream_icll.hashing import hash_ids, hash_values, owned_keys, scramble, scramble_one
from stream_icll.jit import jit
from stream_icll.schema.cells import distinct, fold, read_names
from stream_icll.schema.derived import AGE, read_dates, read_groups
from stream_icll.schema.money import NO_CURRENCY, currency_keys
from stream_icll.schema.numbers import LONG_CODE, parse_amounts, read_feature
from stream_icll.settings import Roles

MAX_COLUMNS = 1_000  # room for a wide export, yet a bound on the memory that stray fields can take
LARGEST = 1e12  # beyond this a number is an identifier or an accident, not a quantity
SMALLEST_CODE = 100  # whole numbers from here up may be codes, such as postcodes, so they count as both


@dataclass
class Transactions:
    """A batch as the detector takes it. A missing number is NaN and a missing hash is 0."""

    key: np.ndarray  # hash of the id
    digest: np.ndarray  # hash of the whole content, which tells a redelivery from a reused id
    time: np.ndarray
    amount: np.ndarray
    currency: np.ndarray
    is_update: np.ndarray  # by a change event, which makes it a new payment only if its id is new
    entities: np.ndarray  # a column for each of the roles' entities
    mirrors: np.ndarray  # the first two of those, each hashed as the other would be
    numbers: dict[str, np.ndarray]
    categories: dict[str, np.ndarray]
    spellings: dict[str, np.ndarray]  # of some of those: the hashes as they were written, before any folding

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: slice | np.ndarray) -> "Transactions":
        columns: dict[str, Any] = {
            name: {k: v[rows] for k, v in column.items()} if isinstance(column, dict) else column[rows]
            for name, column in vars(self).items()
        }
        return Transactions(**columns)


def encode_numbers(values: np.ndarray, salts: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each value as a quantity and as a category, and what `fill_numbers` returns."""
    numbers = np.empty(len(values), np.float32)
    codes = np.zeros(len(values), np.uint64)
    return numbers, codes, fill_numbers(values, salts, numbers, codes)


@jit
def fill_numbers(values: np.ndarray, salts: np.ndarray, numbers: np.ndarray, codes: np.ndarray) -> bool:
    """Write every quantity, and the codes that there are. `salts` has the column's, or those of a row's columns.

    Returns whether any value is long enough to be a code, which only its exact spelling can settle.
    """
    any_long = False
    for i, value in enumerate(values):
        numbers[i] = np.nan
        if abs(value) < LARGEST:
            numbers[i] = value
            if value >= SMALLEST_CODE and value == np.floor(value):
                codes[i] = scramble_one(np.uint64(value) ^ salts[i % len(salts)], 0)
        elif abs(value) >= LONG_CODE:
            any_long = True
    return any_long


@jit
def _add_to_digest(digest: np.ndarray, salt: np.uint64, numbers: np.ndarray, codes: np.ndarray) -> None:
    """Add a column to each row's digest. Neither the order of columns nor an empty one changes it."""
    for i, number in enumerate(numbers):
        bits = np.uint64(np.float32(number).view(np.uint32))
        digest[i] += codes[i] if np.isnan(number) else scramble_one(bits ^ salt, 1)


@lru_cache(2 * MAX_COLUMNS)
def _salt(secret: bytes, name: str) -> np.ndarray:
    return hash_values(secret, name, [""]).copy()


def id_keys(ids: list[str]) -> np.ndarray:
    """What a transaction and its labels are joined by."""
    return hash_ids(read_names(ids))


class _Feature(NamedTuple):
    """One column, by row."""

    numbers: np.ndarray
    categories: np.ndarray
    written: np.ndarray  # the same array, unless folding has changed a word
    texts: list[str]  # the distinct ones, if any is a word
    positions: np.ndarray  # among those


class Encoder:
    """Reads tables into batches. No entity value gets past it."""

    def __init__(self, roles: Roles, secret: bytes) -> None:
        self.roles = roles
        self._secret = secret

    def read(self, ids: list[str], time: np.ndarray, columns: dict[str, pa.Array]) -> Transactions:
        """`ids` are as `spell` gives them. The columns may be of any type."""
        key = id_keys(ids)
        digest = scramble(key, 0) + scramble(time.view(np.uint64), 1)
        derived: dict[str, np.ndarray] = {}  # categories, which are no part of the digest
        entities = np.zeros((len(key), len(self.roles.entity)), np.uint64)
        mirrors = np.zeros((len(key), 2 if len(self.roles.entity) > 1 else 0), np.uint64)
        for position, name in enumerate(self.roles.entity):
            if name not in columns:
                entities[:, position] = self.composite(name, columns, len(key))
                continue
            texts, positions = distinct(columns[name])
            names = read_names(texts)
            entities[:, position] = self._hash_given(name, names)[positions]
            digest += entities[:, position]
            derived |= self._groups(name, texts, positions)
            if position < mirrors.shape[1]:
                mirrors[:, position] = self._hash_given(self.roles.entity[1 - position], names)[positions]

        # Without an amount role, every transaction weighs the same.
        amount = np.full(len(key), nan if self.roles.amount else 1.0)
        numbers = {}
        categories = {}
        spellings = {}
        for name, column in columns.items():
            if name in self.roles.entity or self.roles.ignores(name):
                continue
            salt = self.salt(name)
            if name == self.roles.amount:
                amount = parse_amounts(column)
                number, category, _ = encode_numbers(amount, salt)
                amount[np.isnan(number)] = nan
                category[:] = 0
                _add_to_digest(digest, salt[0], number, category)
            else:
                number, category, written, words, positions = self._feature(name, column, salt)
                _add_to_digest(digest, salt[0], number, written)
                if written is not category:
                    spellings[name] = written
                if name in self.roles.segment:  # whose small numbers are values to tell apart too
                    small = scramble(number.view(np.uint32).astype(np.uint64) ^ salt, 2)
                    category = np.where((category == 0) & ~np.isnan(number), small, category)
                derived |= self._groups(name, words, positions)
                if dates := read_dates(words, self.roles):
                    numbers[f"{name}.{AGE}"], is_date = _ages(dates, len(words), positions, time)
                    category[is_date] = 0
            if not np.isnan(number).all():
                numbers[name] = number
            if category.any():
                categories[name] = category
        currency = np.full(len(key), NO_CURRENCY, np.uint64)
        if self.roles.currency in columns:
            currency = currency_keys(columns[self.roles.currency])
        return Transactions(
            key=key,
            digest=digest,
            time=time,
            amount=amount,
            currency=currency,
            is_update=np.zeros(len(key), bool),
            entities=entities,
            mirrors=mirrors,
            numbers=numbers,
            categories=derived | categories,
            spellings=spellings,
        )

    def hash(self, name: str, texts: list[str]) -> np.ndarray:
        return hash_values(self._secret, name, texts)

    def salt(self, name: str) -> np.ndarray:
        """What sets one column's codes apart from another's, as an array of one."""
        return _salt(self._secret, name)

    def entity(self, name: str, column: pa.Array) -> np.ndarray:
        """Each cell's hash, or 0 for a missing one."""
        texts, positions = distinct(column)
        return self._hash_given(name, read_names(texts))[positions]

    def composite(self, name: str, columns: dict[str, pa.Array], rows: int) -> np.ndarray:
        """The hashes of an entity such as card+zip, which is missing where any of its parts is."""
        parts = name.split("+")
        if not columns.keys() >= set(parts):
            return np.zeros(rows, np.uint64)
        return reduce(owned_keys, [self.entity(part, columns[part]) for part in parts])

    def _hash_given(self, name: str, texts: list[str]) -> np.ndarray:
        return self.hash(name, texts) * np.fromiter(map(bool, texts), bool, len(texts))

    def _groups(self, name: str, texts: list[str], positions: np.ndarray) -> dict[str, np.ndarray]:
        """The categories that a column's addresses fall in, by their own columns' names."""
        return {
            f"{name}.{kind}": self._hash_given(f"{name}.{kind}", groups)[positions]
            for kind, groups in read_groups(texts).items()
        }

    def _feature(self, name: str, column: pa.Array, salt: np.ndarray) -> _Feature:
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
            numbers, categories, any_long = encode_numbers(values, salt)
            if not any_long:
                return _Feature(numbers, categories, categories, [], np.empty(0, int))
        texts, positions = distinct(column)
        readings: list[Any] = list(map(read_feature, texts))
        at = [i for i, reading in enumerate(readings) if type(reading) is str]
        words = [readings[i] for i in at]
        values = np.array([nan if type(reading) is str else reading for reading in readings], np.float64)
        numbers, codes, _ = encode_numbers(values, salt)
        codes[at] = self.hash(name, words)
        categories = written = codes[positions]
        if (folded := list(map(fold, words))) != words:
            codes[at] = self.hash(name, folded)
            categories = codes[positions]
        return _Feature(numbers[positions], categories, written, texts if words else [], positions)


def _ages(
    dates: dict[int, float], texts: int, positions: np.ndarray, time: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By row: the days since its date, and whether it has one. `dates` are some of so many distinct texts."""
    seconds = np.full(texts, nan)
    seconds[list(dates)] = list(dates.values())
    return ((time - seconds[positions]) / DAY).astype(np.float32), np.isin(positions, list(dates))

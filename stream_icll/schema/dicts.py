"""The library's dicts and data frames, read as features."""

from array import array
from collections.abc import Mapping, Set
from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_icll.columns import Columns
from stream_icll.schema.cells import flatten, fold, spell
from stream_icll.schema.encoder import MAX_COLUMNS, Encoder, fill_numbers
from stream_icll.schema.numbers import LONG_CODE, read_feature
from stream_icll.settings import Roles

if TYPE_CHECKING:
    import pandas as pd

CACHED_TEXTS = 100_000  # over all columns, which keeps the caches to some tens of megabytes
_ENCODER = Encoder(Roles(), b"")
_READING = np.dtype([("number", np.float64), ("code", np.uint64)])


@dataclass
class Cells(Columns):
    """Rows with a column for each of their reader's `names`. A missing number is NaN and a missing category 0."""

    numbers: np.ndarray
    categories: np.ndarray


class _ReadingCache(dict[str, tuple[float, int]]):
    """One column's texts, each as a number or else as a category's hash."""

    def __init__(self, column: str, capacity: int) -> None:
        self._column = column
        self._capacity = capacity

    def __missing__(self, text: str) -> tuple[float, int]:
        if len(self) >= self._capacity:
            self.clear()
        reading = read_feature(spell(text))
        if isinstance(reading, str):
            self[text] = (nan, _ENCODER.hash(self._column, [fold(reading)]).item())
        else:
            self[text] = (reading, 0)
        return self[text]


class DictReader:
    """Reads the keys that it has admitted. Those of a dict under such a key are admitted when they are met."""

    def __init__(self) -> None:
        self._names: dict[Any, str] = {}  # by key
        self._caches: list[_ReadingCache] = []
        self._salts = np.empty(0, np.uint64)

    @property
    def names(self) -> list[str]:
        """The columns, which are only ever appended to."""
        return list(self._names.values())

    def admit(self, keys: Set[Any]) -> bool:
        """Begin to read these keys. Returns whether any is new."""
        if self._names.keys() >= keys:
            return False
        new = sorted(keys - self._names.keys(), key=str)[: MAX_COLUMNS - len(self._names)]
        if new:
            self._names |= {key: str(key) for key in new}
            self._salts = np.concatenate([self._salts, *(_ENCODER.salt(str(key)) for key in new)])
            self._caches = [_ReadingCache(name, CACHED_TEXTS // len(self._names)) for name in self.names]
        return True

    def read_one(self, x: Mapping[Any, Any]) -> Cells:
        """One row, whose arrays have one dimension."""
        cells: list[Any] = list(map(x.get, self._names))
        values = None if str in map(type, cells) else _as_floats(cells)
        codes = np.zeros(len(cells), np.uint64)
        if values is None:
            values = cells.copy()
            words = codes.data  # whose items are quicker to set than an array's
            for at, cell in enumerate(cells):
                if type(cell) is str:
                    values[at], words[at] = self._caches[at][cell]
                elif isinstance(cell, float):
                    continue
                elif cell is None or type(cell) is int:
                    values[at], words[at] = self._caches[at][str(cell)]
                elif isinstance(cell, dict):
                    return self.read_one(self._flattened(x))
                else:
                    values[at], words[at] = self._caches[at][spell(cell)]
            values = np.array(values, float)
        numbers = np.empty(len(cells), np.float32)
        any_long = fill_numbers(values, self._salts, numbers, codes)
        if any_long:
            for at in np.flatnonzero(np.isnan(numbers)).tolist():
                _, codes[at] = self._caches[at][spell(cells[at])]
        return Cells(numbers, codes)

    def read_many(self, frame: "pd.DataFrame") -> Cells:
        """A frame's rows, each as `read_one` would read it."""
        given = frame
        if frame.columns.tolist() != list(self._names):
            frame = frame.reindex(columns=list(self._names))
        values = np.empty(frame.shape)
        codes = np.zeros(frame.shape, np.uint64)
        numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
        quantities = frame if numeric.all() else frame.iloc[:, numeric]
        values[:, numeric] = quantities.to_numpy(float, na_value=nan)
        for at in np.flatnonzero(~numeric).tolist():
            column = frame.iloc[:, at]
            if column.dtype == object and dict in map(type, column.to_numpy()):
                return self._read_nested(given)
            values[:, at], codes[:, at] = self._read_column(at, column)
        numbers = np.empty(frame.shape, np.float32)
        any_long = fill_numbers(values.ravel(), self._salts, numbers.ravel(), codes.ravel())
        if any_long:
            for at in np.flatnonzero(numeric & (np.abs(values) >= LONG_CODE).any(axis=0)).tolist():
                _, long_codes = self._read_column(at, frame.iloc[:, at])
                codes[:, at] |= long_codes
        return Cells(numbers, codes)

    def _read_column(self, at: int, column: "pd.Series") -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number, and its hash if it is a category."""
        if column.dtype == object and set(map(type, column.to_numpy())) != {str}:
            # pandas cannot factorize lists, and takes some values of different types for equal.
            positions = np.arange(len(column))
            cells = column.to_numpy()
        else:
            positions, distinct = column.array.factorize()
            cells = distinct.to_numpy(object)
        texts = [cell if type(cell) is str else spell(cell) for cell in cells]
        texts.append("")  # a missing cell's position is -1
        readings = np.fromiter(map(self._caches[at].__getitem__, texts), _READING, len(texts))
        return readings["number"][positions], readings["code"][positions]

    def _read_nested(self, frame: "pd.DataFrame") -> Cells:
        flat = [self._flattened(row) for row in frame.to_dict("records")]
        rows = [self.read_one(row) for row in flat]
        return Cells(np.array([row.numbers for row in rows]), np.array([row.categories for row in rows]))

    def _flattened(self, x: Mapping[Any, Any]) -> dict[Any, Any]:
        flat = flatten({key: cell for key, cell in x.items() if key in self._names})
        self.admit(flat.keys())
        return flat


def _as_floats(cells: list[Any]) -> Any:
    """The cells as an array, or None unless all of them are numbers."""
    try:
        return np.frombuffer(array("d", cells))
    except (TypeError, OverflowError):
        return None

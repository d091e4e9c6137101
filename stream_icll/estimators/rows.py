"""Features for the library's callers, who bring dicts and data frames, and have no entities or clock."""

from array import array
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_icll.columns import Columns, widen
from stream_icll.features.featurizer import MAX_COLUMNS, Featurizer
from stream_icll.features.histories import Verdicts
from stream_icll.schema.encoder import Encoder, read_numbers, read_text
from stream_icll.settings import Roles

if TYPE_CHECKING:
    import pandas as pd

REMEMBERED = 100_000  # texts whose reading is kept
_CELLS = Encoder(Roles(), b"")
_NOTHING = np.empty(0)


@dataclass
class Block(Columns):
    """Cells by row and by key."""

    numbers: np.ndarray
    categories: np.ndarray


class Readings(dict[str, tuple[float, int]]):
    """One column's texts, each as the number that it spells or else as a category."""

    def __init__(self, column: str, room: int) -> None:
        self._column, self._room = column, room

    def __missing__(self, text: str) -> tuple[float, int]:
        if len(self) >= self._room:
            self.clear()
        number = read_text(bare := text.strip())
        self[text] = (nan, _CELLS.hash(self._column, [bare]).item()) if number is None else (number, 0)
        return self[text]


class RowEncoder:
    def __init__(self, limit: int) -> None:
        self.featurizer = Featurizer((), limit, calendar=False)
        self._keys: dict[Any, str] = {}  # and the column's name for each
        self._readings: list[Readings] = []
        self._salts = np.empty(0, np.uint64)
        self._locate()

    def admit(self, keys: Set[Any]) -> bool:
        """Begin to read these keys. Returns whether any is new."""
        if self._keys.keys() >= keys:
            return False
        new = sorted(keys - self._keys.keys(), key=str)[: MAX_COLUMNS - len(self._keys)]
        self._keys |= {key: str(key) for key in new}
        self._salts = np.concatenate([self._salts, *(_CELLS.salt(str(key)) for key in new)])
        if new:
            self._readings = [Readings(name, REMEMBERED // len(self._keys)) for name in self._keys.values()]
        return True

    def read_one(self, x: Mapping[Any, Any]) -> Block:
        """A block of one row, whose arrays have one dimension."""
        cells: list[Any] = list(map(x.get, self._keys))
        if str not in map(type, cells):
            with suppress(TypeError, OverflowError):
                return Block(*read_numbers(np.frombuffer(array("d", cells)), self._salts))
        words = np.zeros(len(cells), np.uint64)
        for at, cell in enumerate(cells):
            if not isinstance(cell, float):
                cells[at], words[at] = self._readings[at]["" if cell is None else str(cell)]
        numbers, codes = read_numbers(np.array(cells, float), self._salts)
        return Block(numbers, codes | words)

    def read_many(self, frame: "pd.DataFrame") -> Block:
        if frame.columns.tolist() != list(self._keys):
            frame = frame.reindex(columns=list(self._keys))
        values, words = np.empty(frame.shape), np.zeros(frame.shape, np.uint64)
        numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
        quantities = frame if numeric.all() else frame.iloc[:, numeric]
        values[:, numeric] = quantities.to_numpy(float, na_value=nan)
        for at in np.flatnonzero(~numeric):
            rows, distinct = frame.iloc[:, at].array.factorize()
            texts = [*map(str, distinct.to_numpy(object)), ""]
            read = np.fromiter(map(self._readings[at].__getitem__, texts), "f8,u8")[rows]
            values[:, at], words[:, at] = read["f0"], read["f1"]
        numbers, codes = (kind.reshape(frame.shape) for kind in read_numbers(values.ravel(), self._salts))
        return Block(numbers, codes | words)

    def peek(self, block: Block) -> np.ndarray:
        """The features of rows that leave no trace."""
        features = block.numbers.take(self._sources, axis=-1)
        if len(self._category_keys):
            self.featurizer.categories.peek(block.categories, self._category_keys, features, self._encoded_at)
        return features

    def take(self, blocks: list[Block], fraud: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The features of labelled rows, each knowing only the labels before its own."""
        names, featurizer = list(self._keys.values()), self.featurizer
        numbers, categories = (
            _stacked(kind, len(names))
            for kind in zip(*((b.numbers, b.categories) for b in blocks), strict=True)
        )
        present = np.array([(~np.isnan(numbers)).any(axis=0), categories.any(axis=0)])
        present[0, self._number_keys] = present[1, self._category_keys] = False
        if present.any():
            new_numbers = {names[at]: numbers[:, at] for at in np.flatnonzero(present.any(axis=0))}
            new_categories = {names[at]: categories[:, at] for at in np.flatnonzero(present[1])}
            if unseen := featurizer.unseen(new_numbers, new_categories):
                featurizer.extend(featurizer.columns + unseen)
                self._locate()
        keys, frauds = categories.take(self._category_keys, axis=1), np.flatnonzero(fraud)
        features = featurizer.advance(
            _NOTHING, keys, time, _NOTHING, Verdicts.of_categories(frauds + 1, keys[frauds])
        )
        features[:, self._number_at] = numbers[:, self._number_keys]
        return features

    def _locate(self) -> None:
        at = {name: i for i, name in enumerate(self._keys.values())}
        self._number_at = np.array(list(self.featurizer.number_at.values()), np.intp)
        self._number_keys = np.array([at[name] for name in self.featurizer.number_at], np.intp)
        self._sources = np.array([at[feature.subject] for feature in self.featurizer.features], np.intp)
        self._encoded_at = np.array(self.featurizer.encoded_at, np.intp)
        self._category_keys = np.array([at[name] for name in self.featurizer.category_at], np.intp)


def _stacked(parts: tuple[np.ndarray, ...], width: int) -> np.ndarray:
    if all(part.shape == (width,) for part in parts):
        return np.array(parts)
    return np.concatenate([widen(np.atleast_2d(part), width) for part in parts])

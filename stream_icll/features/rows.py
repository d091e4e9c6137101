"""Features for the library's callers, who bring dicts and data frames, and have no entities or clock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_icll.columns import Columns, widen
from stream_icll.features.cells import Cells, read_numbers, read_text
from stream_icll.features.featurizer import MAX_COLUMNS, Featurizer
from stream_icll.features.histories import Verdicts
from stream_icll.settings import Roles

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Block(Columns):
    """Cells by row and by key."""

    numbers: np.ndarray
    categories: np.ndarray


class RowEncoder:
    def __init__(self, limit: int) -> None:
        self.featurizer = Featurizer((), limit, calendar=False)
        self._cells = Cells(Roles(), b"")
        self._keys: dict[Any, str] = {}  # and the column's name for each
        self._salts = np.empty(0, np.uint64)
        self._locate()

    def admit(self, keys: Iterable[Any]) -> bool:
        """Begin to read these keys. Returns whether any is new."""
        new = sorted(set(keys) - self._keys.keys(), key=str)[: MAX_COLUMNS - len(self._keys)]
        if new:
            self._keys |= {key: str(key) for key in new}
            self._salts = np.concatenate([self._cells.salt(name) for name in self._keys.values()])
        return bool(new)

    def read_one(self, x: Mapping[Any, Any]) -> Block:
        values = [cell if type(cell) is float else _as_number(cell) for cell in map(x.get, self._keys)]
        numbers, categories = read_numbers(np.array(values, float), self._salts)
        if None in values:
            for at, (key, name) in enumerate(self._keys.items()):
                if values[at] is None:
                    categories[at] = self._cells.hash(name, [str(x[key]).strip()])[0]
        return Block(numbers[None], categories[None])

    def read_many(self, frame: "pd.DataFrame") -> Block:
        shape = len(frame), len(self._keys)
        block = Block(np.full(shape, nan, np.float32), np.zeros(shape, np.uint64))
        for at, (key, name) in enumerate(self._keys.items()):
            if key not in frame:
                continue
            if frame[key].dtype.kind in "biuf":
                cells = read_numbers(
                    frame[key].to_numpy(float, na_value=nan, copy=True), self._salts[at : at + 1]
                )
            else:
                rows, distinct = frame[key].factorize()
                cells = self._cells.texts(name, [*(str(cell).strip() for cell in distinct), ""], rows)
            block.numbers[:, at], block.categories[:, at] = cells
        return block

    def peek(self, block: Block) -> np.ndarray:
        """The features of rows that leave no trace."""
        features = np.full((len(block), len(self.featurizer.features)), nan, np.float32)
        if len(self._category_keys):
            encoded = self.featurizer.categories.peek(block.categories.take(self._category_keys, axis=1))
            features[:, self.featurizer.encoded_at] = encoded.reshape(len(block), -1)
        features[:, self._number_at] = block.numbers[:, self._number_keys]
        return features

    def take(self, block: Block, fraud: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The features of labelled rows, each knowing only the labels before its own."""
        names, featurizer = list(self._keys.values()), self.featurizer
        numbers, categories = (widen(kind, len(names)) for kind in (block.numbers, block.categories))
        present = np.array([(~np.isnan(numbers)).any(axis=0), categories.any(axis=0)])
        present[0, self._number_keys] = present[1, self._category_keys] = False
        if present.any():
            new_numbers = {names[at]: numbers[:, at] for at in np.flatnonzero(present[0])}
            new_categories = {names[at]: categories[:, at] for at in np.flatnonzero(present[1])}
            featurizer.extend(featurizer.columns + featurizer.unseen(new_numbers, new_categories))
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
        self._category_keys = np.array([at[name] for name in self.featurizer.category_at], np.intp)


_NOTHING = np.empty(0)


def _as_number(value: Any) -> Any:
    """None for a category."""
    if isinstance(value, int | float | np.number):
        return value
    return nan if value is None else read_text(str(value).strip())

"""Features for the library's callers, who bring dicts and data frames, and have no entities or clock."""

from array import array
from collections.abc import Mapping, Set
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

REMEMBERED = 20_000  # texts whose reading is kept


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
        self._texts: dict[tuple[int, str], tuple[float, int]] = {}
        self._salts = np.empty(0, np.uint64)
        self._locate()

    def admit(self, keys: Set[Any]) -> bool:
        """Begin to read these keys. Returns whether any is new."""
        if self._keys.keys() >= keys:
            return False
        new = sorted(keys - self._keys.keys(), key=str)[: MAX_COLUMNS - len(self._keys)]
        self._keys |= {key: str(key) for key in new}
        self._salts = np.concatenate([self._salts, *(self._cells.salt(str(key)) for key in new)])
        return True

    def read_one(self, x: Mapping[Any, Any]) -> Block:
        """A block of one row, whose arrays have one dimension."""
        cells = list(map(x.get, self._keys))
        try:
            return Block(*read_numbers(np.frombuffer(array("d", cells)), self._salts))  # type: ignore[type-var]
        except (TypeError, OverflowError):
            pass
        categories = [0] * len(cells)
        for at, cell in enumerate(cells):
            if not isinstance(cell, float):
                text = "" if cell is None else str(cell)
                cells[at], categories[at] = self._texts.get((at, text)) or self._read_text(at, text)
        numbers, codes = read_numbers(np.array(cells, float), self._salts)
        return Block(numbers, codes | np.array(categories, np.uint64))

    def _read_text(self, at: int, text: str) -> tuple[float, int]:
        """The number that a cell spells, or else its category."""
        number, name = read_text(text.strip()), list(self._keys.values())[at]
        if len(self._texts) > REMEMBERED:
            self._texts.clear()
        read = (nan, int(self._cells.hash(name, [text.strip()])[0])) if number is None else (number, 0)
        self._texts[at, text] = read
        return read

    def read_many(self, frame: "pd.DataFrame") -> Block:
        frame = (
            frame if frame.columns.tolist() == list(self._keys) else frame.reindex(columns=list(self._keys))
        )
        texts = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
        numeric = frame.drop(columns=frame.columns[texts]).reindex(columns=frame.columns) if texts else frame
        values = np.array(numeric.to_numpy(float, na_value=nan), order="C")
        block = Block(*(kind.reshape(values.shape) for kind in read_numbers(values.ravel(), self._salts)))
        for at in texts:
            rows, distinct = frame.iloc[:, at].factorize()
            words = [*(str(cell).strip() for cell in distinct), ""]
            block.numbers[:, at], block.categories[:, at] = self._cells.texts(
                str(frame.columns[at]), words, rows
            )
        return block

    def peek(self, block: Block) -> np.ndarray:
        """The features of rows that leave no trace."""
        features = block.numbers.take(self._sources, axis=-1)
        if len(self._category_keys):
            keys = block.categories.take(self._category_keys, axis=-1).reshape(-1, len(self._category_keys))
            features[..., self._encoded_at] = self.featurizer.categories.peek(keys).reshape(
                *features.shape[:-1], -1
            )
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


_NOTHING = np.empty(0)


def _stacked(parts: tuple[np.ndarray, ...], width: int) -> np.ndarray:
    if all(part.shape == (width,) for part in parts):
        return np.array(parts)
    return np.concatenate([widen(np.atleast_2d(part), width) for part in parts])

"""Features for the library's callers, who bring dicts and data frames, and have no entities or clock."""

import numpy as np

from stream_icll.columns import widen
from stream_icll.features.categories import CategoryLabels
from stream_icll.features.featurizer import Featurizer
from stream_icll.schema.dicts import Cells, DictReader


class RowFeaturizer:
    """A `Featurizer` for the cells that a reader makes, which are matrices by row and key."""

    def __init__(self, reader: DictReader, limit: int) -> None:
        self._reader = reader
        self.featurizer = Featurizer((), None, limit, calendar=False)
        self._locate()

    def peek(self, cells: Cells) -> np.ndarray:
        """The features of rows that leave no trace."""
        features = cells.numbers.take(self._sources, axis=-1)
        if len(self._category_keys):
            featurizer = self.featurizer
            featurizer.categories.peek(cells.categories, self._category_keys, features, featurizer.encoded_at)
        return features

    def take(self, parts: list[Cells], fraud: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The features of labelled rows, each knowing only the labels before its own. `time` numbers them."""
        width = len(self._reader.names)
        numbers = _stacked([part.numbers for part in parts], width)
        categories = _stacked([part.categories for part in parts], width)
        self._list_new_columns(numbers, categories, int(time[0]))

        keys = categories.take(self._category_keys, axis=1)
        frauds = np.flatnonzero(fraud)
        labels = CategoryLabels(
            (frauds + 1).astype(np.int32), np.ones(len(frauds), np.int8), time[frauds], keys[frauds]
        )
        features = self.featurizer.encode_categories(keys, time, labels)
        features[:, self._number_at] = numbers[:, self._number_keys]
        return features

    def _list_new_columns(self, numbers: np.ndarray, categories: np.ndarray, rows_before: int) -> None:
        new_numbers = (~np.isnan(numbers)).any(axis=0)
        new_numbers[self._number_keys] = False
        new_categories = np.count_nonzero(categories, axis=0) > 0
        new_categories[self._category_keys] = False
        new = np.flatnonzero(new_numbers | new_categories)
        if not len(new):
            return
        names = self._reader.names
        unlisted = self.featurizer.unlisted(
            {names[at]: numbers[:, at] for at in new},
            {names[at]: categories[:, at] for at in np.flatnonzero(new_categories)},
            rows_before,
        )
        if unlisted:
            self.featurizer.extend(self.featurizer.features + unlisted)
            self._locate()

    def _locate(self) -> None:
        """Which key each feature is made from."""
        key_of = {name: key for key, name in enumerate(self._reader.names)}
        featurizer = self.featurizer
        self._sources = np.array([key_of[feature.subject] for feature in featurizer.features], np.intp)
        self._number_at = np.array(list(featurizer.number_at.values()), np.intp)
        self._number_keys = np.array([key_of[name] for name in featurizer.number_at], np.intp)
        self._category_keys = np.array([key_of[name] for name in featurizer.category_at], np.intp)


def _stacked(parts: list[np.ndarray], width: int) -> np.ndarray:
    if all(part.shape == (width,) for part in parts):
        return np.array(parts)
    return np.concatenate([widen(np.atleast_2d(part), width) for part in parts])

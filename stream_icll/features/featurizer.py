"""The feature matrix: the calendar, what entities have done, and the user's own columns."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from stream_icll.columns import widen
from stream_icll.durations import DAY, HOUR
from stream_icll.features import categories
from stream_icll.features.admission import Admission
from stream_icll.features.categories import Categories, CategoryLabels
from stream_icll.features.entities import UNLISTED, EntityFeatures
from stream_icll.features.histories import EntityLabels
from stream_icll.features.labelled import LARGEST_DEVIATION
from stream_icll.features.listing import (
    Feature,
    computed_positions,
    encoded_features,
    input_features,
    key_columns,
)
from stream_icll.hashing import pair_keys
from stream_icll.jit import jit
from stream_icll.schema.encoder import MAX_COLUMNS, Transactions
from stream_icll.serialization import StateDict

THURSDAY = 3  # 1 January 1970, with Monday as 0

HOUR_OF_DAY = Feature("calendar", "hour")
WEEKDAY = Feature("calendar", "weekday")


def _encodings(kind: str, subject: str) -> list[Feature]:
    return [Feature(kind, subject, aspect) for aspect in categories.ASPECTS]


@jit
def _scatter(features: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    """`features[:, positions] = values`, but row by row, which is several times quicker."""
    for i in range(len(features)):
        for j, position in enumerate(positions):
            if position != UNLISTED:
                features[i, np.uint32(position)] = values[i, j]


class Featurizer:
    """Computes features, and puts each where `features` says.

    That list belongs to the state, and grows only at its end: by a column that the user has begun to send, or by
    a feature that a later release has. So a row that was stored earlier is a prefix of today's. When a
    column is retired, the detector is built anew.
    """

    def __init__(
        self, entities: Sequence[str], amount: str | None, limit: int, *, calendar: bool = True
    ) -> None:
        self.entities = EntityFeatures(entities, amount, limit)
        self.categories = Categories(2 * limit)
        self.features: list[Feature] = []
        self._entity_names = entities
        self._amount = amount
        # A state may list any pair, whichever a new one would.
        self._pairs = {
            f"{entities[first]} and {entities[second]}": (first, second)
            for first, second in combinations(range(len(entities)), 2)
        }
        self._cents = Feature("cents", amount, "cents") if amount else None
        self._built_in = [HOUR_OF_DAY, WEEKDAY] if calendar else []
        self._built_in += [self._cents] if self._cents else []
        self._built_in += [
            feature for pair in self.entities.pair_names for feature in _encodings("pair", pair)
        ]
        self._admission = Admission()
        self._locate()

    def extend(self, features: Sequence[Feature]) -> None:
        """Catch up with the state's whole list."""
        if len(features) > len(self.features):
            self.features = list(features)
            self._locate()

    def _locate(self) -> None:
        position = {feature: at for at, feature in enumerate(self.features)}
        self._position = position
        self.computed_at = computed_positions(self.features)  # by name
        self._unlisted = [feature for feature in self._built_in if feature not in position]
        self._unlisted += self.entities.locate(self.features)
        self._encoded = encoded_features(self.features)
        self.key_columns = key_columns(self.features)
        self.encoded_at = np.array(
            [position[each] for kind, subject, _ in self._encoded for each in _encodings(kind, subject)],
            np.intp,
        )
        # The position of each of the user's columns; for a category, that of its share of traffic.
        self.number_at = {each.subject: position[each] for each in self.features if each.kind == "number"}
        self.category_at = {each.subject: position[each] for each in self._encoded if each.kind == "category"}
        self.inputs_at = [position[each] for each in input_features(self.features)]
        self.input_names = [self.features[at].subject for at in self.inputs_at]

    def unlisted(
        self, numbers: dict[str, np.ndarray], codes: dict[str, np.ndarray], rows_before: int
    ) -> list[Feature]:
        """The features to add before a batch with these columns is featurized."""
        if numbers.keys() <= self.number_at.keys() and codes.keys() <= self.category_at.keys():
            return self._unlisted
        new_categories, new_numbers = self._admission.admit(
            numbers, codes, self.number_at.keys(), self.category_at.keys(), rows_before
        )
        columns = [_encodings("category", name) for name in new_categories]
        columns += [[Feature("number", name)] for name in new_numbers]
        space = max(0, MAX_COLUMNS - len(self.inputs_at))
        return self._unlisted + [feature for features in columns[:space] for feature in features]

    def stopped(self, features: np.ndarray, time: np.ndarray, weight: np.ndarray, now: float) -> set[str]:
        """The user's columns that have stopped coming, by a sample of rows that each stand for `weight`."""
        inputs = widen(features, len(self.features))[:, self.inputs_at]
        return self._admission.stopped(self.input_names, inputs, time, weight, now)

    def category_keys(self, batch: Transactions) -> np.ndarray:
        """By row, and by pair or category."""
        keys = np.zeros((len(batch), len(self._encoded)), np.uint64)
        for j, (kind, subject, _) in enumerate(self._encoded):
            if kind == "pair":
                first, second = self._pairs[subject]
                keys[:, j] = pair_keys(
                    batch.entities.take(first, axis=1), batch.entities.take(second, axis=1)
                )
            elif subject in self._entity_names:  # it has become one since, and the model still counts on this
                keys[:, j] = batch.entities[:, self._entity_names.index(subject)]
            else:
                keys[:, j] = batch.categories.get(subject, 0)
        return keys

    def respell(self, batch: Transactions) -> np.ndarray:
        """Carry over what was learned of a batch's categories as they are written. Returns the pairs of keys."""
        names = [name for name in batch.spellings if name in batch.categories]
        if not names:
            return categories.NO_PAIRS
        written = np.concatenate([batch.spellings[name] for name in names])
        folded = np.concatenate([batch.categories[name] for name in names])
        pairs = self.categories.learned_under(written[folded != 0], folded[folded != 0])
        self.categories.merge(pairs)
        return pairs

    def featurize(
        self,
        batch: Transactions,
        keys: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        entity_labels: EntityLabels,
        category_labels: CategoryLabels,
    ) -> np.ndarray:
        """A batch's features. It is remembered, with the labels between its rows.

        By `time`, memory decays; and `amount` is on one scale for all currencies.
        """
        features = self.encode_categories(keys, time, category_labels)
        blocks = self.entities.advance(batch.entities, batch.mirrors, keys, time, amount, entity_labels)
        for at, block in blocks:
            _scatter(features, at, block)
        if self._cents:
            features[:, self._position[self._cents]] = (np.abs(batch.amount) % 1 * 100).round(1)
        features[:, self._position[HOUR_OF_DAY]] = batch.time / HOUR % 24
        features[:, self._position[WEEKDAY]] = (batch.time // DAY + THURSDAY) % 7
        for name, values in batch.numbers.items():
            if name in self.number_at:
                features[:, self.number_at[name]] = amount if name == self._amount else values
        return features

    def encode_categories(self, keys: np.ndarray, time: np.ndarray, labels: CategoryLabels) -> np.ndarray:
        """A feature matrix in which only the pairs and categories are filled in."""
        features = np.full((len(time), len(self.features)), np.nan, np.float32)
        encoded = self.categories.advance(keys, time, labels)
        _scatter(features, self.encoded_at, encoded.reshape(len(time), len(self.encoded_at)))
        return features

    def remember(
        self,
        entities: np.ndarray,
        keys: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        entity_labels: EntityLabels,
        category_labels: CategoryLabels,
    ) -> None:
        """Leave the same memory as `featurize` did, for a batch that needs no features."""
        self.categories.advance(keys, time, category_labels)
        self.entities.advance(entities, entities[:, :0], keys, time, amount, entity_labels)

    def deviation(self, features: np.ndarray) -> np.ndarray:
        """How unusual each amount is to the entity for which it is most so."""
        deviation = np.zeros(len(features), np.float32)
        for entity in self._entity_names:
            np.fmax(
                deviation, features[:, self._position[Feature("history", entity, "deviation")]], deviation
            )
        return np.minimum(deviation, LARGEST_DEVIATION)

    def state(self) -> StateDict:
        return self.entities.state() | {"categories": self.categories.table.state()}

    def restore(self, state: StateDict) -> None:
        self.entities.restore(state)
        self.categories.table.restore(state["categories"])

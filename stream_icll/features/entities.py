"""All the features that come from entities: their histories, their pairs and their links."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from stream_icll.columns import widen
from stream_icll.features import histories, links, pairs
from stream_icll.features.histories import EntityLabels, Histories
from stream_icll.features.links import Links
from stream_icll.features.listing import Feature, key_columns
from stream_icll.features.pairs import PairHistories
from stream_icll.hashing import hash_ids, scramble
from stream_icll.serialization import StateDict

# With more entities than four, only the first is paired with each other one, so that the cost grows in proportion.
MOST_PAIRS = 6
MOST_HABITS = 12  # links from an entity to a category; the first categories get them

UNLISTED = -1  # in place of a feature's position
Block = tuple[np.ndarray, np.ndarray]  # positions in the feature matrix, and a matrix with a column for each


class EntityFeatures:
    """`locate` it in the list of features before the first batch, and whenever that list grows."""

    def __init__(self, entities: Sequence[str], amount: str | None, limit: int) -> None:
        self._entities = list(entities)
        self._amount = amount
        # A composite entity is a pairing already.
        simple = [at for at, name in enumerate(entities) if "+" not in name]
        self._pairs = list(combinations(simple, 2))[: max(MOST_PAIRS, len(simple) - 1)]
        self.pair_names = [f"{entities[first]} and {entities[second]}" for first, second in self._pairs]
        self._is_mirrored = self._pairs[:1] == [(0, 1)]
        self.histories = Histories(limit)
        self.pairs = PairHistories(self._pairs, limit)
        self.links = Links(2 * limit)
        # Apart, because most amounts never recur, and would push the other links out.
        self.amounts = Links(limit // 5)

    def locate(self, listed: Sequence[Feature]) -> list[Feature]:
        """Returns the features that the list lacks."""
        entities = self._entities
        category_columns = key_columns(listed)
        habits = self._habits(listed, [name for name in category_columns if name not in entities])
        directed = [*self._pairs, *((second, first) for first, second in self._pairs)]
        linked = [(entities[owner], entities[other]) for owner, other in directed] + habits
        self._link_owners = [entities.index(owner) for owner, _ in linked]
        # Among the entities and, after them, the categories' keys.
        self._link_values = [other for _, other in directed] + [
            len(entities) + category_columns[name] for _, name in habits
        ]
        self._link_kinds = hash_ids(other for _, other in linked)
        self._keys_width = len(entities) + max(category_columns.values(), default=-1) + 1

        def of_link(owner: str, other: str) -> list[Feature | None]:
            kept = ["share"] if (owner, other) in habits else links.FEATURES
            return [
                Feature("link", owner, f"{other}.{name}") if name in kept else None for name in links.FEATURES
            ]

        def of_pair(at: int, name: str) -> Feature | None:
            is_computed = not name.startswith("reverse") or (at == 0 and self._is_mirrored)
            return Feature("pair", self.pair_names[at], name) if is_computed else None

        mirrored = entities[:2] if self._is_mirrored else []
        blocks: list[Sequence[Feature | None]] = [
            [Feature("history", entity, name) for entity in entities for name in histories.FEATURES],
            [Feature("mirror", entity, name) for entity in mirrored for name in histories.MIRROR_FEATURES],
            [of_pair(at, name) for at in range(len(self._pairs)) for name in pairs.FEATURES],
            [feature for link in linked for feature in of_link(*link)],
            [feature for entity in entities[:2] if self._amount for feature in of_link(entity, self._amount)],
        ]
        position: dict[Feature | None, int] = {feature: at for at, feature in enumerate(listed)}
        self._positions = [
            np.array([position.get(each, UNLISTED) for each in block], np.intp) for block in blocks
        ]
        return [feature for block in blocks for feature in block if feature and feature not in position]

    def _habits(self, listed: Sequence[Feature], categories: list[str]) -> list[tuple[str, str]]:
        """Those that are listed, and others while there is room."""
        possible = [(entity, category) for category in categories for entity in self._entities[:2]]
        known = {(each.subject, each.counterpart) for each in listed}
        return sorted(possible, key=lambda habit: habit not in known)[:MOST_HABITS]

    def advance(
        self,
        entities: np.ndarray,
        mirrors: np.ndarray,
        category_keys: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        labels: EntityLabels,
    ) -> list[Block]:
        """Take in a batch, with labels between its rows. `mirrors` change no memory, and may have no columns."""
        if not self._entities:
            return []
        # Rows from before an entity was added lack it.
        entities = widen(entities, len(self._entities))
        labels = EntityLabels.of(labels, entities=widen(labels.entities, len(self._entities)))
        mirrors = widen(mirrors if self._is_mirrored else mirrors[:, :0], 2)
        own, mirrored = self.histories.advance(entities, mirrors, time, amount, labels)
        blocks = [own, mirrored if self._is_mirrored else mirrored[:, :0]]
        blocks.append(self.pairs.advance(entities, mirrors, time, amount, labels))

        keys = widen(np.hstack([entities, category_keys]), self._keys_width)
        owners = entities.take(self._link_owners, axis=1)
        blocks.append(
            self.links.advance(owners, keys.take(self._link_values, axis=1), self._link_kinds, time)
        )
        if self._amount:
            amounts = np.where(np.isnan(amount), np.uint64(0), scramble(amount.view(np.uint64), 1))
            owners = entities[:, :2].copy()
            values = amounts.repeat(owners.shape[1]).reshape(owners.shape)
            blocks.append(self.amounts.advance(owners, values, np.ones(1, np.uint64), time))
        return [
            (at, block.reshape(len(time), len(at)))
            for at, block in zip(self._positions, blocks, strict=False)
        ]

    def state(self) -> StateDict:
        return {
            "histories": self.histories.table.state(),
            "fraud_log": self.histories.fraud_log.state(),
            "pairs": self.pairs.table.state(),
            "links": self.links.state(),
            "amounts": self.amounts.state(),
        }

    def restore(self, state: StateDict) -> None:
        self.histories.table.restore(state["histories"])
        self.histories.fraud_log.restore(state["fraud_log"])
        self.pairs.table.restore(state["pairs"])
        self.links.restore(state["links"])
        self.amounts.restore(state["amounts"])

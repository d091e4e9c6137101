"""Erasing entities from a state, whether or not a service is running on it.

Their transactions stay, as if they had come without the entity. All is rewritten in short turns beside the workers, and
the last turn has them reload.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_icll.hashing import is_owned, owned_keys, pair_keys
from stream_icll.serialization import StateDict
from stream_icll.state.blocks import BlockTable
from stream_icll.state.checkpoints import Checkpoint, DamagedCheckpoint
from stream_icll.state.compression import decompress
from stream_icll.state.storage import Storage

BLOCKS_PAGE = 256
JOURNAL_PAGE = 32


class Erasure:
    """Of the entities with these hashes, and of their pairings with others.

    `composites` are the positions of the entities, such as card+zip, that these are part of.
    """

    def __init__(self, storage: Storage, entities: np.ndarray, composites: Sequence[int] = ()) -> None:
        self.transactions = 0  # that were linked to them
        self.had_history = False
        self._storage = storage
        self._database = storage.database
        self._entities = entities
        self._composites = composites
        self._pairs = np.empty(0, np.uint64)
        self._last_block = 0
        self._last_step = 0
        self._checkpoints: set[Checkpoint] = set()

    def run(self) -> None:
        with self._storage.checkpoints.sole_rewriter():
            while not self._finish():
                pass
        self._database.wipe_free_space()

    def _finish(self) -> bool:
        """Returns False if a worker has listed a checkpoint meanwhile."""
        storage = self._storage
        more = True
        while more:
            with self._database.transaction():
                more = self._erase_a_page()
        with self._database.transaction():
            listed = storage.checkpoints.listed()
        for checkpoint in set(listed) - self._checkpoints:
            self._erase_checkpoint(checkpoint)

        with self._database.transaction(), storage.metadata.amended() as metadata:
            listed = storage.checkpoints.listed()
            if not self._checkpoints.issuperset(listed):
                return False
            while self._erase_a_page():
                pass
            storage.checkpoints.delete_unlisted(listed)
            metadata.generation += 1
        return True

    def _erase_a_page(self) -> bool:
        """Of the blocks, and once they are done of the journal. Returns whether there may be more."""
        query = "SELECT number, format, bodies, details FROM icll_contents WHERE number > ? ORDER BY number LIMIT ?"
        blocks = self._database.all(query, self._last_block, BLOCKS_PAGE)
        for number, version, bodies, details in blocks:
            self._last_block = number
            if self._occur_in(bodies) or self._occur_in(decompress(details, version)):
                self._database.take_turn()
                BlockTable(self._database).rewrite(number, self._erase_block)
        if len(blocks) == BLOCKS_PAGE:
            return True

        query = "SELECT step, format, entry FROM icll_journal WHERE step > ? ORDER BY step LIMIT ?"
        entries = self._database.all(query, self._last_step, JOURNAL_PAGE)
        for step, version, entry in entries:
            self._last_step = step
            if self._occur_in(decompress(entry, version)):
                self._database.take_turn()
                self._storage.journal.rewrite(step, self._erase_entry)
        return len(entries) == JOURNAL_PAGE

    def _occur_in(self, blob: bytes) -> bool:
        return any(entity.tobytes() in blob for entity in self._entities)

    def _erase_block(self, bodies: np.ndarray, details: np.ndarray) -> None:
        self.transactions += self._unlink(bodies["entities"], bodies["digest"], details["categories"])

    def _erase_entry(self, entry: StateDict) -> None:
        if new := entry["transactions"]:
            self._unlink(new["entities"], new["digest"], entry["categories"])
        if changed := entry["changed"]:
            self._unlink(changed["entities"], changed["digest"], changed["entities"][:, :0])
        self._blank(entry["fraud_categories"])
        entry["segment_names"] = self._without_names(entry["segment_names"])

    def _without_names(self, names: list[Any]) -> list[Any]:
        return [each for each in names if np.uint64(each[0]) not in self._entities]

    def _erase_from_monitor(self, monitor: StateDict) -> bool:
        """Returns whether they were in its samples."""
        segments = monitor["segments"]
        tables = [segments[name]["rows"] for name in ("traffic", "suspects", "frauds")]
        if monitor["waiting"]:
            scored, status_changes, _ = monitor["waiting"]
            tables += [scored, status_changes]
        columns = [table[name] for table in filter(None, tables) for name in ("entities", "segments")]
        names = segments["names"]
        segments["names"] = self._without_names(names)
        was_named = len(names) > len(segments["names"])
        was_sampled = any(np.isin(keys, self._entities).any() for keys in columns)
        for keys in columns:
            self._blank(keys)
        return was_named or was_sampled

    def _unlink(self, entities: np.ndarray, digest: np.ndarray, categories: np.ndarray) -> int:
        """In place. A column that became an entity was a category in older rows. Returns how many had one."""
        rows = np.isin(np.hstack([entities, categories]), self._entities).any(axis=1)
        digest[rows] = 0  # it is a sum, from which the rest of the row could be subtracted
        composites = entities[rows][:, [at for at in self._composites if at < entities.shape[1]]]
        self._entities = np.union1d(self._entities, composites[composites != 0])
        self._pairs = np.union1d(self._pairs, self._pairs_with(entities[rows].ravel()))
        self._blank(entities)
        self._blank(categories)
        return int(np.count_nonzero(rows))

    def _pairs_with(self, others: np.ndarray) -> np.ndarray:
        return np.concatenate([pair_keys(np.full_like(others, entity), others) for entity in self._entities])

    def _blank(self, keys: np.ndarray) -> None:
        keys[np.isin(keys, self._entities) | np.isin(keys, self._pairs)] = 0

    def _erase_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoints = self._storage.checkpoints
        self._checkpoints.add(checkpoint)
        try:
            state = checkpoints.read(checkpoint)
        except DamagedCheckpoint:
            # It is of no use, but what is left of it may hold them.
            checkpoints.delete(checkpoint)
            return
        featurizer = state["detector"]["featurizer"]
        others = featurizer["histories"]["keys"]
        erased = np.concatenate([self._entities, self._pairs, self._pairs_with(others)])
        # These have keys that begin as their entity's does: composite entities, and all links.
        owned = [featurizer["histories"], *featurizer["links"].values(), *featurizer["amounts"].values()]
        found = [_drop_rows(table, "keys", is_owned(table["keys"], self._entities)) for table in owned]
        for table in (featurizer["pairs"], featurizer["categories"]):
            found.append(_drop_rows(table, "keys", np.isin(table["keys"], erased)))
        log = featurizer["fraud_log"]
        found.append(_drop_rows(log, "entities", is_owned(log["entities"], self._entities)))
        # Links to them from other entities.
        meetings = featurizer["links"]["meetings"]
        towards = [owned_keys(others, np.full_like(others, entity)) for entity in self._entities]
        found.append(_drop_rows(meetings, "keys", np.isin(meetings["keys"], towards)))
        found.append(self._erase_from_monitor(state["monitor"]))
        if any(found):
            self.had_history = True
            checkpoints.write(checkpoint, state)


def _drop_rows(table: StateDict, by: str, dropped: np.ndarray) -> bool:
    """Returns whether there were any."""
    kept = ~dropped
    table[by] = table[by][kept]
    table["values"] = table["values"][kept]
    return not kept.all()

"""Named running figures for each of very many keys, within a limit."""

from collections.abc import Mapping

import numpy as np

from stream_icll.hashtable import HashTable
from stream_icll.serialization import StateDict


class KeyedCounters(HashTable):
    """A hash table whose columns have names. They are stored by name, so that one can be added or moved.

    `blank` has each one's value for a new key. The first is the time that the key was last seen.
    """

    def __init__(self, blank: Mapping[str, float]) -> None:
        super().__init__(np.array(list(blank.values())))
        self.names = list(blank)
        self._record = np.dtype([(name, np.float64) for name in blank])

    @property
    def records(self) -> np.ndarray:
        """A view of `values` with named fields, spare rows included."""
        return self.values.view(self._record).ravel()

    def state(self) -> StateDict:
        return {"keys": self.keys.copy(), "names": self.names, "values": self.values[: self.size].copy()}

    def restore(self, state: StateDict) -> None:
        values = state["values"]
        if state["names"] != self.names:
            values = np.tile(self._blank, (len(values), 1))
            for stored_at, name in enumerate(state["names"]):
                if name in self.names:
                    values[:, self.names.index(name)] = state["values"][:, stored_at]
        self.fill(state["keys"], values)

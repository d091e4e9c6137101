"""Transactions in SQL, several to a row, because a database spends more on a row than the model does on a score."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from stream_icll.columns import widen
from stream_icll.engine.records import Details, Entries, Status
from stream_icll.features.table import locate
from stream_icll.state.database import Database

SIZE = 32  # most transactions in a block; a place is its block's number times this, plus its position there
MOST_PRUNED = 640  # blocks, in one step

# What finds an entry, and what a label changes. It is small, as it is rewritten.
HEAD = np.dtype([("key", "<u8"), ("time", "<f8"), ("known", "<f8"), ("status", "i1")])
_BODY = {
    "<u8": ("digest",),
    "<f8": ("active", "amount", "score", "margin"),
    "<f4": ("deviation", "layer1", "layer2"),
    "<i4": ("version",),
    "?": ("alert", "warming_up"),
}


def _details_layout(categories: int, features: int) -> np.dtype:
    return np.dtype([("categories", "<u8", (categories,)), ("features", "<f4", (features,))])


def _packed(table: Entries | Details, layout: np.dtype) -> np.ndarray:
    records = np.empty(len(table), layout)
    for name in layout.names or ():
        records[name] = getattr(table, name)
    return records


def _blobs(records: np.ndarray, starts: np.ndarray) -> list[bytes]:
    content, cuts = records.tobytes(), (starts * records.itemsize).tolist()
    return [content[start:end] for start, end in pairwise([*cuts, None])]


def _oldest_waiting(heads: np.ndarray, starts: np.ndarray) -> list[float | None]:
    oldest = np.minimum.reduceat(np.where(heads["status"] == Status.WAITING, heads["time"], np.inf), starts)
    return [None if time == np.inf else time for time in oldest.tolist()]


class Shelf:
    """The heads of some blocks, end to end and in the order of their places."""

    def __init__(self, rows: list[tuple[int, bytes]]) -> None:
        rows = sorted(rows)
        self.numbers, heads = [number for number, _ in rows], [blob for _, blob in rows]
        sizes = np.fromiter(map(len, heads), np.int64, len(heads)) // HEAD.itemsize
        self.heads, self.starts = np.frombuffer(bytearray().join(heads), HEAD), sizes.cumsum() - sizes
        firsts = np.array(self.numbers, np.int64) * SIZE
        self.places = np.arange(len(self.heads)) + (firsts - self.starts).repeat(sizes)


class Blocks:
    def __init__(self, database: Database, entities: int) -> None:
        self._db = database
        fields = [(name, kind) for kind, names in _BODY.items() for name in names]
        self._layout = np.dtype([*fields, ("entities", "<u8", (entities,))])

    def append(self, entries: Entries, details: Details) -> None:
        """Call in this writer's turn."""
        starts, first = np.arange(0, len(entries), SIZE), self.last() + 1
        numbers, heads = range(first, first + len(starts)), _packed(entries, HEAD)
        latest = np.maximum.reduceat(entries.time, starts).tolist()
        self._db.insert("blocks", numbers, latest, _oldest_waiting(heads, starts), _blobs(heads, starts))
        widths = details.categories.shape[1], details.features.shape[1]
        self._db.insert(
            "contents",
            numbers,
            *([width] * len(starts) for width in widths),
            _blobs(_packed(entries, self._layout), starts),
            _blobs(_packed(details, _details_layout(*widths)), starts),
        )

    def last(self) -> int:
        return self._db.one("SELECT max(number) FROM blocks") or 0

    def after(self, number: int) -> Shelf:
        return Shelf(self._db.all("SELECT number, heads FROM blocks WHERE number > ?", number))

    def mark(
        self, places: np.ndarray, status: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Call in this writer's turn. Returns which of the places are still kept, and those ones' former heads."""
        shelf = Shelf(self._among("SELECT number, heads FROM blocks", places // SIZE))
        kept = np.isin(places // SIZE, shelf.numbers)
        heads, at = shelf.heads, np.searchsorted(shelf.places, places[kept])
        former = heads[at]
        heads["status"][at], heads["known"][at] = status[kept], known[kept]
        rows = zip(
            _oldest_waiting(heads, shelf.starts), _blobs(heads, shelf.starts), shelf.numbers, strict=True
        )
        self._db.each("UPDATE blocks SET waiting = ?, heads = ? WHERE number = ?", rows)
        return kept, former

    def find(self, keys: np.ndarray, numbers: np.ndarray) -> Entries:
        return self._entries(numbers, lambda heads: locate(heads["key"].copy(), keys) >= 0)

    def waiting(self, before: float, most: int) -> Entries:
        query = "SELECT number FROM blocks WHERE waiting < ? ORDER BY waiting LIMIT ?"
        return self._entries(
            np.array(self._db.all(query, before, most // SIZE), np.int64),
            lambda heads: (heads["status"] == Status.WAITING) & (heads["time"] < before),
        )

    def oldest_waiting(self) -> float:
        oldest = self._db.one("SELECT min(waiting) FROM blocks WHERE waiting IS NOT NULL")
        return np.inf if oldest is None else oldest

    def details(self, places: np.ndarray) -> Details:
        rows = self._among("SELECT number, categories, features, details FROM contents", places // SIZE)
        blocks = {number: np.frombuffer(blob, _details_layout(*widths)) for number, *widths, blob in rows}
        records = [blocks[place // SIZE][place % SIZE] for place in places.tolist()]
        columns = [[record[name] for record in records] for name in ("categories", "features")]
        widths = [max(map(len, column)) for column in columns]
        return Details(
            *(
                np.concatenate([widen(row[None], width) for row in column])
                for column, width in zip(columns, widths, strict=True)
            )
        )

    def prune(self, before: float) -> range:
        """Call in this writer's turn. Returns the blocks that went: never the last, whose number the next follows."""
        first = self._db.one("SELECT min(number) FROM blocks") or 0
        # Blocks are nearly in time order, so the expired ones are those before the first that is not.
        query = "SELECT number FROM blocks WHERE latest >= ? OR number >= ? ORDER BY number LIMIT 1"
        end = self._db.one(query, before, first + MOST_PRUNED) or first
        if end > first:
            for table in ("blocks", "contents"):
                self._db.run(f"DELETE FROM {table} WHERE number >= ? AND number < ?", first, end)
        return range(first, end)

    def _entries(self, numbers: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> Entries:
        """Those of these blocks' entries whose heads are chosen."""
        bodies = dict(self._among("SELECT number, bodies FROM contents", numbers))
        # Heads are read second, so a block that another worker prunes meanwhile is simply not among them.
        shelf = Shelf(self._among("SELECT number, heads FROM blocks", numbers))
        at = np.flatnonzero(choose(shelf.heads))
        parts = shelf.heads, np.frombuffer(b"".join(map(bodies.__getitem__, shelf.numbers)), self._layout)
        columns = {name: part[name][at] for part in parts for name in part.dtype.names or ()}
        return Entries(**columns, place=shelf.places[at])

    def _among(self, select: str, numbers: np.ndarray) -> list[Any]:
        return self._db.all(f"{select} WHERE number {{among}}", self._db.listed(np.unique(numbers)))

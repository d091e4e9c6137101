"""Transactions in SQL, several to a row, because a database spends more on a row than the model does on a score."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from stream_icll.columns import Columns
from stream_icll.engine.records import Details, Entries
from stream_icll.errors import StaleStateError
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.schema.labels import Status
from stream_icll.state.database import Database

SIZE = 32  # most transactions in a block; a place is its block's number times this, plus its position there
PAGE = 256  # blocks read at once, since each label of a large batch may want another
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


def _packed(table: Columns, layout: np.dtype) -> np.ndarray:
    records = np.empty(len(table), layout)
    for name in layout.names or ():
        records[name] = getattr(table, name)
    return records


def _unpacked(records: np.ndarray, at: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name][at] for name in records.dtype.names or ()}


def _blobs(records: np.ndarray, starts: np.ndarray) -> list[bytes]:
    content, cuts = records.tobytes(), (starts * records.itemsize).tolist()
    return [content[start:end] for start, end in pairwise([*cuts, None])]


def _oldest_waiting(heads: np.ndarray, starts: np.ndarray) -> list[float | None]:
    oldest = np.minimum.reduceat(np.where(heads["status"] == Status.WAITING, heads["time"], np.inf), starts)
    return [None if time == np.inf else time for time in oldest.tolist()]


def _pages(numbers: np.ndarray) -> Iterator[np.ndarray]:
    distinct = np.unique(numbers)
    return (distinct[start : start + PAGE] for start in range(0, len(distinct), PAGE))


class Shelf:
    """The heads of some blocks, end to end and in the order of their places."""

    def __init__(self, rows: list[tuple[int, bytes]]) -> None:
        rows = sorted(rows)
        self.numbers, blobs = [number for number, _ in rows], [blob for _, blob in rows]
        sizes = np.fromiter(map(len, blobs), np.int64, len(blobs)) // HEAD.itemsize
        self.heads, self.starts = np.frombuffer(bytearray().join(blobs), HEAD), sizes.cumsum() - sizes
        firsts = np.array(self.numbers, np.int64) * SIZE
        self.places = np.arange(len(self.heads)) + (firsts - self.starts).repeat(sizes)


class Blocks:
    """Whatever writes must be called in this writer's turn."""

    def __init__(self, database: Database, entities: int) -> None:
        self._db = database
        fields = [(name, kind) for kind, names in _BODY.items() for name in names]
        self._body = np.dtype([*fields, ("entities", "<u8", (entities,))])

    def last(self) -> int:
        return self._db.one("SELECT max(number) FROM icll_blocks") or 0

    def after(self, number: int) -> Shelf:
        return Shelf(self._db.all("SELECT number, heads FROM icll_blocks WHERE number > ?", number))

    def find(self, keys: np.ndarray, numbers: np.ndarray) -> Entries:
        """The entries of these blocks that have one of these keys."""
        return self._entries(numbers, lambda heads: locate(heads["key"], keys) != NO_ROW)

    def waiting(self, before: float, most: int) -> Entries:
        query = "SELECT number FROM icll_blocks WHERE waiting < ? ORDER BY waiting LIMIT ?"
        return self._entries(
            np.array(self._db.all(query, before, most // SIZE), np.int64),
            lambda heads: (heads["status"] == Status.WAITING) & (heads["time"] < before),
        )

    def oldest_waiting(self) -> float:
        oldest = self._db.one("SELECT min(waiting) FROM icll_blocks WHERE waiting IS NOT NULL")
        return np.inf if oldest is None else oldest

    def details(self, places: np.ndarray) -> Details:
        distinct, parts = np.unique(places), []
        for page in _pages(places // SIZE):
            rows = self._among("SELECT number, categories, features, details FROM icll_contents", page)
            if len(rows) < len(page):
                raise StaleStateError(
                    "Another worker has just pruned a transaction that this one was reading"
                )
            for number, categories, features, blob in sorted(rows):
                at = distinct[slice(*distinct.searchsorted([number * SIZE, (number + 1) * SIZE]))] % SIZE
                parts.append(
                    Details(**_unpacked(np.frombuffer(blob, _details_layout(categories, features)), at))
                )
        return Details.concat(parts)[distinct.searchsorted(places)]

    def append(self, entries: Entries, details: Details) -> None:
        starts, first = np.arange(0, len(entries), SIZE), self.last() + 1
        numbers, heads = range(first, first + len(starts)), _packed(entries, HEAD)
        latest = np.maximum.reduceat(entries.time, starts).tolist()
        self._db.insert("icll_blocks", numbers, latest, _oldest_waiting(heads, starts), _blobs(heads, starts))
        widths = details.categories.shape[1], details.features.shape[1]
        self._db.insert(
            "icll_contents",
            numbers,
            *([width] * len(starts) for width in widths),
            _blobs(_packed(entries, self._body), starts),
            _blobs(_packed(details, _details_layout(*widths)), starts),
        )

    def mark(self, entries: Entries, status: np.ndarray, known: np.ndarray) -> bool:
        """Returns whether the entries, as far as they are still kept, were stored as they are given."""
        as_given, numbers = True, entries.place // SIZE
        for page in _pages(numbers):
            shelf = self._shelf(page)
            rows = np.flatnonzero(np.isin(numbers, shelf.numbers))
            heads, at = shelf.heads, np.searchsorted(shelf.places, entries.place[rows])
            for name, new in (("status", status), ("known", known)):
                as_given &= np.array_equal(heads[name][at], getattr(entries, name)[rows])
                heads[name][at] = new[rows]
            changed = _oldest_waiting(heads, shelf.starts), _blobs(heads, shelf.starts), shelf.numbers
            self._db.each(
                "UPDATE icll_blocks SET waiting = ?, heads = ? WHERE number = ?", zip(*changed, strict=True)
            )
        return as_given

    def prune(self, before: float) -> range:
        """Returns the blocks that went. The last never does, since the next one's number follows from it."""
        first = self._db.one("SELECT min(number) FROM icll_blocks") or 0
        # Blocks are nearly in time order, so the expired ones are those before the first that is not.
        query = "SELECT number FROM icll_blocks WHERE latest >= ? OR number >= ? ORDER BY number LIMIT 1"
        end = self._db.one(query, before, first + MOST_PRUNED) or first
        if end > first:
            for table in ("icll_blocks", "icll_contents"):
                self._db.run(f"DELETE FROM {table} WHERE number >= ? AND number < ?", first, end)
        return range(first, end)

    def _entries(self, numbers: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> Entries:
        """Those of these blocks' entries whose heads are chosen."""
        parts = [Entries.empty()]
        for page in _pages(numbers):
            # Heads are read second, so that a block which another worker prunes meanwhile is just not among them.
            blobs, shelf = (
                dict(self._among("SELECT number, bodies FROM icll_contents", page)),
                self._shelf(page),
            )
            bodies = np.frombuffer(b"".join(map(blobs.__getitem__, shelf.numbers)), self._body)
            at = np.flatnonzero(choose(shelf.heads))
            parts.append(
                Entries(**_unpacked(shelf.heads, at), **_unpacked(bodies, at), place=shelf.places[at])
            )
        return Entries.concat(parts)

    def _shelf(self, numbers: np.ndarray) -> Shelf:
        return Shelf(self._among("SELECT number, heads FROM icll_blocks", numbers))

    def _among(self, select: str, numbers: np.ndarray) -> list[Any]:
        return self._db.all(f"{select} WHERE number {{among}}", self._db.listed(numbers))

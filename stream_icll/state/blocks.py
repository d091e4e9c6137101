"""Transactions in SQL, several to a row, because a database spends more on a row than the model does on a score."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from msgspec import msgpack

from stream_icll.columns import widen
from stream_icll.engine.records import Details, Outcomes, ScoredTransactions
from stream_icll.errors import StaleStateError
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.schema.labels import Status
from stream_icll.state.compression import compress, decompress
from stream_icll.state.database import Database
from stream_icll.state.formats import FORMAT, Retirement, body_layout, details_layout, head_layout
from stream_icll.state.migrations import upgraded
from stream_icll.state.retirement import narrow_details

SIZE = 32  # most transactions in a block; a row id is its block's number times this, plus its position there
PAGE = 256  # blocks read at once, since each label of a large batch may want another
MOST_PRUNED = 640  # blocks in one step: several times what a step adds, so that pruning keeps up

HEAD = head_layout()

# Rows that wait for a label, and those of them that are not quiet yet. Each block has the time of its oldest of either.
Queue = Literal["waiting", "unquiet"]


def _packed(columns: Mapping[str, np.ndarray], layout: np.dtype) -> np.ndarray:
    records = np.empty(len(next(iter(columns.values()))), layout)
    for name in layout.names or ():
        records[name] = columns[name]
    return records


def _unpacked(records: np.ndarray, at: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
    return {name: records[name][at] for name in records.dtype.names or ()}


def _current_heads(blob: bytes, version: int) -> bytes:
    if version == FORMAT:
        return blob
    stored = _unpacked(np.frombuffer(blob, head_layout(version)))
    return _packed(upgraded("heads", stored, version), HEAD).tobytes()


def _current_bodies(blob: bytes, version: int, entities: int, width: int) -> bytes:
    """With so many entities, of which an older block may lack the last."""
    if version == FORMAT and entities == width:
        return blob
    stored = upgraded("bodies", _unpacked(np.frombuffer(blob, body_layout(entities, version))), version)
    return _packed(stored | {"entities": widen(stored["entities"], width)}, body_layout(width)).tobytes()


def _blobs(records: np.ndarray, starts: np.ndarray) -> list[bytes]:
    """One for each block, given the positions at which the blocks start."""
    content = records.tobytes()
    cuts = (starts * records.itemsize).tolist()
    return [content[start:end] for start, end in pairwise([*cuts, None])]


def _packed_notes(details: Details, blocks: int) -> list[bytes | None]:
    """For each block that has any: the reasons and the rules of its rows, by position."""
    by_block: list[dict[int, Any]] = [{} for _ in range(blocks)]
    for row in np.flatnonzero(details.reasons.astype(bool) | details.rules.astype(bool)).tolist():
        by_block[row // SIZE][row % SIZE] = (details.reasons[row], details.rules[row])
    return [msgpack.encode(each) if each else None for each in by_block]


def _unpacked_notes(blob: bytes | None, at: np.ndarray) -> dict[str, np.ndarray]:
    by_position = msgpack.decode(blob) if blob else {}
    reasons, rules = zip(*(by_position.get(position, (None, None)) for position in at.tolist()), strict=True)
    return {"reasons": np.fromiter(reasons, object), "rules": np.fromiter(rules, object)}


def _is_in(queue: Queue, heads: np.ndarray) -> np.ndarray:
    return (heads["status"] == Status.WAITING) & ~(heads["is_quiet"] & (queue == "unquiet"))


def _oldest(queue: Queue, heads: np.ndarray, starts: np.ndarray) -> list[float | None]:
    waiting_times = np.where(_is_in(queue, heads), heads["time"], np.inf)
    return [None if time == np.inf else time for time in np.minimum.reduceat(waiting_times, starts).tolist()]


def _pages(numbers: np.ndarray) -> Iterator[np.ndarray]:
    distinct = np.unique(numbers)
    return (distinct[start : start + PAGE] for start in range(0, len(distinct), PAGE))


class Heads:
    """The heads of some blocks, end to end and in the order of their row ids."""

    def __init__(self, rows: list[tuple[int, bytes, int]]) -> None:
        rows = sorted(rows)
        blobs = [_current_heads(blob, version) for _, blob, version in rows]
        sizes = np.fromiter(map(len, blobs), np.int64, len(blobs)) // HEAD.itemsize
        self.numbers = [number for number, _, _ in rows]
        self.records = np.frombuffer(bytearray().join(blobs), HEAD)
        self.starts = sizes.cumsum() - sizes
        first_row_ids = np.array(self.numbers, np.int64) * SIZE
        self.row_ids = np.arange(len(self.records)) + (first_row_ids - self.starts).repeat(sizes)


class BlockTable:
    """The stored transactions, by block number. Whatever writes must be called in this writer's turn."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def last(self) -> int:
        return self._db.one("SELECT max(number) FROM icll_blocks") or 0

    def heads_after(self, number: int) -> Heads:
        return Heads(self._db.all("SELECT number, heads, format FROM icll_blocks WHERE number > ?", number))

    def find(self, keys: np.ndarray, since: float, numbers: np.ndarray) -> ScoredTransactions:
        """The rows of these blocks that have one of these keys."""
        return self._read(
            numbers, lambda heads: (locate(heads["key"], keys) != NO_ROW) & (heads["time"] >= since)
        )

    def oldest(self, queue: Queue, before: float, most: int) -> ScoredTransactions:
        query = f"SELECT number FROM icll_blocks WHERE {queue} < ? ORDER BY {queue} LIMIT ?"
        numbers = np.array(self._db.all(query, before, max(1, most // SIZE)), np.int64)
        return self._read(numbers, lambda heads: _is_in(queue, heads) & (heads["time"] < before))[:most]

    def oldest_time(self, queue: Queue) -> float:
        oldest = self._db.one(f"SELECT min({queue}) FROM icll_blocks WHERE {queue} IS NOT NULL")
        return np.inf if oldest is None else oldest

    def details(self, row_ids: np.ndarray, retirements: Sequence[Retirement]) -> Details:
        distinct = np.unique(row_ids)
        parts = []
        for page in _pages(row_ids // SIZE):
            rows = self._among(
                "SELECT number, format, categories, features, details, notes FROM icll_contents", page
            )
            if len(rows) < len(page):
                raise StaleStateError(
                    "Another worker has just pruned a transaction that this one was reading"
                )
            for number, version, categories, features, blob, notes in sorted(rows):
                first, last = distinct.searchsorted([number * SIZE, (number + 1) * SIZE])
                records = np.frombuffer(decompress(blob, version), details_layout(categories, features))
                at = distinct[first:last] % SIZE
                parts.append(Details.from_flat(_unpacked(records, at) | _unpacked_notes(notes, at)))
                for retirement in retirements:
                    if number <= retirement.block:
                        narrow_details(parts[-1], retirement)
        return Details.concat(parts)[distinct.searchsorted(row_ids)]

    def stage(self, transactions: ScoredTransactions, details: Details) -> Callable[[], Heads]:
        """It needs no turn. What is returned appends the blocks, and gives their heads."""
        columns = transactions.flat()
        starts = np.arange(0, len(transactions), SIZE)
        formats = [FORMAT] * len(starts)
        heads = _packed(columns, HEAD)
        head_blobs = _blobs(heads, starts)
        head_columns = {
            "latest": np.maximum.reduceat(transactions.time, starts).tolist(),
            "waiting": _oldest("waiting", heads, starts),
            "unquiet": _oldest("unquiet", heads, starts),
        }
        entities = transactions.entities.shape[1]
        categories = details.categories.shape[1]
        features = details.features.shape[1]
        detail_records = _packed(details.flat(), details_layout(categories, features))
        store_contents = self._db.stage(
            "icll_contents",
            "number",
            format=formats,
            entities=[entities] * len(starts),
            categories=[categories] * len(starts),
            features=[features] * len(starts),
            bodies=_blobs(_packed(columns, body_layout(entities)), starts),
            details=list(map(compress, _blobs(detail_records, starts))),
            notes=_packed_notes(details, len(starts)),
        )

        def append() -> Heads:
            first = self.last() + 1
            numbers = range(first, first + len(starts))
            self._db.insert("icll_blocks", number=numbers, format=formats, heads=head_blobs, **head_columns)
            store_contents(first)
            return Heads(list(zip(numbers, head_blobs, formats, strict=True)))

        return append

    def set_outcomes(self, row_ids: np.ndarray, outcomes: Outcomes, replacing: Outcomes) -> bool:
        """Returns whether the rows, as far as they are still kept, had the outcomes that were to be replaced."""
        as_given = True
        numbers = row_ids // SIZE
        expected = replacing.flat()
        for page in _pages(numbers):
            heads = self._heads(page)
            rows = np.flatnonzero(np.isin(numbers, heads.numbers))
            at = np.searchsorted(heads.row_ids, row_ids[rows])
            for name, values in outcomes.flat().items():
                as_given &= np.array_equal(heads.records[name][at], expected[name][rows])
                heads.records[name][at] = values[rows]
            waiting = _oldest("waiting", heads.records, heads.starts)
            unquiet = _oldest("unquiet", heads.records, heads.starts)
            self._db.each(
                f"UPDATE icll_blocks SET waiting = ?, unquiet = ?, heads = ?, format = {FORMAT} WHERE number = ?",
                zip(waiting, unquiet, _blobs(heads.records, heads.starts), heads.numbers, strict=True),
            )
        return as_given

    def rewrite(self, number: int, change: Callable[[np.ndarray, np.ndarray], None]) -> None:
        """Change a block's bodies and details, as records, unless it has been pruned."""
        query = "SELECT format, entities, categories, features, bodies, details FROM icll_contents WHERE number = ?"
        for version, entities, categories, features, bodies, details in self._db.all(query, number):
            bodies = np.frombuffer(bytearray(bodies), body_layout(entities, version))
            details = np.frombuffer(
                bytearray(decompress(details, version)), details_layout(categories, features)
            )
            change(bodies, details)
            statement = (
                f"UPDATE icll_contents SET format = {FORMAT}, bodies = ?, details = ? WHERE number = ?"
            )
            current_bodies = _current_bodies(bodies.tobytes(), version, entities, entities)
            self._db.run(statement, current_bodies, compress(details.tobytes()), number)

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

    def _read(self, numbers: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> ScoredTransactions:
        """Those of these blocks' rows whose heads are chosen."""
        parts = [ScoredTransactions.empty()]
        for page in _pages(numbers):
            contents = self._among("SELECT number, bodies, format, entities FROM icll_contents", page)
            # Heads are read second, so that a block which another worker prunes meanwhile is just not among them.
            heads = self._heads(page)
            if not heads.numbers:
                continue
            width = max(entities for *_, entities in contents)
            blobs = {
                number: _current_bodies(blob, version, entities, width)
                for number, blob, version, entities in contents
            }
            layout = body_layout(width)
            bodies = np.frombuffer(b"".join(blobs[number] for number in heads.numbers), layout)
            at = np.flatnonzero(choose(heads.records))
            columns = _unpacked(heads.records, at) | _unpacked(bodies, at) | {"row_id": heads.row_ids[at]}
            parts.append(ScoredTransactions.from_flat(columns))
        return ScoredTransactions.concat(parts)

    def _heads(self, numbers: np.ndarray) -> Heads:
        return Heads(self._among("SELECT number, heads, format FROM icll_blocks", numbers))

    def _among(self, select: str, numbers: np.ndarray) -> list[Any]:
        return self._db.all(f"{select} WHERE number {{among}}", self._db.listed(numbers))

"""Tables as dataclasses of equally long numpy arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, Self, TypeVar

import numpy as np

# Of an empty table's columns. All others are floats.
_KINDS = {"key": np.uint64, "status": np.int8, "previous": np.int8, "before": np.int64, "place": np.int64}
_MOVED = 2_048  # rows at once, so that no second copy of a table is needed


def widen(matrix: np.ndarray, width: int) -> np.ndarray:
    """Pad with missing values. Columns are only ever appended, so a narrower row is simply an older one."""
    if matrix.shape[1] >= width:
        return matrix
    wide = np.full((len(matrix), width), np.nan if matrix.dtype.kind == "f" else 0, matrix.dtype)
    wide[:, : matrix.shape[1]] = matrix
    return wide


def _positions(rows: np.ndarray) -> np.ndarray:
    return rows.nonzero()[0] if rows.dtype == bool else rows


def compact(arrays: Iterable[np.ndarray], rows: np.ndarray) -> int:
    """Move these rows, given as a mask or in rising order, to the front of each array. Returns how many."""
    at = _positions(rows)
    for array in arrays:
        for start in range(0, len(at), _MOVED):
            moved = array.take(at[start : start + _MOVED], axis=0)
            array[start : start + len(moved)] = moved
    return len(at)


@dataclass
class Columns:
    """Rows can be picked as from an array: `table[table.score > 0.5]`."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, slice):
            return type(self)(**{name: column[rows] for name, column in vars(self).items()})
        at = _positions(np.asarray(rows))
        return type(self)(**{name: column.take(at, axis=0) for name, column in vars(self).items()})

    @classmethod
    def empty(cls) -> Self:
        return cls(**{f.name: np.empty(0, _KINDS.get(f.name, float)) for f in fields(cls)})

    @classmethod
    def of(cls, source: "Columns", **columns: np.ndarray) -> Self:
        """Take whichever columns are not given from `source`."""
        return cls(
            **{f.name: getattr(source, f.name) for f in fields(cls) if f.name not in columns}, **columns
        )

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        joined = {}
        for name in vars(parts[0]):
            pieces = [getattr(part, name) for part in parts]
            if pieces[0].ndim == 2:
                width = max(piece.shape[1] for piece in pieces)
                pieces = [widen(piece, width) for piece in pieces]
            joined[name] = np.concatenate(pieces)
        return cls(**joined)


C = TypeVar("C", bound=Columns)


class Buffer(Generic[C]):
    """A table that grows in amortised constant time. `rows` is a writable view of it."""

    def __init__(self, rows: C) -> None:
        self._room, self.rows = rows, rows[:]

    def put(self, part: C, at: np.ndarray | None = None) -> None:
        """Write rows at the end, or at these places, which may run on from it."""
        if not len(part):
            return
        size = len(self.rows)
        end = size + len(part) if at is None else max(size, int(at.max()) + 1)
        for name, new in vars(part).items():
            column = getattr(self._room, name) if size else new[:0]
            if new.ndim == 2:
                column, new = widen(column, new.shape[1]), widen(new, column.shape[1])
            if end > len(column):
                column, old = np.empty((end * 3 // 2, *column.shape[1:]), column.dtype), column
                column[:size] = old[:size]
            column[slice(size, end) if at is None else at] = new
            setattr(self._room, name, column)
        self.rows = self._room[:end]

    def keep(self, rows: np.ndarray) -> None:
        self.rows = self._room[: compact(vars(self._room).values(), rows)]

    def __reduce__(self) -> tuple[type, tuple[C]]:
        return Buffer, (self.rows,)  # a copy of a view would no longer be a view

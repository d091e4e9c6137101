"""Tables as dataclasses of equally long numpy arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

_MOVED = 2_048  # rows at once, so that no second copy of a table is needed


def column(dtype: type, *, matrix: bool = False) -> Any:
    """Declare a column's type, which an empty table has no other way to know. Undeclared, it is float64."""
    return field(metadata={"dtype": dtype, "shape": (0, 0) if matrix else (0,)})


def widen(matrix: np.ndarray, width: int) -> np.ndarray:
    """Pad with missing values. Columns are only ever appended, so a narrower row is simply an older one."""
    if matrix.shape[1] >= width:
        return matrix
    missing = np.nan if matrix.dtype.kind == "f" else 0
    wide = np.full((len(matrix), width), missing, matrix.dtype)
    wide[:, : matrix.shape[1]] = matrix
    return wide


def _positions(rows: np.ndarray) -> np.ndarray:
    return rows.nonzero()[0] if rows.dtype == bool else rows


def compact(arrays: Iterable[np.ndarray], rows: np.ndarray) -> int:
    """Move these rows, given as a mask or in rising order, to the front of each array. Returns how many."""
    positions = _positions(rows)
    for array in arrays:
        for start in range(0, len(positions), _MOVED):
            moved = array.take(positions[start : start + _MOVED], axis=0)
            array[start : start + len(moved)] = moved
    return len(positions)


@dataclass
class Columns:
    """A table whose rows can be picked as from an array: `table[table.score > 0.5]`. A field may be another table."""

    def __len__(self) -> int:
        for values in self.__dict__.values():
            return len(values)
        return 0

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, slice):
            return self._with({name: values[rows] for name, values in self.__dict__.items()})
        return self.take(_positions(np.asarray(rows)))

    def take(self, positions: np.ndarray, axis: int = 0) -> Self:
        return self._with({name: values.take(positions, axis) for name, values in self.__dict__.items()})

    def _with(self, columns: dict[str, Any]) -> Self:
        """A step of one row makes dozens of tables, and the constructor would be a good part of its time."""
        table = object.__new__(type(self))
        table.__dict__ = columns
        return table

    def copy(self) -> Self:
        return type(self)(**{name: values.copy() for name, values in vars(self).items()})

    def summed(self, firsts: np.ndarray) -> Self:
        """A row for each of `firsts`: its sum with those that follow it, up to the next."""
        return type(self)(**{name: np.add.reduceat(values, firsts) for name, values in vars(self).items()})

    def flat(self) -> dict[str, np.ndarray]:
        """Every array by its own name, those of inner tables too."""
        arrays: dict[str, np.ndarray] = {}
        for name, values in vars(self).items():
            arrays |= values.flat() if isinstance(values, Columns) else {name: values}
        return arrays

    @classmethod
    def from_flat(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        tables = _inner_tables(cast(type, cls))
        return cls(
            **{name: table.from_flat(arrays) if table else arrays[name] for name, table in tables.items()}
        )

    @classmethod
    def empty(cls) -> Self:
        """Its arrays are shared with all others of its class, which does no harm while they have no rows."""
        template, inner = _empty(cast(type, cls))
        return template._with(template.__dict__ | {name: table.empty() for name, table in inner})

    @classmethod
    def of(cls, source: "Columns", /, **columns: Any) -> Self:
        """Take whichever columns are not given from `source`."""
        return cls(
            **{name: getattr(source, name) for name in _inner_tables(cast(type, cls)) if name not in columns},
            **columns,
        )

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        return cls(**{name: _joined([getattr(part, name) for part in parts]) for name in vars(parts[0])})


@cache
def _inner_tables(table: type) -> dict[str, Any]:
    """By field: its class if it is a table, and otherwise None."""
    return {
        each.name: each.type if isinstance(each.type, type) and issubclass(each.type, Columns) else None
        for each in fields(table)
    }


@cache
def _empty(table: type) -> tuple[Any, list[tuple[str, Any]]]:
    """A table without rows, and the names and classes of its inner ones."""
    columns = {}
    for each in fields(table):
        if inner := _inner_tables(table)[each.name]:
            columns[each.name] = inner.empty()
        else:
            columns[each.name] = np.empty(each.metadata.get("shape", 0), each.metadata.get("dtype", float))
    return table(**columns), [(name, inner) for name, inner in _inner_tables(table).items() if inner]


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], Columns):
        return type(pieces[0]).concat(pieces)
    if pieces[0].ndim == 2:
        width = max(piece.shape[1] for piece in pieces)
        pieces = [widen(piece, width) for piece in pieces]
    return np.concatenate(pieces)


C = TypeVar("C", bound=Columns)


class Buffer(Generic[C]):
    """A table that grows in amortised constant time. `rows` is a writable view of it."""

    def __init__(self, rows: C) -> None:
        self._arrays = rows.flat()  # with spare capacity at their ends
        self.rows = rows[:]

    def put(self, part: C, positions: np.ndarray | None = None) -> None:
        """Write rows at the end, or at these positions, which may run on from it."""
        if not len(part):
            return
        size = len(self.rows)
        end = size + len(part) if positions is None else max(size, int(positions.max()) + 1)
        for name, new in part.flat().items():
            array = self._arrays[name] if size else new[:0]
            if new.ndim == 2:
                array = widen(array, new.shape[1])
                new = widen(new, array.shape[1])
            if end > len(array):
                larger = np.empty((end * 3 // 2, *array.shape[1:]), array.dtype)
                larger[:size] = array[:size]
                array = larger
            array[slice(size, end) if positions is None else positions] = new
            self._arrays[name] = array
        self._show(end)

    def keep(self, rows: np.ndarray) -> None:
        self._show(compact(self._arrays.values(), rows))

    def _show(self, size: int) -> None:
        self.rows = self.rows.from_flat({name: array[:size] for name, array in self._arrays.items()})

    def __reduce__(self) -> tuple[type, tuple[C]]:
        return Buffer, (self.rows,)  # a copy of a view would no longer be a view

"""Tables as dataclasses of equally long numpy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np


def widen(matrix: np.ndarray, width: int) -> np.ndarray:
    """Pad with missing values. Columns are only ever appended, so a narrower row is simply an older one."""
    if matrix.shape[1] >= width:
        return matrix
    wide = np.full((len(matrix), width), np.nan if matrix.dtype.kind == "f" else 0, matrix.dtype)
    wide[:, : matrix.shape[1]] = matrix
    return wide


@dataclass
class Columns:
    """Rows can be picked as from an array: `table[table.score > 0.5]`."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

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

"""A user's history as the commands see it, whichever files it came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from stream_icll.settings import Roles


@dataclass
class Chunk:
    """Consecutive transactions, in time order."""

    ids: pa.Array  # text, exactly as written
    time: np.ndarray  # seconds: since 1970 UTC for dates, else the column's value in its unit
    table: pa.Table  # all but the id, time, label, label time and ignored columns; the amount as float64
    fraud: np.ndarray  # int8: 1, 0, BLANK where not yet known, or UNKNOWN where it never will be
    known: np.ndarray  # when the label became known, in the same seconds; NaN where the files do not say
    rows: np.ndarray  # their positions in the files or the frame, from 0


def has_label(fraud: np.ndarray) -> np.ndarray:
    return (fraud == 0) | (fraud == 1)


class History(Protocol):
    """Transactions in time order, from files or a simulator."""

    roles: Roles  # as given, completed by inference
    dated: bool  # whether times are dates rather than plain numbers

    def chunks(self) -> Iterator[Chunk]: ...

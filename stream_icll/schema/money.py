"""Amounts in their own currencies."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stream_icll.columns import Columns, column
from stream_icll.schema.cells import distinct, fold, read_names

NO_CURRENCY = 0
Rates = dict[int, float]  # by currency key: what one unit is worth in the user's own currency


@dataclass
class Money(Columns):
    """What transactions were sent with."""

    written_amount: np.ndarray = column(np.float64)
    currency: np.ndarray = column(np.uint64)
    # The transaction's `amount` is this in the user's own currency. If not, it is only on a like scale.
    is_converted: np.ndarray = column(np.bool_)


def currency_key(name: str) -> int:
    """Its first eight bytes, in capitals.

    >>> currency_name(currency_key("usd"))
    'USD'
    """
    return int.from_bytes(fold(name).upper().encode()[:8], "little")


def currency_name(key: int) -> str:
    return key.to_bytes(8, "little").rstrip(b"\0").decode(errors="ignore") or "none given"


def currency_keys(cells: pa.Array) -> np.ndarray:
    texts, positions = distinct(cells)
    return np.array(list(map(currency_key, read_names(texts))), np.uint64)[positions]

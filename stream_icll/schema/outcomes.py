"""The words and numbers with which a label says fraud or legitimate."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from stream_icll.schema.cells import LONGEST_VALUE, read_each
from stream_icll.schema.labels import Status
from stream_icll.schema.numbers import PLAIN_NUMBER

BLANK = -1
UNREADABLE = -2
UNKNOWN = Status.VOID.value
_OUTCOMES = {
    **dict.fromkeys(["1", "true", "yes", "y", "fraud", "fraudulent"], 1),
    **dict.fromkeys(["0", "false", "no", "n", "legit", "legitimate", "genuine", "not fraud", "non-fraud"], 0),
}


def read_label(text: str, fraud_value: str | None, unknown_value: str | None = None) -> int:
    """1, 0, UNKNOWN, BLANK or UNREADABLE. Given a `fraud_value`, every other value is legitimate.

    >>> [read_label(text, None) for text in ("Yes", "0.0", "", "maybe")]
    [1, 0, -1, -2]
    """
    if not text:
        return BLANK
    if len(text) > LONGEST_VALUE:
        return UNREADABLE if fraud_value is None else 0
    if unknown_value is not None and label_word(text) == label_word(unknown_value):
        return UNKNOWN
    if fraud_value is None:
        return _OUTCOMES.get(label_word(text), UNREADABLE)
    return int(label_word(text) == label_word(fraud_value))


def parse_labels(column: pa.Array, fraud_value: str | None, unknown_value: str | None = None) -> np.ndarray:
    """`read_label` of each cell."""
    return read_each(column, lambda text: read_label(text, fraud_value, unknown_value)).astype(np.int8)


@lru_cache(256)  # a stream has only a few spellings
def label_word(text: str) -> str:
    """One spelling for Yes and YES, and for 1 and 1.0."""
    number = text.strip().replace(",", ".")
    return f"{float(number):.15g}" if PLAIN_NUMBER.fullmatch(number) else text.strip().casefold()

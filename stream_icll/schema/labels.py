"""Labels, and what they say of a transaction."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from stream_icll.columns import Columns


class Status(IntEnum):
    """What is known of a transaction's outcome. The numbers are stored."""

    WAITING = -1
    LEGITIMATE = 0
    FRAUD = 1
    MATURED = 2  # no label came in time, so it counts as legitimate
    VOID = 3  # the outcome will never be known


class Source(IntEnum):
    """Who gave a label. The numbers are stored."""

    CHARGEBACK = 0
    REVIEW = 1


@dataclass
class Labels(Columns):
    """A batch of labels, as the detector takes it."""

    key: np.ndarray  # hash of the transaction's id
    known: np.ndarray  # when the label became known; NaN for the stream's present
    status: np.ndarray

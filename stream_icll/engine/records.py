"""What flows through the detector. Times are seconds on the stream's clock."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from stream_icll.columns import Columns


class Status(IntEnum):
    """What is known of a transaction's outcome."""

    WAITING = -1
    LEGITIMATE = 0
    FRAUD = 1
    MATURED = 2  # no label came in time, so it counts as legitimate
    VOID = 3  # the outcome will never be known


@dataclass
class Labels(Columns):
    key: np.ndarray  # hash of the transaction's id
    known: np.ndarray  # when the label became known; NaN for the stream's present
    status: np.ndarray


@dataclass
class Scored(Columns):
    """Transactions as they were scored."""

    key: np.ndarray
    time: np.ndarray
    amount: np.ndarray  # 1 for every row of a stream that has no amount column
    score: np.ndarray
    alert: np.ndarray
    warming_up: np.ndarray


@dataclass
class Outcomes(Scored):
    """Transactions whose status changed, each once per change."""

    known: np.ndarray
    previous: np.ndarray
    status: np.ndarray

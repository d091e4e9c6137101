"""Labels, and what they say of a transaction."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from stream_icll.columns import Columns, column


class Status(IntEnum):
    """What is known of a transaction's outcome. The numbers are stored."""

    WAITING = -1
    LEGITIMATE = 0
    FRAUD = 1
    MATURED = 2  # no label came in time, so it counts as legitimate
    VOID = 3  # the outcome will never be known
    DECLINED = 4  # the payment was stopped, so it can have no chargeback unless it is let through after all


RETRACTION = 5  # in place of a message's status: it takes back what a file has said of the transaction
NO_FILE = 0


class Source(IntEnum):
    """Who gave a label. The numbers are stored."""

    CHARGEBACK = 0
    REVIEW = 1


NO_FEED = -1


def feed_of(status: np.ndarray, source: np.ndarray, alert: np.ndarray) -> np.ndarray:
    """The feed that each change shows to be alive: a `Source`, or `NO_FEED` for an outcome or for silence.

    Verdicts on alerts would hide that the chargebacks have stopped, so they are a feed of their own.
    """
    is_label = (
        (status == Status.LEGITIMATE.value) | (status == Status.FRAUD.value) | (status == Status.VOID.value)
    )
    return np.where(is_label, np.where(alert, source, np.int8(Source.CHARGEBACK)), np.int8(NO_FEED))


@dataclass
class Labels(Columns):
    """A batch of labels, as the detector takes it."""

    key: np.ndarray = column(np.uint64)  # hash of the transaction's id
    time: np.ndarray = column(np.float64)  # when the label became known; NaN for the stream's present
    status: np.ndarray = column(np.int8)  # WAITING says that the payment was approved
    source: np.ndarray = column(np.int8)
    file: np.ndarray = column(np.int64)  # hash of the id of the labels file that it is from, or takes back

    @classmethod
    def chargebacks(cls, key: np.ndarray, time: np.ndarray, status: np.ndarray) -> Self:
        """Labels from the default source."""
        return cls.by(Source.CHARGEBACK, key, time, status)

    @classmethod
    def by(cls, source: Source, key: np.ndarray, time: np.ndarray, status: np.ndarray) -> Self:
        """Labels from one source, and from no file."""
        return cls(
            key=np.asarray(key, np.uint64),
            time=np.asarray(time, float),
            status=np.asarray(status, np.int8),
            source=np.full(len(key), source, np.int8),
            file=np.full(len(key), NO_FILE, np.int64),
        )

"""What was done with a payment, which decides whether its outcome can ever be seen."""

from enum import IntEnum

import numpy as np

from stream_icll.schema.labels import Status


class Action(IntEnum):
    """The numbers are stored."""

    ALLOW = 0
    REVIEW = 1
    BLOCK = 2
    HOLD_OUT = 3  # would have been blocked, and was allowed so that its outcome can stand for those that were


class Ruling(IntEnum):
    """What one of the user's rules made of a payment. The numbers are stored."""

    NONE = 0
    ALLOW = 1
    REVIEW = 2
    BLOCK = 3


# What users are told to do, by action.
DECISIONS = ("allow", "review", "block", "allow")


def unblocked_action(alert: np.ndarray) -> np.ndarray:
    """What is done while nothing is blocked."""
    return np.where(alert, np.int8(Action.REVIEW), np.int8(Action.ALLOW))


def first_status(action: np.ndarray) -> np.ndarray:
    """Of transactions that have just been decided on."""
    return np.where(action == Action.BLOCK.value, np.int8(Status.DECLINED), np.int8(Status.WAITING))

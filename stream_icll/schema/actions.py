"""What was done with a payment, which decides whether its outcome can ever be seen."""

from enum import IntEnum


class Action(IntEnum):
    """The numbers are stored."""

    ALLOW = 0
    REVIEW = 1
    BLOCK = 2
    HOLD_OUT = 3  # would have been blocked, and was allowed so that its outcome can stand for those that were


# What users are told to do, by action.
DECISIONS = ("allow", "review", "block", "allow")

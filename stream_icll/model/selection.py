"""Acting on alerts hides their outcomes. This is how much each example counts for, given what was hidden."""

from collections.abc import Sized
from typing import Protocol

import numpy as np

from stream_icll.model.examples import Examples
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import Status

# By chance a small hold-out may be far short of its share. Its rows then stand for no more than this many times what
# their probability says, since one label would otherwise outweigh the whole window.
MOST_STRETCH = 1.5
# Held-out rows at which they carry half of the blocked weight. With fewer, the noise costs more than the bias does.
HALF_TRUSTED = 50


def in_spans(time: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """`spans` has the starts and ends of periods, in rising order. The last may have no end."""
    return np.searchsorted(spans, time, "right") % 2 == 1


def last_is_open(spans: Sized) -> bool:
    return len(spans) % 2 == 1


def is_unknowable(rows: Examples, unconfirmed: np.ndarray) -> np.ndarray:
    """Rows whose silence says nothing. `unconfirmed` has the periods in which alerts were declined unannounced."""
    unknowable = (rows.status == Status.VOID) | (rows.status == Status.DECLINED)
    if len(unconfirmed):
        silent = (rows.status == Status.WAITING) | (rows.status == Status.MATURED)
        unknowable |= silent & (rows.action != Action.ALLOW) & in_spans(rows.time, unconfirmed)
    return unknowable


class Decided(Protocol):
    """Any table of transactions that has their decisions."""

    action: np.ndarray
    pass_probability: np.ndarray


def stands_for(rows: Decided) -> np.ndarray:
    """The inverse of a held-out row's probability of being let through, and 1 for any other."""
    return 1 / np.where(rows.action == Action.HOLD_OUT, rows.pass_probability.astype(float), 1.0)


def with_blocked_shared_out(rows: Examples, weights: np.ndarray, unknowable: np.ndarray) -> np.ndarray:
    """Move the weight of the blocked rows to the held-out ones, and take that of other unknowable rows away.

    The hold-out stands for exactly as many as were blocked, which is steadier than its probability alone (Hájek's
    estimator), and leaves out any that the user let through after all.
    """
    blocked = weights[unknowable & (rows.action == Action.BLOCK)].sum()
    weights = np.where(unknowable, 0.0, weights)
    shares = weights * (stands_for(rows) - 1)
    if not shares.any():
        return weights
    trust = 1 / (1 + (HALF_TRUSTED / np.count_nonzero(shares)) ** 2)
    return weights + shares * trust * min(blocked / shares.sum(), MOST_STRETCH)

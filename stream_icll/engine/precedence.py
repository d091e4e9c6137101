"""Which of the things that are said of a transaction decides its outcome."""

import numpy as np

from stream_icll.engine.records import Outcomes
from stream_icll.jit import jit
from stream_icll.schema.labels import RETRACTION, Source, Status

# As plain numbers, for compiled code.
_WAITING = Status.WAITING.value
_MATURED = Status.MATURED.value
_DECLINED = Status.DECLINED.value
_LEGITIMATE = Status.LEGITIMATE.value
_FRAUD = Status.FRAUD.value
_VOID = Status.VOID.value
_CHARGEBACK = Source.CHARGEBACK.value
_REVIEW = Source.REVIEW.value
PRESUMED_DECLINED = 100  # what silence says of an alert, while alerts are declined unannounced
QUIET = 101  # and of a transaction whose chargeback would nearly surely have come


def is_silence(said: np.ndarray) -> np.ndarray:
    return (said == _MATURED) | (said >= PRESUMED_DECLINED)


def apply_in_order(
    at: np.ndarray, said: Outcomes, is_restored: np.ndarray, outcomes: Outcomes
) -> tuple[Outcomes, np.ndarray]:
    """Apply what was `said` to the `outcomes` at these positions. Returns what each found, and whether it changed that.

    What `is_restored` is no label, but the outcome that is left once a file is taken back.
    """
    previous = said.copy()
    changed = np.zeros(len(at), bool)
    _apply_in_order(at, _arrays(said), is_restored, _arrays(outcomes), _arrays(previous), changed)
    return previous, changed


def _arrays(outcomes: Outcomes) -> tuple[np.ndarray, ...]:
    return outcomes.status, outcomes.label_time, outcomes.source, outcomes.is_quiet


@jit
def prevails(said: int, said_by: int, is_later: bool, status: int, source: int) -> bool:
    """Whether a message replaces what is known. Where nothing else decides, the later does."""
    is_label = said not in (_DECLINED, _WAITING)
    if is_label != (status in (_LEGITIMATE, _FRAUD, _VOID)):
        return is_label  # whether it was fraud says more than whether it was stopped
    if status == _FRAUD and source == _CHARGEBACK and said_by == _REVIEW:
        return False
    if said == _FRAUD and said_by == _CHARGEBACK and source == _REVIEW:
        return True
    return is_later


@jit
def _apply_in_order(
    at: np.ndarray,
    labels: tuple,
    is_restored: np.ndarray,
    outcomes: tuple,
    previous: tuple,
    changed: np.ndarray,
) -> None:
    """Silence only ever settles a waiting transaction."""
    said, said_at, said_by, _ = labels
    status, label_time, source, is_quiet = outcomes
    previous_status, previous_time, previous_source, was_quiet = previous
    for i, row in enumerate(at):
        previous_status[i] = status[row]
        previous_time[i] = label_time[row]
        previous_source[i] = source[row]
        was_quiet[i] = is_quiet[row]
        becomes = said[i]
        if said[i] == QUIET:
            changed[i] = status[row] == _WAITING
            is_quiet[row] |= changed[i]
            becomes = _WAITING
        elif said[i] in (_MATURED, PRESUMED_DECLINED):
            changed[i] = status[row] == _WAITING
            becomes = _MATURED if said[i] == _MATURED else _DECLINED
        elif said[i] == RETRACTION:  # that has nothing to take back
            continue
        elif is_restored[i] or prevails(
            said[i], said_by[i], said_at[i] >= label_time[row], status[row], source[row]
        ):
            already_matured = said[i] == _WAITING and status[row] == _MATURED
            changed[i] = said[i] != status[row] and not already_matured
            label_time[row] = said_at[i]
            source[row] = said_by[i]
        if changed[i]:
            status[row] = becomes

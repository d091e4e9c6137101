"""What each label does to its transaction."""

from collections import Counter

import numpy as np

from stream_icll.engine.records import Changes, Entries
from stream_icll.engine.transaction_store import Ledger
from stream_icll.hashtable import locate
from stream_icll.jit import jit
from stream_icll.schema.labels import Labels, Status

MOST = 20_000  # labels unparked, and transactions matured, in one step
WAITING, MATURED = Status.WAITING.value, Status.MATURED.value


@jit
def _resolve(
    at: np.ndarray, says: np.ndarray, dated: np.ndarray, status: np.ndarray, known: np.ndarray
) -> tuple:
    """Apply labels in order. The latest date wins, and maturity only ever settles a waiting transaction."""
    previous, previous_known = np.empty_like(says), np.empty_like(dated)
    changed = np.zeros(len(at), np.bool_)
    for i, row in enumerate(at):
        previous[i], previous_known[i] = status[row], known[row]
        if says[i] == MATURED:
            changed[i] = status[row] == WAITING
        elif dated[i] >= known[row]:
            changed[i], known[row] = says[i] != status[row], dated[i]
        if changed[i]:
            status[row] = says[i]
    return previous, previous_known, changed


def settle(
    ledger: Ledger, labels: Labels, then: float, now: float, maturity: float, events: Counter[str]
) -> Changes:
    """Apply all that became known between two readings of the clock, in the order in which it did."""
    labels = Labels.concat([ledger.unpark(now, MOST), labels])
    labelled = ledger.find(labels.key)
    at = locate(labels.key, labelled.key)
    if (at < 0).any():
        ledger.park(labels[at < 0], now, unmatched=True)
        events["labels_early"] += int((at < 0).sum())
        labels, at = labels[at >= 0], at[at >= 0]

    entries, overdue = labelled, ledger.waiting(now - maturity, MOST)
    if len(overdue):
        entries = Entries.concat([labelled, overdue[locate(overdue.place, labelled.place) < 0]])
        silence = Labels(overdue.key, overdue.time + maturity, np.full(len(overdue), MATURED, np.int8))
        labels = Labels.concat([labels, silence])
        at = np.append(at, locate(overdue.place, entries.place))
    if not len(labels):
        return Changes.empty()

    # A label cannot be older than its transaction, so one that claims to be is dated to the present.
    known = np.where(labels.known < entries.time[at], np.maximum(then, entries.time[at]), labels.known)
    order = np.argsort(known, kind="stable")
    at, known, says = at[order], known[order], labels.status[order]
    marks = entries.status.copy(), entries.known.copy()
    previous, previous_known, changed = _resolve(at, says, labels.known[order], *marks)
    ledger.mark(entries, *marks)

    told = says != MATURED
    for event, rows in {
        "labels_learned": told & changed,
        "labels_duplicate": told & ~changed,
        "labels_late": changed & (previous == MATURED),
        "labels_reversed": changed & (previous != MATURED) & (previous != WAITING),
        "labels_null": changed & (says == Status.VOID),
        "matured": changed & ~told,
    }.items():
        events[event] += int(rows.sum())
    return Changes.of(
        entries[at[changed]],
        status=says[changed],
        known=known[changed],
        previous=previous[changed],
        previous_known=previous_known[changed],
        before=np.zeros(changed.sum(), np.int32),
    )

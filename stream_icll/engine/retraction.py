"""Taking back the labels of one file, and no others.

A transaction stores only its outcome. Once a file has labelled it, all that is said of it is logged as well, so that
the outcome can be worked out again without that file.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_icll.engine.precedence import is_silence, prevails
from stream_icll.engine.records import LoggedLabels, Outcomes, ScoredTransactions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.schema.labels import NO_FILE, RETRACTION, Labels, Status


class Entry(NamedTuple):
    """A row of `LoggedLabels`."""

    row_id: int
    file: int
    status: int
    label_time: float
    source: int


def entries_of(logged: LoggedLabels) -> list[Entry]:
    return list(map(Entry, *(getattr(logged, name).tolist() for name in Entry._fields)))


def outcome_of(log: Sequence[Entry]) -> Entry:
    """The entry of a transaction's log that decides."""
    outcome, *labels = _standing(log)
    for label in labels:
        is_later = label.label_time >= outcome.label_time
        if prevails(label.status, label.source, is_later, outcome.status, outcome.source):
            outcome = label
    return outcome


def _standing(log: Sequence[Entry]) -> list[Entry]:
    """Those that no later entry has taken back."""
    standing: list[Entry] = []
    for entry in log:
        if entry.status == RETRACTION:
            standing = [each for each in standing if each.file != entry.file]
        else:
            standing.append(entry)
    return standing


def resolve_retractions(
    store: TransactionStore, labels: Labels, transactions: ScoredTransactions, at: np.ndarray
) -> tuple[Outcomes, np.ndarray]:
    """Log a step's labels, which are for the transactions at these positions, and return what each says.

    A retraction that finds a label to take back says the outcome that is left, and is marked in the second result.
    """
    said = Outcomes(
        labels.status.copy(), labels.time.copy(), labels.source.copy(), np.zeros(len(labels), bool)
    )
    is_restored = np.zeros(len(labels), bool)
    is_message = ~is_silence(labels.status)
    row_id = transactions.row_id[at]
    earlier = store.logged_labels(row_id[is_message]) if is_message.any() else LoggedLabels.empty()
    if not len(earlier) and not labels.file.any():
        return said, is_restored

    is_retraction = labels.status == RETRACTION
    is_first = (labels.file != NO_FILE) & ~is_retraction & ~np.isin(row_id, earlier.row_id)
    before = LoggedLabels.outcomes_of(transactions[np.unique(at[is_first])])
    before.status[before.status == Status.MATURED] = Status.WAITING  # it will mature again
    earlier = LoggedLabels.concat([earlier, before])
    sent = LoggedLabels.sent(labels, row_id)
    is_logged = is_message & np.isin(row_id, earlier.row_id)

    logs = defaultdict(list)
    for entry in entries_of(earlier[np.isin(earlier.row_id, row_id[is_retraction])]):
        logs[entry.row_id].append(entry)
    concerned = np.flatnonzero(is_logged & np.isin(row_id, row_id[is_retraction]))
    for i, entry in zip(concerned.tolist(), entries_of(sent[concerned]), strict=True):
        log = logs[entry.row_id]
        is_restored[i] = is_retraction[i] and any(each.file == entry.file for each in _standing(log))
        log.append(entry)
        if is_restored[i]:
            outcome = outcome_of(log)
            said.status[i] = outcome.status
            said.label_time[i] = outcome.label_time
            said.source[i] = outcome.source

    store.log_labels(LoggedLabels.concat([before, sent[is_logged & (is_restored | ~is_retraction)]]))
    return said, is_restored

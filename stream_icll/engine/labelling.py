"""What each label does to its transaction."""

from collections import Counter

import numpy as np

from stream_icll.engine.clock import Clock
from stream_icll.engine.journal_entry import AppliedLabels
from stream_icll.engine.records import Details, LabelChanges, Outcomes, ScoredTransactions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.jit import jit
from stream_icll.schema.labels import Labels, Status
from stream_icll.settings import ModelSettings

# Labels unparked, and transactions matured, so that no step holds the scoring up for long.
MOST_IN_A_STEP = 20_000

# As plain numbers, for compiled code.
_WAITING = Status.WAITING.value
_MATURED = Status.MATURED.value


class Labeller:
    """Joins labels to the stored transactions, and matures those that get none. It serves for one step.

    `before` and `after` are the clock on either side of the step's batch, and `counts` gets the events.
    """

    def __init__(
        self,
        store: TransactionStore,
        settings: ModelSettings,
        before: Clock,
        after: Clock,
        counts: Counter[str],
    ) -> None:
        self._store = store
        self._settings = settings
        self._before = before
        self._after = after
        self._counts = counts

    def apply(self, labels: Labels, until: float, row_times: np.ndarray) -> AppliedLabels:
        """Apply all that became known before `until`, in the order in which it did, and park the rest."""
        due = self._due(self._dated(labels), until)
        due, transactions, at = self._join(due)
        due, transactions, at = self._add_maturities(due, transactions, at, until)
        changes = self._resolve(due, transactions, at, row_times) if len(due) else LabelChanges.empty()

        frauds = changes.transactions[changes.as_updates().touch_fraud]
        details = self._store.details(frauds) if len(frauds) else Details.empty()
        return AppliedLabels(changes, frauds.as_examples(details.features), details.categories, until)

    def _dated(self, labels: Labels) -> Labels:
        """On the stream's clock."""
        now = self._after.now
        time = np.where(np.isnan(labels.time), now, labels.time + self._after.offset)
        self._counts["labels"] += len(labels)
        if self._before.now > -np.inf:
            self._counts["stray_times"] += int((np.abs(time - now) > self._settings.retention).sum())
        return Labels.of(labels, time=time)

    def _due(self, labels: Labels, until: float) -> Labels:
        due = labels.time < until
        unparked = self._store.unpark(until, MOST_IN_A_STEP)
        if not due.all():
            self._store.park(labels[~due], self._after.now, unmatched=False)
        return Labels.concat([unparked, labels[due]])

    def _join(self, labels: Labels) -> tuple[Labels, ScoredTransactions, np.ndarray]:
        """The labels that have a transaction, those transactions, and where among them each label's latest is."""
        transactions = self._store.find(labels.key, self._before.now - self._settings.retention)
        at = locate(labels.key, transactions.key)
        unmatched = at == NO_ROW
        if not unmatched.any():
            return labels, transactions, at
        self._store.park(labels[unmatched], self._after.now, unmatched=True)
        self._counts["labels_early"] += int(unmatched.sum())
        return labels[~unmatched], transactions, at[~unmatched]

    def _add_maturities(
        self, labels: Labels, transactions: ScoredTransactions, at: np.ndarray, until: float
    ) -> tuple[Labels, ScoredTransactions, np.ndarray]:
        """Silence is taken for a label of its own kind, dated to the moment at which it had lasted long enough."""
        maturity = self._settings.maturity
        overdue = self._store.waiting(until - maturity, MOST_IN_A_STEP)
        if not len(overdue):
            return labels, transactions, at
        others = overdue[locate(overdue.row_id, transactions.row_id) == NO_ROW]
        transactions = ScoredTransactions.concat([transactions, others])
        silence = Labels.chargebacks(overdue.key, overdue.time + maturity, np.full(len(overdue), _MATURED))
        at = np.append(at, locate(overdue.row_id, transactions.row_id))
        return Labels.concat([labels, silence]), transactions, at

    def _resolve(
        self, labels: Labels, transactions: ScoredTransactions, at: np.ndarray, row_times: np.ndarray
    ) -> LabelChanges:
        # A label cannot be older than its transaction, so one that claims to be takes effect at the present.
        earliest = transactions.time[at]
        effective = np.where(labels.time < earliest, np.maximum(self._before.now, earliest), labels.time)
        order = np.argsort(effective, kind="stable")
        at = at[order]
        said = Outcomes(labels.status, labels.time, labels.source)[order]

        outcomes = transactions.outcomes.copy()
        previous = said.copy()
        changed = _apply_in_order(at, _arrays(said), _arrays(outcomes), _arrays(previous))
        self._store.set_outcomes(transactions, outcomes)
        self._count(said.status, previous.status, changed)

        after = transactions[at[changed]]
        after.outcomes = Outcomes.of(said, label_time=effective[order])[changed]
        # Rows may be out of order, so a label waits until all that follow are later than it.
        earliest_from_here = np.minimum.accumulate(row_times[::-1])[::-1]
        first_row = np.searchsorted(earliest_from_here, after.outcomes.label_time, "right")
        return LabelChanges(after, previous[changed], first_row.astype(np.int32))

    def _count(self, status: np.ndarray, previous: np.ndarray, changed: np.ndarray) -> None:
        is_label = status != _MATURED
        events = {
            "labels_learned": is_label & changed,
            "labels_duplicate": is_label & ~changed,
            "labels_late": changed & (previous == _MATURED),
            "labels_reversed": changed & (previous != _MATURED) & (previous != _WAITING),
            "labels_null": changed & (status == Status.VOID),
            "matured": changed & ~is_label,
        }
        for event, rows in events.items():
            self._counts[event] += int(np.count_nonzero(rows))


def _arrays(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return outcomes.status, outcomes.label_time, outcomes.source


@jit
def _apply_in_order(at: np.ndarray, labels: tuple, outcomes: tuple, previous: tuple) -> np.ndarray:
    """Update `outcomes`, and note in `previous` what each label found. Returns whether it changed the status.

    The latest date wins, and maturity only ever settles a waiting transaction.
    """
    said, said_at, said_by = labels
    status, label_time, source = outcomes
    previous_status, previous_time, previous_source = previous
    changed = np.zeros(len(at), np.bool_)
    for i, row in enumerate(at):
        previous_status[i] = status[row]
        previous_time[i] = label_time[row]
        previous_source[i] = source[row]
        if said[i] == _MATURED:
            changed[i] = status[row] == _WAITING
        elif said_at[i] >= label_time[row]:
            changed[i] = said[i] != status[row]
            label_time[row] = said_at[i]
            source[row] = said_by[i]
        if changed[i]:
            status[row] = said[i]
    return changed

"""What each label does to its transaction."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_icll.engine.clock import Clock
from stream_icll.engine.journal_entry import AppliedLabels
from stream_icll.engine.precedence import PRESUMED_DECLINED, QUIET, apply_in_order, is_silence
from stream_icll.engine.records import Details, LabelChanges, Outcomes, ScoredTransactions
from stream_icll.engine.retraction import resolve_retractions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.model.selection import in_spans
from stream_icll.rules.tally import tally_frauds
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import RETRACTION, Labels, Source, Status, feed_of
from stream_icll.settings import ModelSettings

# Labels unparked, and transactions matured, so that no step holds the scoring up for long.
MOST_IN_A_STEP = 20_000


class Silence(NamedTuple):
    """What can be made of the transactions that have no label."""

    mature_before: float
    quiet_age: float
    heard: float  # the chargebacks are complete until then
    is_read_ahead: bool  # the step's own chargebacks take that further at once
    unconfirmed: np.ndarray  # periods in which alerts were declined unannounced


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

    def apply(self, labels: Labels, until: float, row_times: np.ndarray, silence: Silence) -> AppliedLabels:
        """Apply all that became known before `until` on the stream's clock, in that order, and park the rest."""
        self._counts["labels"] += len(labels)
        due = self._due(labels, until)
        due, transactions, at = self._join(due)
        for found in (
            self._newly_quiet(due, transactions.decisions.alert[at], silence),
            self._matured(until, silence),
        ):
            if found:
                overdue, said = found
                others = overdue[locate(overdue.row_id, transactions.row_id) == NO_ROW]
                transactions = ScoredTransactions.concat([transactions, others])
                at = np.append(at, locate(overdue.row_id, transactions.row_id))
                due = Labels.concat([due, said])
        if not len(due):
            return AppliedLabels.none(until)
        changes = self._resolve(due, transactions, at, row_times)

        frauds = changes.transactions[changes.as_updates().touch_fraud]
        details = self._store.details(frauds) if len(frauds) else Details.empty()
        is_knowable = frauds.decisions.published_action != Action.BLOCK
        change = np.where(frauds.outcomes.status == Status.FRAUD, 1, -1) * is_knowable
        rule_frauds = tally_frauds(details.rules, frauds.countable_amount, change)
        return AppliedLabels(
            changes, frauds.as_examples(details.features), details.categories, until, rule_frauds
        )

    def _due(self, labels: Labels, until: float) -> Labels:
        unparked = self._store.unpark(until, MOST_IN_A_STEP)
        if not len(labels):
            return unparked
        due = labels.time < until
        if len(unparked) == MOST_IN_A_STEP:
            due &= labels.status != RETRACTION  # or it could overtake the label that it takes back
        if not due.all():
            self._store.park(labels[~due], self._after.now, unmatched=False)
        return Labels.concat([unparked, labels[due]])

    def _join(self, labels: Labels) -> tuple[Labels, ScoredTransactions, np.ndarray]:
        """The labels that have a transaction, those transactions, and where among them each label's latest is."""
        if not len(labels):
            return labels, ScoredTransactions.empty(), np.empty(0, np.int32)
        transactions = self._store.find(labels.key, self._before.passed - self._settings.retention)
        at = locate(labels.key, transactions.key)
        unmatched = at == NO_ROW
        if not unmatched.any():
            return labels, transactions, at
        self._store.park(labels[unmatched], self._after.now, unmatched=True)
        self._counts["labels_early"] += int(unmatched.sum())
        return labels[~unmatched], transactions, at[~unmatched]

    def _matured(self, until: float, silence: Silence) -> tuple[ScoredTransactions, Labels] | None:
        """Silence is taken for a label of its own kind, dated to the moment at which it had lasted long enough."""
        overdue = self._store.waiting(silence.mature_before, MOST_IN_A_STEP)
        if not len(overdue):
            return None
        matured_at = np.minimum(overdue.time + self._settings.maturity, until)
        declined = overdue.decisions.alert & in_spans(overdue.time, silence.unconfirmed)
        return overdue, Labels.chargebacks(
            overdue.key, matured_at, np.where(declined, PRESUMED_DECLINED, Status.MATURED)
        )

    def _newly_quiet(
        self, labels: Labels, alert: np.ndarray, silence: Silence
    ) -> tuple[ScoredTransactions, Labels] | None:
        """Each is dated to the first label that shows the feed to have passed it by. `alert` is by label."""
        heard = np.array([silence.heard])
        if silence.is_read_ahead and len(labels):
            times = labels.time[feed_of(labels.status, labels.source, alert) == Source.CHARGEBACK]
            heard = np.append(heard, np.nextafter(np.sort(times[times >= silence.heard]), np.inf))
        rows = self._store.unquiet(heard[-1] - silence.quiet_age, MOST_IN_A_STEP)
        if not len(rows):
            return None
        quiet_at = heard[np.searchsorted(heard[:-1], rows.time + silence.quiet_age, "right")]
        declined = rows.decisions.alert & in_spans(rows.time, silence.unconfirmed)
        return rows, Labels.chargebacks(rows.key, quiet_at, np.where(declined, PRESUMED_DECLINED, QUIET))

    def _resolve(
        self, labels: Labels, transactions: ScoredTransactions, at: np.ndarray, row_times: np.ndarray
    ) -> LabelChanges:
        # A label cannot be older than its transaction, so one that claims to be takes effect at the present.
        earliest = transactions.time[at]
        effective = np.where(labels.time < earliest, np.maximum(self._before.now, earliest), labels.time)
        order = np.argsort(effective, kind="stable")
        at = at[order]
        labels = labels[order]
        said, is_restored = resolve_retractions(self._store, labels, transactions, at)

        outcomes = transactions.outcomes.copy()
        previous, changed = apply_in_order(at, said, is_restored, outcomes)
        self._store.set_outcomes(transactions, outcomes)
        self._count(labels.status, previous.status, changed, is_restored)

        after = transactions[at[changed]]
        is_quiet = said.status == QUIET
        status = np.where(said.status == PRESUMED_DECLINED, np.int8(Status.DECLINED), said.status)
        status[is_quiet] = Status.WAITING
        outcomes_after = Outcomes(status, effective[order], said.source, is_quiet | previous.is_quiet)
        after.outcomes = outcomes_after[changed]
        # Rows may be out of order, so a label waits until all that follow are later than it.
        earliest_from_here = np.minimum.accumulate(row_times[::-1])[::-1]
        first_row = np.searchsorted(earliest_from_here, after.outcomes.label_time, "right")
        return LabelChanges(after, previous[changed], first_row.astype(np.int32))

    def _count(
        self, status: np.ndarray, previous: np.ndarray, changed: np.ndarray, is_restored: np.ndarray
    ) -> None:
        is_retraction = status == RETRACTION
        is_label = ~is_silence(status) & ~is_retraction
        was_labelled = (
            (previous == Status.LEGITIMATE) | (previous == Status.FRAUD) | (previous == Status.VOID)
        )
        events = {
            "labels_learned": is_label & changed,
            "labels_duplicate": is_label & ~changed,
            "labels_late": changed & (previous == Status.MATURED),
            "labels_reversed": is_label & changed & was_labelled,
            "labels_undone": is_restored,
            "undos_unmatched": is_retraction & ~is_restored,
            "labels_null": changed & (status == Status.VOID),
            "matured": changed & (status == Status.MATURED),
            "declined": changed & ((status == Status.DECLINED) | (status == PRESUMED_DECLINED)),
        }
        for event, rows in events.items():
            self._counts[event] += int(np.count_nonzero(rows))

"""What each label does to its transaction."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_icll.engine.clock import Clock
from stream_icll.engine.journal_entry import AppliedLabels
from stream_icll.engine.records import Details, LabelChanges, Outcomes, ScoredTransactions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.jit import jit
from stream_icll.model.selection import in_spans
from stream_icll.rules.tally import tally_frauds
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import Labels, Source, Status, feed_of
from stream_icll.settings import ModelSettings

# Labels unparked, and transactions matured, so that no step holds the scoring up for long.
MOST_IN_A_STEP = 20_000

# As plain numbers, for compiled code.
_WAITING = Status.WAITING.value
_MATURED = Status.MATURED.value
_DECLINED = Status.DECLINED.value
_LEGITIMATE = Status.LEGITIMATE.value
_FRAUD = Status.FRAUD.value
_VOID = Status.VOID.value
_CHARGEBACK = Source.CHARGEBACK.value
_REVIEW = Source.REVIEW.value
_PRESUMED_DECLINED = 100  # what silence says of an alert, while alerts are declined unannounced
_QUIET = 101  # and of a transaction whose chargeback would nearly surely have come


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
        for overdue, said in (
            self._newly_quiet(due, transactions.decisions.alert[at], silence),
            self._matured(until, silence),
        ):
            if len(overdue):
                others = overdue[locate(overdue.row_id, transactions.row_id) == NO_ROW]
                transactions = ScoredTransactions.concat([transactions, others])
                at = np.append(at, locate(overdue.row_id, transactions.row_id))
                due = Labels.concat([due, said])
        changes = self._resolve(due, transactions, at, row_times) if len(due) else LabelChanges.empty()

        frauds = changes.transactions[changes.as_updates().touch_fraud]
        details = self._store.details(frauds) if len(frauds) else Details.empty()
        is_knowable = frauds.decisions.published_action != Action.BLOCK
        change = np.where(frauds.outcomes.status == Status.FRAUD, 1, -1) * is_knowable
        rule_frauds = tally_frauds(details.rules, frauds.amount, change)
        return AppliedLabels(
            changes, frauds.as_examples(details.features), details.categories, until, rule_frauds
        )

    def _due(self, labels: Labels, until: float) -> Labels:
        due = labels.time < until
        unparked = self._store.unpark(until, MOST_IN_A_STEP)
        if not due.all():
            self._store.park(labels[~due], self._after.now, unmatched=False)
        return Labels.concat([unparked, labels[due]])

    def _join(self, labels: Labels) -> tuple[Labels, ScoredTransactions, np.ndarray]:
        """The labels that have a transaction, those transactions, and where among them each label's latest is."""
        transactions = self._store.find(labels.key, self._before.passed - self._settings.retention)
        at = locate(labels.key, transactions.key)
        unmatched = at == NO_ROW
        if not unmatched.any():
            return labels, transactions, at
        self._store.park(labels[unmatched], self._after.now, unmatched=True)
        self._counts["labels_early"] += int(unmatched.sum())
        return labels[~unmatched], transactions, at[~unmatched]

    def _matured(self, until: float, silence: Silence) -> tuple[ScoredTransactions, Labels]:
        """Silence is taken for a label of its own kind, dated to the moment at which it had lasted long enough."""
        overdue = self._store.waiting(silence.mature_before, MOST_IN_A_STEP)
        matured_at = np.minimum(overdue.time + self._settings.maturity, until)
        declined = overdue.decisions.alert & in_spans(overdue.time, silence.unconfirmed)
        return overdue, Labels.chargebacks(
            overdue.key, matured_at, np.where(declined, _PRESUMED_DECLINED, _MATURED)
        )

    def _newly_quiet(
        self, labels: Labels, alert: np.ndarray, silence: Silence
    ) -> tuple[ScoredTransactions, Labels]:
        """Each is dated to the first label that shows the feed to have passed it by. `alert` is by label."""
        heard = np.array([silence.heard])
        if silence.is_read_ahead:
            times = labels.time[feed_of(labels.status, labels.source, alert) == Source.CHARGEBACK]
            heard = np.append(heard, np.nextafter(np.sort(times[times >= silence.heard]), np.inf))
        rows = self._store.unquiet(heard[-1] - silence.quiet_age, MOST_IN_A_STEP)
        quiet_at = heard[np.searchsorted(heard[:-1], rows.time + silence.quiet_age, "right")]
        declined = rows.decisions.alert & in_spans(rows.time, silence.unconfirmed)
        return rows, Labels.chargebacks(rows.key, quiet_at, np.where(declined, _PRESUMED_DECLINED, _QUIET))

    def _resolve(
        self, labels: Labels, transactions: ScoredTransactions, at: np.ndarray, row_times: np.ndarray
    ) -> LabelChanges:
        # A label cannot be older than its transaction, so one that claims to be takes effect at the present.
        earliest = transactions.time[at]
        effective = np.where(labels.time < earliest, np.maximum(self._before.now, earliest), labels.time)
        order = np.argsort(effective, kind="stable")
        at = at[order]
        said = Outcomes(labels.status, labels.time, labels.source, np.zeros(len(labels), bool))[order]

        outcomes = transactions.outcomes.copy()
        previous = said.copy()
        changed = _apply_in_order(at, _arrays(said), _arrays(outcomes), _arrays(previous))
        self._store.set_outcomes(transactions, outcomes)
        self._count(said.status, previous.status, changed)

        after = transactions[at[changed]]
        is_quiet = said.status == _QUIET
        status = np.where(said.status == _PRESUMED_DECLINED, np.int8(_DECLINED), said.status)
        status[is_quiet] = _WAITING
        outcomes_after = Outcomes(status, effective[order], said.source, is_quiet | previous.is_quiet)
        after.outcomes = outcomes_after[changed]
        # Rows may be out of order, so a label waits until all that follow are later than it.
        earliest_from_here = np.minimum.accumulate(row_times[::-1])[::-1]
        first_row = np.searchsorted(earliest_from_here, after.outcomes.label_time, "right")
        return LabelChanges(after, previous[changed], first_row.astype(np.int32))

    def _count(self, status: np.ndarray, previous: np.ndarray, changed: np.ndarray) -> None:
        is_label = (status != _MATURED) & (status < _PRESUMED_DECLINED)
        was_labelled = (previous == _LEGITIMATE) | (previous == _FRAUD) | (previous == _VOID)
        events = {
            "labels_learned": is_label & changed,
            "labels_duplicate": is_label & ~changed,
            "labels_late": changed & (previous == _MATURED),
            "labels_reversed": changed & was_labelled,
            "labels_null": changed & (status == Status.VOID),
            "matured": changed & (status == _MATURED),
            "declined": changed & ((status == _DECLINED) | (status == _PRESUMED_DECLINED)),
        }
        for event, rows in events.items():
            self._counts[event] += int(np.count_nonzero(rows))


def _arrays(outcomes: Outcomes) -> tuple[np.ndarray, ...]:
    return outcomes.status, outcomes.label_time, outcomes.source, outcomes.is_quiet


@jit
def _prevails(said: int, said_by: int, is_later: bool, status: int, source: int) -> bool:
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
def _apply_in_order(at: np.ndarray, labels: tuple, outcomes: tuple, previous: tuple) -> np.ndarray:
    """Update `outcomes`, and note in `previous` what each label found. Returns whether it changed anything.

    Silence only ever settles a waiting transaction.
    """
    said, said_at, said_by, _ = labels
    status, label_time, source, is_quiet = outcomes
    previous_status, previous_time, previous_source, was_quiet = previous
    changed = np.zeros(len(at), np.bool_)
    for i, row in enumerate(at):
        previous_status[i] = status[row]
        previous_time[i] = label_time[row]
        previous_source[i] = source[row]
        was_quiet[i] = is_quiet[row]
        becomes = said[i]
        if said[i] == _QUIET:
            changed[i] = status[row] == _WAITING
            is_quiet[row] |= changed[i]
            becomes = _WAITING
        elif said[i] in (_MATURED, _PRESUMED_DECLINED):
            changed[i] = status[row] == _WAITING
            becomes = _MATURED if said[i] == _MATURED else _DECLINED
        elif _prevails(said[i], said_by[i], said_at[i] >= label_time[row], status[row], source[row]):
            already_matured = said[i] == _WAITING and status[row] == _MATURED
            changed[i] = said[i] != status[row] and not already_matured
            label_time[row] = said_at[i]
            source[row] = said_by[i]
        if changed[i]:
            status[row] = becomes
    return changed

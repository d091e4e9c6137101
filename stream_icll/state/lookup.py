"""Why a stored transaction got its decision, and what became of it."""

from typing import Literal

import msgspec
import numpy as np

from stream_icll.decisions.reasons import Reason
from stream_icll.durations import show_time
from stream_icll.engine.clock import Clock
from stream_icll.engine.records import Details, LoggedLabels, ScoredTransactions
from stream_icll.engine.retraction import entries_of, outcome_of
from stream_icll.schema.actions import DECISIONS, Action
from stream_icll.schema.cells import spell
from stream_icll.schema.encoder import id_keys
from stream_icll.schema.labels import Labels, Source, Status
from stream_icll.schema.money import currency_name
from stream_icll.settings import Roles
from stream_icll.state.storage import Storage
from stream_icll.state.transaction_store import SqlTransactionStore

PAGE = 20  # reviews
NOT_STORED = "No transaction with this id is stored. It never came, or is older than --retention"

OutcomeName = Literal["waiting", "fraud", "legitimate", "matured", "unknown", "declined"]
_OUTCOMES: dict[int, OutcomeName] = {
    Status.WAITING: "waiting",
    Status.FRAUD: "fraud",
    Status.LEGITIMATE: "legitimate",
    Status.MATURED: "matured",
    Status.VOID: "unknown",
    Status.DECLINED: "declined",
}
SourceName = Literal["chargeback", "review"]
_SOURCES: dict[int, SourceName] = {Source.CHARGEBACK: "chargeback", Source.REVIEW: "review"}


class Explanation(msgspec.Struct):
    """A transaction's score and decision as they were given, and its outcome as it is now."""

    id: str
    time: str | float
    amount: float | None
    currency: str | None
    score: float
    alert: bool
    decision: str
    holdout: bool
    model_version: int
    warming_up: bool
    rule: str | None
    shadow_rules: list[str]
    layer1: float | None
    layer2: float | None
    reasons: list[Reason]
    outcome: OutcomeName
    outcome_source: SourceName | None
    outcome_time: str | float | None
    outcome_pending: bool  # a label has come, and waits to be learned from
    earlier: list["Explanation"]  # payments with the same id and other content


class OpenReview(msgspec.Struct):
    """One in the queue."""

    expected_loss: float
    transaction: Explanation


class ReviewPage(msgspec.Struct):
    """Open reviews, the greatest expected loss first."""

    open: int  # in all; counting stops at 10,000
    reviews: list[OpenReview]
    next: tuple[float, int] | None  # the place after which the next page begins


def open_reviews(
    store: SqlTransactionStore, place: tuple[float, int], roles: Roles, clock: Clock
) -> ReviewPage:
    """The page after this place in the queue. Call in a transaction."""
    listed = store.reviews.open_after(place, PAGE + 1)
    found = [
        (each.expected_loss, look_up(store, each.id, roles, clock, each.row_id)) for each in listed[:PAGE]
    ]
    reviews = [OpenReview(loss, transaction) for loss, transaction in found if transaction]
    return ReviewPage(
        store.reviews.count_open(), reviews, listed[PAGE - 1][:2] if len(listed) > PAGE else None
    )


def look_up_stored(storage: Storage, transaction_id: str) -> Explanation | None:
    """Without recovering the model, and whether or not a service is running."""
    with storage.database.snapshot():
        metadata = storage.metadata.read()
        store = SqlTransactionStore(storage.database, storage.metadata, metadata, storage.journal.last)
        store.follow()
        latest = storage.journal.page_after(storage.journal.last() - 1)
        roles = Roles(amount=(metadata.roles or {}).get("amount"))
        return look_up(store, transaction_id, roles, latest[0][1].clock if latest else Clock())


def look_up(
    store: SqlTransactionStore, transaction_id: str, roles: Roles, clock: Clock, last_row_id: float = np.inf
) -> Explanation | None:
    """Of the latest payment with this id, up to that row. Call in a transaction."""
    keys = id_keys([spell(transaction_id)])
    found = store.find(keys, -np.inf)
    found = found[found.row_id <= last_row_id]
    if not len(found):
        return None
    details = store.details(found)
    logged = store.logged_labels(found.row_id)
    parked = store.parked_for(keys)
    *earlier, latest = [
        _explain(
            transaction_id,
            found[at : at + 1],
            details[at : at + 1],
            logged[logged.row_id == row_id],
            parked if row_id == found.row_id[-1] else parked[:0],
            roles,
            clock.shift,
        )
        for at, row_id in enumerate(found.row_id)
    ]
    latest.earlier = earlier
    return latest


def _explain(
    transaction_id: str,
    row: ScoredTransactions,
    details: Details,
    logged: LoggedLabels,
    parked: Labels,
    roles: Roles,
    shift: float,
) -> Explanation:
    """Given a table of one row."""
    (learned,) = entries_of(LoggedLabels.outcomes_of(row))
    outcome = learned
    if len(parked):
        waiting = LoggedLabels.sent(parked, row.row_id.repeat(len(parked)))
        outcome = outcome_of([*(entries_of(logged) or [learned]), *entries_of(waiting)])
    is_labelled = outcome.label_time > -np.inf

    action = row.decisions.published_action.item()
    hits = list(details.rules[0] or ())
    rule = hits.pop() if row.decisions.ruling.item() else None
    return Explanation(
        id=transaction_id,
        time=show_time(row.time.item() + shift),
        amount=_unless_missing(row.money.written_amount) if roles.amount else None,
        currency=currency_name(currency) if (currency := row.money.currency.item()) else None,
        score=row.scores.score.item(),
        alert=action != Action.ALLOW,
        decision=DECISIONS[action],
        holdout=action == Action.HOLD_OUT,
        model_version=row.scores.version.item(),
        warming_up=row.scores.warming_up.item(),
        rule=rule,
        shadow_rules=hits,
        layer1=_unless_missing(row.scores.layer1),
        layer2=_unless_missing(row.scores.layer2),
        reasons=details.reasons[0] or [],
        outcome=_OUTCOMES[outcome.status],
        outcome_source=_SOURCES[outcome.source] if is_labelled else None,
        outcome_time=show_time(outcome.label_time + shift) if is_labelled else None,
        outcome_pending=outcome.status != learned.status,
        earlier=[],
    )


def _unless_missing(number: np.ndarray) -> float | None:
    return None if np.isnan(number).item() else number.item()

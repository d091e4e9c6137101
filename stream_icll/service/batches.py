"""Parsed messages as a processor's batch, whichever way they came."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from stream_icll.engine.clock import Witness
from stream_icll.engine.journal_entry import RoleCount
from stream_icll.processor import Batch
from stream_icll.schema.labels import Labels
from stream_icll.schema.messages import Decoder, Parsed, Unreadable, column_of


def batch_of(decoder: Decoder, transactions: Parsed, labels: Parsed) -> Batch:
    """Of the readable ones. The others only count against the roles that they lack."""
    roles = decoder.roles
    of_labels = _count_roles(labels, ("id", "time", "label"))
    of_transactions = _count_roles(transactions, (roles.id_field, roles.time_fields[0]))
    transactions = transactions.readable()
    labels = labels.readable()
    rows = transactions.content
    return Batch(
        transactions=decoder.transactions(rows, transactions.ids, transactions.time),
        labels=decoder.labels(labels.content, labels.ids, labels.time) if labels.ids else Labels.empty(),
        ids=transactions.ids,
        cell=lambda row, column: rows[row].get(column),
        column=partial(column_of, rows),
        witness=Witness(wall_clock=time.time()),
        required_roles=of_transactions | {f"{name} in labels": count for name, count in of_labels.items()},
    )


def _count_roles(messages: Parsed, names: Sequence[str]) -> dict[str, RoleCount]:
    if not messages.content:
        return {}
    refused = Counter(each.field for each in messages.content if isinstance(each, Unreadable))
    readable = len(messages.content) - refused.total()
    return {name: RoleCount(readable, readable + refused[name], is_feature=False) for name in names}

"""A transaction's reasons and rules: worked out once, when it is scored, and the same ever after."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from stream_icll.columns import widen
from stream_icll.decisions.reasons import CellLookup, Explainer, Reason
from stream_icll.engine.records import Details, ScoredTransactions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.features.featurizer import Featurizer
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.model.model import Model
from stream_icll.schema.actions import Ruling


@dataclass
class Notes:
    """Why some rows of a batch got their decisions, by row."""

    reasons: dict[int, list[Reason]] = field(default_factory=dict)
    rules: dict[int, str] = field(default_factory=dict)  # the one that decided


class AlertReasons:
    """By a detector's model and features as they are now."""

    def __init__(self, model: Model, featurizer: Featurizer, segments: Collection[str]) -> None:
        self._model = model
        self._featurizer = featurizer
        self._segments = segments
        self._explainer = Explainer([], segments)

    def fill_in(
        self, transactions: ScoredTransactions, details: Details, rows: np.ndarray, cell: CellLookup
    ) -> None:
        """Give reasons to the alerts that have none. `rows` are the transactions' positions in the batch of `cell`."""
        alerts = [
            at for at in np.flatnonzero(transactions.decisions.alert).tolist() if details.reasons[at] is None
        ]
        if not alerts:
            return
        model = self._model
        names = self._featurizer.features
        if self._explainer.names is not names:
            self._explainer = Explainer(names, self._segments)
        features = widen(details.features[alerts], len(names))
        found = self._explainer.explain(
            features,
            model.contributions(features, transactions.amount[alerts]),
            model.fit.layers.typical if model.fit else np.empty(0),
            lambda alert, column: cell(rows[alerts[alert]], column),
        )
        for at, reasons in zip(alerts, found, strict=True):
            details.reasons[at] = reasons

    def by_row(
        self,
        answers: ScoredTransactions,
        new: ScoredTransactions,
        details: Details,
        store: TransactionStore,
        cell: CellLookup,
    ) -> Notes:
        """A redelivered row has its stored ones, unless it is from a warm start that gave it no reasons."""
        decisions = answers.decisions
        rows = np.flatnonzero(decisions.alert | (decisions.ruling != Ruling.NONE.value))
        notes = Notes()
        if not len(rows):
            return notes
        at = locate(answers.digest[rows], new.digest)
        found = [(rows[at != NO_ROW], details[at[at != NO_ROW]])]
        if len(redelivered := rows[at == NO_ROW]):
            stored = store.details(answers[redelivered])
            self.fill_in(answers[redelivered], stored, redelivered, cell)
            found.append((redelivered, stored))
        for positions, part in found:
            for row, reasons, rules in zip(positions.tolist(), part.reasons, part.rules, strict=True):
                if reasons is not None:
                    notes.reasons[row] = reasons
                if decisions.ruling[row]:
                    notes.rules[row] = rules[-1]
        return notes

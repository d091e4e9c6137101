"""Giving alerts their reasons once, when they are scored, and the same ones ever after."""

from collections.abc import Collection

import numpy as np

from stream_icll.columns import widen
from stream_icll.decisions.reasons import CellLookup, Explainer, Reason
from stream_icll.engine.records import Details, ScoredTransactions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.features.featurizer import Featurizer
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.model.model import Model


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
    ) -> dict[int, list[Reason]]:
        """Of a batch's alerts. A redelivered one has its stored ones, unless it is from a warm start that gave none."""
        rows = np.flatnonzero(answers.decisions.alert)
        if not len(rows):
            return {}
        at = locate(answers.digest[rows], new.digest)
        is_new = at != NO_ROW
        reasons = np.full(len(rows), None)
        reasons[is_new] = details.reasons[at[is_new]]
        if not is_new.all():
            redelivered = answers[rows[~is_new]]
            stored = store.details(redelivered)
            self.fill_in(redelivered, stored, rows[~is_new], cell)
            reasons[~is_new] = stored.reasons
        return dict(zip(rows.tolist(), reasons.tolist(), strict=True))

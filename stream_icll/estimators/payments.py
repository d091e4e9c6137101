"""The service's detector for the library's callers, whose rows have a time, and perhaps entities and an amount."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_icll.engine.clock import Witness
from stream_icll.engine.detector import LARGEST_BATCH, Detector
from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.icll.layers import Classifiers
from stream_icll.schema.cells import flatten, to_column
from stream_icll.schema.encoder import Encoder, Transactions
from stream_icll.schema.labels import Labels
from stream_icll.schema.messages import Decoder
from stream_icll.schema.times import parse_times
from stream_icll.settings import AlertSettings, ModelSettings, Roles

if TYPE_CHECKING:
    import pandas as pd


class PaymentStream:
    """A row is a payment, known by its content. It joins the histories when it is first seen, and is scored once.

    A label counts as known from the stream's present, however long ago its payment was scored.
    """

    def __init__(self, roles: Roles, settings: ModelSettings, classifiers: Classifiers) -> None:
        encoder = Encoder(roles, b"")
        self._decoder = Decoder(encoder, max_bytes=0)
        self._detector = Detector(encoder, settings, AlertSettings(), MemoryTransactionStore(), classifiers)
        self._labels: list[Labels] = []  # for the next step
        self._latest: tuple[Sequence[Mapping[Any, Any]], np.ndarray] | None = None  # rows, and their keys

    @property
    def warming_up(self) -> bool:
        return self._detector.model.warming_up

    def score_one(self, x: dict[Any, Any]) -> float:
        return self._score([x]).item()

    def learn_one(self, x: dict[Any, Any], fraud: bool) -> None:
        self._learn([x], [fraud])

    def score_many(self, X: "pd.DataFrame") -> np.ndarray:
        return self._score(X.to_dict("records"))

    def learn_many(self, X: "pd.DataFrame", frauds: list[bool]) -> None:
        self._learn(X.to_dict("records"), frauds)

    def _score(self, rows: Sequence[Mapping[Any, Any]]) -> np.ndarray:
        transactions = self._read(rows)
        scores = [self._step(part) for part in self._batches(transactions)]
        self._latest = (list(map(dict, rows)), transactions.key)
        return np.concatenate([[], *scores])

    def _learn(self, rows: Sequence[Mapping[Any, Any]], fraud: Sequence[bool]) -> None:
        if self._latest and self._latest[0] == rows:
            self._label(self._latest[1], fraud)
            return
        start = 0
        for part in self._batches(self._read(rows)):
            self._step(part)
            self._label(part.key, fraud[start : start + len(part)])
            start += len(part)

    def _read(self, rows: Sequence[Mapping[Any, Any]]) -> Transactions:
        roles = self._decoder.roles
        fields = [{str(name): cell for name, cell in flatten(row).items()} for row in rows]
        time = parse_times([to_column([row.get(name) for row in fields]) for name in roles.time], roles)
        if np.isnan(time).any():
            raise ValueError(
                f"A row has no readable time in {roles.time[0]!r}; give a date, or epoch seconds"
            )
        transactions = self._decoder.transactions(fields, [""] * len(fields), time)
        transactions.key = transactions.digest
        return transactions

    def _batches(self, transactions: Transactions) -> Iterator[Transactions]:
        start = 0
        while start < len(transactions):
            upcoming = transactions.time[start : start + LARGEST_BATCH]
            end = start + self._detector.batch_size(upcoming, catching_up=True)
            yield transactions[start:end]
            start = end

    def _step(self, transactions: Transactions) -> np.ndarray:
        labels = Labels.concat([Labels.empty(), *self._labels])
        self._labels = []
        step = self._detector.step(transactions, labels, Witness())
        self._detector.model.refresh(self._detector.featurizer.features, wait=True, background=False)
        return step.answers.scores.score

    def _label(self, key: np.ndarray, fraud: Sequence[bool]) -> None:
        clock = self._detector.clock
        self._labels.append(
            Labels.chargebacks(key, np.full(len(key), clock.now - clock.offset), np.array(fraud))
        )

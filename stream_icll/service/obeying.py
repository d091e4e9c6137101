"""The labels of a payment system that obeys the service, for a replay through a broker in memory."""

from threading import Event

import msgspec
import numpy as np

from stream_icll.engine.answers import Score
from stream_icll.kafka.memory import MemoryBroker
from stream_icll.offline.timeline import DelayedLabels, Timeline

_decode = msgspec.json.Decoder(Score).decode


class ObeyingTimeline(Timeline):
    """Drops the label of each payment that was blocked, and so holds a label back until its score is out."""

    def __init__(
        self, delay: tuple[float, float], broker: MemoryBroker, stop: Event, only_fraud: bool = False
    ) -> None:
        super().__init__(delay, only_fraud)
        self._broker = broker
        self._stop = stop
        self._scores_read = 0
        self._decisions: dict[str, str] = {}  # by id, until its label is due

    def due(self, before: float) -> DelayedLabels:
        due = super().due(before)
        self._read_scores()
        return due[np.array([self._decision(each) != "block" for each in due.subject.tolist()], bool)]

    def _decision(self, transaction: str) -> str | None:
        while transaction not in self._decisions and not self._stop.wait(0.005):
            self._read_scores()
        return self._decisions.pop(transaction, None)

    def _read_scores(self) -> None:
        records = self._broker.read("scores", self._scores_read, self._broker.end("scores"))
        self._scores_read += len(records)
        for _, _, value, _ in records:
            score = _decode(value or b"")
            self._decisions[score.id] = score.decision

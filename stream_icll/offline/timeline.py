"""A history's labels, each at the time when it would have become known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY, HOUR, MINUTE, format_duration
from stream_icll.schema.history import Chunk
from stream_icll.settings import FileSettings


@dataclass
class DelayedLabels(Columns):
    """Labels, in the order in which they become known."""

    subject: np.ndarray  # whatever the caller knows a transaction by
    known: np.ndarray
    fraud: np.ndarray


def label_delay(settings: FileSettings, span: float, notify: Callable[[str], None]) -> tuple[float, float]:
    """The shortest and longest delay of labels that have no time of their own."""
    if settings.label_delay:
        return settings.label_delay
    # A delay of over a tenth of the history would leave too little of it to judge.
    delay = next((delay for delay in (7 * DAY, DAY, HOUR, MINUTE) if delay <= span / 10), 0.0)
    which = "without a time of their own " if settings.label_time or settings.labels_file else ""
    notify(
        f"Assuming that labels {which}come {format_duration(delay)} late; say otherwise with --label-delay"
    )
    return delay, delay


class Timeline:
    """Holds each label back until its own time or, without one, for a random `delay` between two bounds."""

    def __init__(self, delay: tuple[float, float], only_fraud: bool = False, seed: int = 0) -> None:
        self.delay = delay
        self._only_fraud = only_fraud
        self._rng = np.random.default_rng(seed)
        self._coming = DelayedLabels.empty()

    def schedule(self, chunk: Chunk, subjects: np.ndarray) -> None:
        """Queue a chunk's labels."""
        delayed = chunk.time + self._rng.uniform(*self.delay, len(chunk.time))
        known = np.where(np.isnan(chunk.known), delayed, np.maximum(chunk.known, chunk.time))
        reported = chunk.fraud == 1 if self._only_fraud else chunk.fraud >= 0
        coming = DelayedLabels.concat([self._coming, DelayedLabels(subjects, known, chunk.fraud)[reported]])
        self._coming = coming[np.argsort(coming.known, kind="stable")]

    def due(self, before: float) -> DelayedLabels:
        """Take the labels that become known before this time."""
        count = np.searchsorted(self._coming.known, before)
        due = self._coming[:count]
        self._coming = self._coming[count:]
        return due

    def next_known(self) -> float:
        """When the next label becomes known; infinity if none is waiting."""
        return self._coming.known[0] if len(self._coming) else np.inf

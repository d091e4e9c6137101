"""A history's labels, each at the time when it would have become known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns
from stream_icll.durations import DAY, HOUR, MINUTE, format_duration
from stream_icll.schema.history import Chunk
from stream_icll.settings import FileSettings


@dataclass
class Reports(Columns):
    """Labels, in the order in which they become known."""

    subject: np.ndarray  # whatever the caller knows a transaction by
    known: np.ndarray
    fraud: np.ndarray


def label_delay(settings: FileSettings, span: float, notify: Callable[[str], None]) -> tuple[float, float]:
    """The shortest and longest delay of labels that have no time of their own."""
    if settings.label_delay:
        return settings.label_delay
    delay = next((delay for delay in (7 * DAY, DAY, HOUR, MINUTE) if delay <= span / 10), 0.0)
    which = "without a time of their own " if settings.label_time or settings.labels_file else ""
    notify(
        f"Assuming that labels {which}come {format_duration(delay)} late; say otherwise with --label-delay"
    )
    return delay, delay


class Timeline:
    """Holds labels back until their time. One without a time of its own gets a delay drawn from `delay`."""

    def __init__(self, delay: tuple[float, float], only_fraud: bool = False, seed: int = 0) -> None:
        self.delay = delay
        self._told = 1 if only_fraud else 0
        self._rng = np.random.default_rng(seed)
        self._coming = Reports.empty()

    def schedule(self, chunk: Chunk, subjects: np.ndarray) -> None:
        """Queue a chunk's labels."""
        delayed = chunk.time + self._rng.uniform(*self.delay, len(chunk.time))
        known = np.where(np.isnan(chunk.known), delayed, np.maximum(chunk.known, chunk.time))
        coming = Reports.concat(
            [self._coming, Reports(subjects, known, chunk.fraud)[chunk.fraud >= self._told]]
        )
        self._coming = coming[np.argsort(coming.known, kind="stable")]

    def due(self, before: float) -> Reports:
        """Take the labels that become known before this time."""
        count = np.searchsorted(self._coming.known, before)
        due = self._coming[:count]
        self._coming = self._coming[count:]
        return due

    def next_known(self) -> float:
        return self._coming.known[0] if len(self._coming) else np.inf

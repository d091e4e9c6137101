"""The sampled inputs, summarised by column over consecutive windows of the stream."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from stream_icll.columns import Columns
from stream_icll.serialization import StateDict

MIN_VALUES = 30  # the usual rule of thumb for a mean to be near normal; with fewer it is left unknown


@dataclass
class InputWindows(Columns):
    """One row for each closed window, oldest first. The last three fields have a column for each input.

    The arrays are replaced and never written to, so a state can share them.
    """

    start: np.ndarray
    end: np.ndarray
    in_baseline: np.ndarray  # no input was out of range, or the shift has become the new normal
    mean: np.ndarray
    std: np.ndarray
    present_share: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(
            start=np.zeros(0),
            end=np.zeros(0),
            in_baseline=np.zeros(0, bool),
            mean=np.zeros((0, 0), np.float32),
            std=np.zeros((0, 0), np.float32),
            present_share=np.zeros((0, 0), np.float32),
        )

    def state(self) -> StateDict:
        return {
            "start": self.start,
            "end": self.end,
            "calm": self.in_baseline,
            "level": self.mean,
            "spread": self.std,
            "present": self.present_share,
        }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(
            start=state["start"],
            end=state["end"],
            in_baseline=state["calm"],
            mean=state["level"],
            std=state["spread"],
            present_share=state["present"],
        )


@dataclass
class OpenWindow:
    """The window being filled, as running sums by input."""

    start: float | None = None
    samples: int = 0
    # Three rows: the count of the values that are present, their sum, and their sum of squares.
    moments: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))

    @property
    def counts(self) -> np.ndarray:
        return self.moments[0]

    def add(self, values: np.ndarray) -> None:
        """Add sampled rows, which may have more inputs than earlier ones, or fewer."""
        width = values.shape[1]
        if width > len(self.counts):
            self.moments = np.pad(self.moments, [(0, 0), (0, width - len(self.counts))])
        present = np.isfinite(values)
        # On a log-like scale no outlier can move a mean, and amounts shift by their ratio.
        scaled = np.arcsinh(np.where(present, values, 0)).astype(float)
        counts, sums, squares = self.moments[:, :width]
        counts += present.sum(axis=0)
        sums += scaled.sum(axis=0)
        squares += (scaled**2).sum(axis=0)
        self.samples += len(values)

    def summary(self, end: float) -> InputWindows:
        """This window as a table of one row."""
        counts, sums, squares = self.moments
        divisor = np.where(counts >= MIN_VALUES, counts, np.nan)
        mean = sums / divisor
        std = np.sqrt(np.maximum(squares / divisor - mean**2, 0))
        return InputWindows(
            start=np.array([self.start]),
            end=np.array([end]),
            in_baseline=np.ones(1, bool),
            mean=np.array([mean], np.float32),
            std=np.array([std], np.float32),
            present_share=np.array([counts / self.samples], np.float32),
        )

    def following(self, start: float) -> Self:
        """An empty window for the same inputs."""
        return type(self)(start=start, moments=np.zeros_like(self.moments))

"""How late fraud labels come."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.serialization import StateDict


@dataclass(frozen=True)
class Delays:
    """A distribution of delays: `shares[i]` of all frauds are reported within `steps[i]` seconds."""

    steps: np.ndarray
    shares: np.ndarray

    @classmethod
    def fixed(cls, delay: float) -> Self:
        return cls(np.array([delay]), np.ones(1))

    @classmethod
    def estimate(cls, delays: np.ndarray, ages: np.ndarray) -> Self:
        """Lynden-Bell's estimator, which allows for young frauds being seen only if they were reported fast."""
        steps, reported = np.unique(delays, return_counts=True)
        so_far = reported.cumsum()
        exposed = so_far - np.searchsorted(np.sort(np.maximum(ages, delays)), steps)
        # Few frauds are old enough to show the longest delays. The floor keeps them from zeroing the shorter ones.
        earlier = 1 - reported / np.maximum(exposed, (so_far + reported) / 2)
        return cls(steps, np.append(np.cumprod(earlier[:0:-1])[::-1], 1.0))

    def reported(self, age: np.ndarray) -> np.ndarray:
        """The share of frauds reported before their transactions are this old."""
        return np.append(0.0, self.shares)[np.searchsorted(self.steps, age)]

    def quantile(self, share: np.ndarray | float) -> np.ndarray:
        return self.steps[np.searchsorted(self.shares, share)]

    def state(self) -> StateDict:
        return {"steps": self.steps.copy(), "shares": self.shares.copy()}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(steps=state["steps"], shares=state["shares"])

"""A refresh: everything that is fitted to the window, aside from the scoring."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import widen
from stream_icll.decisions.policy import best_threshold
from stream_icll.engine.records import Examples
from stream_icll.features.featurizer import Feature
from stream_icll.icll.layers import Layers
from stream_icll.imbalance.samplers import Rows
from stream_icll.model.calibration import Calibration
from stream_icll.schema.labels import Status

CALIBRATION_MEMORY = 200  # frauds
FIT_MEMORY = 4000
BURST_MEMORY, BURST_FOCUS = 40, 6.0  # after a burst, the latest rows of both classes count this much more


@dataclass
class Fit:
    layers: Layers
    calibration: Calibration
    threshold: float
    frauds: int  # that it was fitted on
    seconds: float


def as_rows(examples: Examples, weight: np.ndarray) -> Rows:
    return Rows(examples.features, examples.status == Status.FRAUD, weight, examples.amount)


def refit(
    layers: Layers,
    examples: Examples,
    weight: np.ndarray,
    features: Sequence[Feature],
    beta: float,
    seed: Sequence[int],
    burst: bool,
) -> Fit:
    """Fit `layers` in place. Shares nothing with the scoring thread."""
    began = time.perf_counter()
    examples.features = widen(examples.features, len(features))
    fraud = examples.status == Status.FRAUD
    later_frauds = fraud.sum() - np.searchsorted(np.sort(examples.time[fraud]), examples.time, "right")
    recency = np.exp(-later_frauds / FIT_MEMORY) + burst * BURST_FOCUS * np.exp(-later_frauds / BURST_MEMORY)
    layers.fit(as_rows(examples, weight * recency), features, np.random.default_rng(seed))

    scored = np.isfinite(examples.margin) & (later_frauds < 8 * CALIBRATION_MEMORY)
    margin, weight = examples.margin[scored], (weight * np.exp(-later_frauds / CALIBRATION_MEMORY))[scored]
    calibration = Calibration.fit(margin, fraud[scored], weight)
    threshold = best_threshold(calibration(margin), fraud[scored], weight, beta)
    return Fit(layers, calibration, threshold, int(fraud.sum()), time.perf_counter() - began)

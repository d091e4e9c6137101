"""A refresh: everything that is fitted to the window, aside from the scoring."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.columns import widen
from stream_icll.features.listing import Feature
from stream_icll.icll.layers import Layers
from stream_icll.imbalance.samplers import Rows
from stream_icll.model.blend import Blend
from stream_icll.model.calibration import Calibration
from stream_icll.model.examples import Examples
from stream_icll.model.selection import stands_for
from stream_icll.schema.labels import Status

# An example's weight falls by a factor of e with so many later frauds. Frauds are the measure of age, because they
# are what is scarce. Three parameters of calibration need far fewer than the layers do.
FIT_MEMORY = 4_000
CALIBRATION_MEMORY = 200
BLEND_MEMORY = 1_500
# After a burst, the latest rows of both classes count this much more, so that a new pattern can outweigh its past.
BURST_MEMORY = 40
BURST_FOCUS = 6.0


@dataclass
class ThresholdCurve:
    """What each threshold would have done on recent labelled scores, from the highest down. Counts are weighted."""

    score: np.ndarray
    caught: np.ndarray  # frauds at or over it
    alerts: np.ndarray  # transactions at or over it
    frauds: int  # effective number of examples

    @classmethod
    def of(cls, score: np.ndarray, fraud: np.ndarray, weight: np.ndarray) -> Self:
        order = np.argsort(-score)
        return cls(score[order], (weight * fraud)[order].cumsum(), weight[order].cumsum(), int(fraud.sum()))


@dataclass
class Fit:
    """The result of a refresh."""

    layers: Layers
    calibration: Calibration
    frauds: int  # that it was fitted on
    blend: Blend
    seconds: float = 0.0
    curve: ThresholdCurve | None = None  # not stored, since a policy has by then made its choice


def as_rows(examples: Examples, weight: np.ndarray) -> Rows:
    return Rows(examples.features, examples.status == Status.FRAUD, weight, examples.amount)


def refit(
    layers: Layers,
    examples: Examples,
    weight: np.ndarray,
    features: Sequence[Feature],
    seed: Sequence[int],
    burst: bool,
    sees_alerts: bool,
    blend: Blend,
    fraud_labels: int,
) -> Fit:
    """Fit `layers` in place. Shares nothing with the scoring thread."""
    began = time.perf_counter()
    examples.features = widen(examples.features, len(features))
    fraud = examples.status == Status.FRAUD
    later_frauds = fraud.sum() - np.searchsorted(np.sort(examples.time[fraud]), examples.time, "right")

    recency = np.exp(-later_frauds / FIT_MEMORY)
    steady = as_rows(examples, weight * recency)
    if burst:
        recency += BURST_FOCUS * np.exp(-later_frauds / BURST_MEMORY)
    rng = np.random.default_rng(seed)
    layers.fit(as_rows(examples, weight * recency), features, burst, rng)

    if sees_alerts:
        blend_weight = weight * np.exp(-later_frauds / BLEND_MEMORY)
        blend = blend.judged(examples.margin, examples.dissent, fraud, blend_weight, fraud_labels)
    if blend.is_due(examples.score[fraud][np.argsort(examples.time[fraud])], fraud_labels):
        blend = blend.grown(steady, layers.edges, fraud_labels, rng)

    # Rows that are eight memories old weigh next to nothing.
    recent = np.isfinite(examples.margin) & (later_frauds < 8 * CALIBRATION_MEMORY)
    # Without the alerts' outcomes the threshold would sink at each refresh, and hide ever more. Defaults are safer.
    recent &= sees_alerts
    margin = examples.margin[recent] + blend.say * np.nan_to_num(examples.dissent[recent])
    recent_weight = (weight * np.exp(-later_frauds / CALIBRATION_MEMORY))[recent]
    # A held-out row stands for many, but is the evidence of one (Kish's design effect).
    multiples = stands_for(examples)[recent & fraud]
    effective_frauds = multiples.sum() ** 2 / max((multiples**2).sum(), 1)
    design_effect = max(multiples.sum(), 1) / max(effective_frauds, 1)
    calibration = Calibration.fit(margin, fraud[recent], recent_weight / design_effect)
    curve = ThresholdCurve.of(calibration(margin), fraud[recent], recent_weight)
    curve.frauds = round(effective_frauds)
    return Fit(layers, calibration, int(fraud.sum()), blend, time.perf_counter() - began, curve)

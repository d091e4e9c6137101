"""ICLL on a stream: layer 1 tells borderline rows from easy ones, and layer 2 finds the frauds among them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from math import exp, isnan, log
from typing import Any

import numpy as np
from river import base

from stream_icll.columns import Columns, widen
from stream_icll.features.listing import Feature
from stream_icll.icll.bins import find_edges
from stream_icll.icll.clustering import Clusters
from stream_icll.icll.layer import Layer
from stream_icll.icll.learners import make_learner
from stream_icll.icll.space import Space
from stream_icll.imbalance.losses import LOG_LOSS, Focal
from stream_icll.imbalance.samplers import SAMPLERS, Rows
from stream_icll.jit import jit
from stream_icll.serialization import StateDict
from stream_icll.settings import LearnerName, ModelSettings

# Ward's method is quadratic in time and memory, so it sees 1,000 rows at most. Frauds get far more than their share
# of those, because only a cluster that holds one is borderline.
MAX_CLUSTERED_LEGITIMATE = 700
MAX_CLUSTERED_FRAUDS = 300

# Of each kind: easy, borderline and fraud. Layer 1's question is the simpler one, so it can do with fewer rows.
LAYER1_ROWS_PER_KIND = 6_000

# Where layer 1 gives a row less than this, layer 2 is not asked, and is taken to say what it usually does.
SURE = 0.01
_SURE_MARGIN = log(SURE / (1 - SURE))

# What a library's caller puts in place of the learner that the settings name, for layer 1 and for layer 2.
Choice = base.Classifier | LearnerName | None
Classifiers = tuple[Choice, Choice]


@dataclass
class Odds(Columns):
    """What the layers say of each row, before calibration."""

    margin: np.ndarray  # log-odds of fraud
    layer1: np.ndarray  # probability of being borderline
    layer2: np.ndarray  # probability of fraud, if borderline


class Layers:
    """The two layers, and the clusters that tell them which rows are borderline.

    With `settings.layers` off there is no layer 1, and every row is borderline.
    """

    space: Space
    typical: np.ndarray  # each feature's median among legitimate rows
    edges: np.ndarray  # of the last fit; not stored
    easy_margin: float  # what layer 2 is taken to say where layer 1 is sure; NaN if it has to be asked

    def __init__(self, settings: ModelSettings, classifiers: Classifiers = (None, None)) -> None:
        self.first = _make_layer(_layer1_settings(settings), classifiers[0]) if settings.layers else None
        self.second = _make_layer(settings, classifiers[1])
        self.clusters = Clusters.empty()

    def odds(self, features: np.ndarray, amount: np.ndarray) -> Odds:
        """Score a matrix of rows, or a single row."""
        second: Any
        if self.first is None:
            second = self.second.margin(features, amount)
            return _product(second + np.inf, second)
        first = self.first.margin(features, amount)
        unsure = self._is_unsure(first)
        if features.ndim == 1:
            second = self.second.margin(features, amount) if unsure else self.easy_margin
        else:
            second = np.full(len(first), self.easy_margin)
            if unsure.any():
                second[unsure] = self.second.margin(features[unsure], amount[unsure])
        return _product(first, second)

    def contributions(self, features: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """By row and feature: how far the log-odds would fall if that feature alone were typical."""
        features = np.ascontiguousarray(features[:, : len(self.typical)])
        second = self.second.ablated_margins(features, amount, self.typical)
        first = self.first.ablated_margins(features, amount, self.typical) if self.first else second + np.inf
        margins = _product(first, np.where(self._is_unsure(first), second, self.easy_margin)).margin
        return margins[:, -1:] - margins[:, :-1]

    def clone(self) -> "Layers":
        """Layers that can be fitted in another thread while these keep scoring and learning."""
        layers = copy(self)
        layers.first = self.first.clone() if self.first else None
        layers.second = self.second.clone()
        return layers

    def fit(self, rows: Rows, features: Sequence[Feature], burst: bool, rng: np.random.Generator) -> None:
        """Refresh on the window's rows: cluster them anew, and fit both layers side by side."""
        edges = find_edges(rows.features, rows.target, rng)
        self.edges = edges
        self.easy_margin = 0.0
        sample = _clustering_sample(rows, rng)
        self.space = Space.fit(sample, edges)
        legitimate = sample.features[~sample.target]
        self.typical = np.sort(legitimate, axis=0)[len(legitimate) // 2]
        if self.first is None:
            self.second.fit(rows, edges, self.space, features, burst, rng)
            return

        self.clusters = Clusters.fit(self.space.points(sample.features), sample.target)
        borderline = self._borderline(rows)
        (second_rng,) = rng.spawn(1)  # its own, so that the threads' timing changes no draw
        with ThreadPoolExecutor(1, "refresh") as thread:
            second = thread.submit(
                self.second.fit, rows[borderline], edges, self.space, features, burst, second_rng
            )
            self.first.fit(_layer1_rows(rows, borderline, rng), edges, self.space, features, burst, rng)
            second.result()
        self.easy_margin = float(np.median(self.second.margin(legitimate, sample.amount[~sample.target])))

    def learn(self, rows: Rows, adapts: bool, rng: np.random.Generator) -> None:
        """Update both layers with rows whose labels came between refreshes.

        Only if it `adapts` do the adapters learn, since among the usual misses they would find nothing but noise.
        """
        rows = Rows.of(rows, features=widen(rows.features, len(self.typical)))
        if self.first:
            borderline = self._borderline(rows)
            self.first.learn(Rows.of(rows, target=borderline), adapts, rng)
            rows = rows[borderline]
        if len(rows):
            self.second.learn(rows, adapts, rng)

    def _is_unsure(self, first_margin: np.ndarray) -> np.ndarray:
        return first_margin > (-np.inf if isnan(self.easy_margin) else _SURE_MARGIN)

    def _borderline(self, rows: Rows) -> np.ndarray:
        return rows.target | self.clusters.borderline(self.space.points(rows.features))

    def _by_name(self) -> dict[str, Layer]:
        if self.first:
            return {"layer 1": self.first, "layer 2": self.second}
        return {"flat": self.second}

    def summary(self) -> StateDict:
        """The clusters and class shares, for the dashboard and the metrics."""
        return {
            "clusters": len(self.clusters.mixed),
            "mixed_clusters": int(self.clusters.mixed.sum()),
            "borderline_share": self.first.summary()["rare_share"] if self.first else 1.0,
            "layers": [{"name": name, **layer.summary()} for name, layer in self._by_name().items()],
        }

    def state(self) -> StateDict | None:
        """None if a layer cannot be stored, so that they have to be fitted again from the window."""
        layers = [layer.state() for layer in self._by_name().values()]
        if None in layers:
            return None
        return {
            "layers": layers,
            "space": self.space.state(),
            "clusters": self.clusters.state(),
            "typical": self.typical,
            "easy_margin": self.easy_margin,
        }

    def restore(self, state: StateDict) -> None:
        for layer, stored in zip(self._by_name().values(), state["layers"], strict=True):
            layer.restore(stored)
        self.space = Space.from_state(state["space"])
        self.clusters = Clusters.from_state(state["clusters"])
        self.typical = state["typical"]
        self.easy_margin = state["easy_margin"]


def _layer1_settings(settings: ModelSettings) -> ModelSettings:
    """The settings, with those that set layer 1 apart in place of the shared ones."""
    return replace(
        settings,
        learner=settings.layer1_learner or settings.learner,
        sampler=settings.layer1_sampler or settings.sampler,
        cost=settings.layer1_cost or settings.cost,
        loss=settings.layer1_loss or settings.loss,
    )


def _make_layer(settings: ModelSettings, choice: Choice) -> Layer:
    loss = LOG_LOSS
    if settings.loss == "focal":
        loss = Focal(settings.focal_alpha, 1 - settings.focal_alpha, float(settings.focal_gamma))
    learner = make_learner(settings.learner if choice is None else choice, loss, settings.seed)
    sampler = SAMPLERS[settings.sampler].from_settings(settings)
    return Layer(learner, sampler, settings.cost, settings.class_weight)


def _clustering_sample(rows: Rows, rng: np.random.Generator) -> Rows:
    """Draw from each class without replacement and by weight, so as the stream holds its rows."""
    order = np.argsort(rng.exponential(size=len(rows)) / rows.weight)
    is_fraud = rows.target[order]
    legitimate = order[~is_fraud][:MAX_CLUSTERED_LEGITIMATE]
    frauds = order[is_fraud][:MAX_CLUSTERED_FRAUDS]
    return rows[np.concatenate([legitimate, frauds])]


def _layer1_rows(rows: Rows, borderline: np.ndarray, rng: np.random.Generator) -> Rows:
    """A stratified sample with `borderline` as its target, weighted to stand for all the rows."""
    kind = borderline.astype(np.intp) + rows.target  # 0 is easy, 1 borderline and 2 fraud
    kind_sizes = np.bincount(kind).clip(1)
    inclusion_probability = np.minimum(1, LAYER1_ROWS_PER_KIND / kind_sizes)[kind]
    included = rng.random(len(rows)) < inclusion_probability
    return Rows.of(rows, target=borderline, weight=rows.weight / inclusion_probability)[included]


def _product(first: np.ndarray, second: np.ndarray) -> Odds:
    """Of the probabilities that have these margins.

    A margin of infinity is a probability of 1, and so stands in for an absent layer.
    """
    if isinstance(first, float):
        return Odds(*_multiply(first, second))
    products = np.empty((3, first.size))
    _multiply_all(first.ravel(), second.ravel(), products)
    return Odds(*products.reshape(3, *first.shape))


@jit
def _multiply(first: Any, second: Any) -> tuple[Any, Any, Any]:
    against_first = exp(-first)
    against_second = exp(-second)
    against_both = against_first + against_second + against_first * against_second
    margin = -log(min(against_both + 1e-13, 1e13))  # finite, however sure the layers are
    return margin, 1 / (1 + against_first), 1 / (1 + against_second)


@jit
def _multiply_all(first: np.ndarray, second: np.ndarray, products: np.ndarray) -> None:
    for i in range(len(first)):
        products[0, i], products[1, i], products[2, i] = _multiply(first[i], second[i])

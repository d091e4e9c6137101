"""ICLL on a stream: layer 1 tells borderline rows from easy ones, and layer 2 finds the frauds among them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass

import numpy as np
from river import base

from stream_icll.columns import Columns, widen
from stream_icll.features.featurizer import Feature
from stream_icll.icll.bins import find_edges
from stream_icll.icll.clustering import Clusters
from stream_icll.icll.layer import Layer
from stream_icll.icll.learners import make_learner
from stream_icll.icll.space import Space
from stream_icll.imbalance.losses import Focal
from stream_icll.imbalance.samplers import Rows
from stream_icll.jit import jit
from stream_icll.serialization import StateDict
from stream_icll.settings import Cost, LearnerName, Loss, ModelSettings, Sampler

CLUSTERED = (700, 300)  # most legitimate rows and frauds in Ward's sample

THINNED = 6_000  # rows that layer 1 is fitted on, of each kind: easy, borderline and fraud

Choice = base.Classifier | LearnerName | None
Classifiers = tuple[Choice, Choice]


@dataclass
class Odds(Columns):
    margin: np.ndarray  # log-odds of fraud
    layer1: np.ndarray  # probability of being borderline
    layer2: np.ndarray  # probability of fraud, if borderline


@jit
def _multiply(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    against_first, against_second = np.exp(-first), np.exp(-second)
    against = against_first + against_second + against_first * against_second
    return -np.log(np.minimum(against + 1e-13, 1e13)), 1 / (1 + against_first), 1 / (1 + against_second)


def _thinned(rows: Rows, borderline: np.ndarray, rng: np.random.Generator) -> Rows:
    """Layer 1's rows. Its question is the simpler one, so the window's full detail is left to layer 2."""
    kind = borderline.astype(np.intp) + rows.target
    chance = np.minimum(1, THINNED / np.bincount(kind).clip(1))[kind]
    return Rows.of(rows, target=borderline, weight=rows.weight / chance)[rng.random(len(rows)) < chance]


class Layers:
    """With `settings.layers` off there is no layer 1, and every row is borderline."""

    space: Space
    typical: np.ndarray  # a legitimate row's features

    def __init__(self, settings: ModelSettings, classifiers: Classifiers = (None, None)) -> None:
        s = settings

        def layer(choice: Choice, learner: LearnerName, sampler: Sampler, cost: Cost, loss: Loss) -> Layer:
            focal = (
                Focal(s.focal_alpha, 1 - s.focal_alpha, float(s.focal_gamma)) if loss == "focal" else Focal()
            )
            return Layer(make_learner(learner if choice is None else choice, focal, s.seed), sampler, cost, s)

        first = s.layer1_learner or s.learner, s.layer1_sampler or s.sampler, s.layer1_cost or s.cost
        self.first = layer(classifiers[0], *first, s.layer1_loss or s.loss) if s.layers else None
        self.second = layer(classifiers[1], s.learner, s.sampler, s.cost, s.loss)
        self.clusters = Clusters(np.empty((0, 0)), np.empty(0, bool))

    def odds(self, features: np.ndarray, amount: np.ndarray) -> Odds:
        second = self.second.margin(features, amount)
        first = self.first.margin(features, amount) if self.first else second + np.inf
        return Odds(*_multiply(first, second))

    def contributions(self, features: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """By row and feature: how far the log-odds would fall if that feature alone were typical."""
        features = np.ascontiguousarray(features[:, : len(self.typical)])

        def margins(layer: Layer) -> np.ndarray:
            shifts = layer.learner.shifts(features, self.typical)
            return layer.margin(features, amount)[:, None] + np.column_stack([shifts, np.zeros(len(shifts))])

        second = margins(self.second)
        margin = _multiply(margins(self.first) if self.first else second + np.inf, second)[0]
        return margin[:, -1:] - margin[:, :-1]

    def successor(self) -> "Layers":
        """Layers to `fit` aside while these keep scoring and learning."""
        layers = copy(self)
        layers.first, layers.second = self.first and self.first.successor(), self.second.successor()
        return layers

    def fit(self, rows: Rows, features: Sequence[Feature], rng: np.random.Generator) -> None:
        edges = find_edges(rows.features, rows.target, rng)
        # Legitimate rows are drawn as the stream holds them, and frauds far more densely.
        order = np.argsort(rng.exponential(size=len(rows)) / rows.weight)
        sample = rows[
            np.concatenate([order[rows.target[order] == i][:most] for i, most in enumerate(CLUSTERED)])
        ]
        self.space = Space.fit(sample, edges)
        self.typical = np.sort(sample.features[~sample.target], axis=0)[(~sample.target).sum() // 2]
        if not self.first:
            return self.second.fit(rows, edges, self.space, features, rng)
        self.clusters = Clusters.fit(self.space.points(sample.features), sample.target)
        borderline = self._borderline(rows)
        with ThreadPoolExecutor(1, "refresh") as thread:
            second = thread.submit(
                self.second.fit, rows[borderline], edges, self.space, features, *rng.spawn(1)
            )
            self.first.fit(_thinned(rows, borderline, rng), edges, self.space, features, rng)
            return second.result()

    def learn(self, rows: Rows, rng: np.random.Generator) -> None:
        rows = Rows.of(rows, features=widen(rows.features, len(self.typical)))
        if self.first:
            borderline = self._borderline(rows)
            self.first.learn(Rows.of(rows, target=borderline), self.space, rng)
            rows = rows[borderline]
        if len(rows):
            self.second.learn(rows, self.space, rng)

    def _borderline(self, rows: Rows) -> np.ndarray:
        return rows.target | self.clusters.borderline(self.space.points(rows.features))

    def summary(self) -> StateDict:
        named = {"layer 1": self.first, "layer 2": self.second} if self.first else {"flat": self.second}
        return {
            "clusters": len(self.clusters.mixed),
            "mixed_clusters": int(self.clusters.mixed.sum()),
            "borderline_share": self.first.summary()["rare_share"] if self.first else 1.0,
            "layers": [{"name": name, **layer.summary()} for name, layer in named.items()],
        }

    def state(self) -> StateDict | None:
        layers = [layer.state() for layer in (self.first, self.second) if layer]
        if None in layers:
            return None
        return {"layers": layers, "space": self.space, "clusters": self.clusters, "typical": self.typical}

    def restore(self, state: StateDict) -> None:
        for layer, stored in zip(filter(None, (self.first, self.second)), state["layers"], strict=True):
            layer.restore(stored)
        self.space = Space(**state["space"])
        self.clusters = Clusters(**state["clusters"])
        self.typical = state["typical"]

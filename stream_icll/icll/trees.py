"""Boosted oblivious trees: the encoder whose leaves a layer's logistic regression weighs.

Every node at one depth of an oblivious tree asks the same question. A row's leaf is therefore six comparisons
read as a binary number, which vectorises; and the shared questions keep a few hundred frauds from overfitting.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_icll.columns import Columns
from stream_icll.icll.bins import BINS
from stream_icll.imbalance.losses import Focal, fill_slopes
from stream_icll.jit import jit

DEPTH = 6
LEAVES = 1 << DEPTH
DRAWN = 4_000  # rows on which a tree's splits are sought
BLOCK = 256  # rows scored together


@dataclass
class Trees(Columns):
    feature: np.ndarray  # by tree and depth
    threshold: np.ndarray
    value: np.ndarray  # by tree and leaf
    mass: np.ndarray  # the evidence behind each value: the loss's curvature, plus the ridge

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """By row and tree."""
        return _leaves(features, self.feature, self.threshold).T

    def margin(self, features: np.ndarray) -> np.ndarray:
        """Of each row of a matrix, or of one row as a float."""
        return (_margin if features.ndim == 2 else _row_margin)(
            features, self.feature, self.threshold, self.value
        )

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        """By row and feature: how the margin would move if that feature alone had the `other` row's value."""
        leaves = _leaves(np.vstack([features, other]), self.feature, self.threshold)
        return _shifts(leaves, self.feature, self.value, len(other))


def no_trees() -> Trees:
    return Trees(np.empty((0, DEPTH), np.int32), np.empty((0, DEPTH), np.float32), *np.empty((2, 0, LEAVES)))


@jit
def _leaves(features: np.ndarray, feature: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    by_column = np.ascontiguousarray(features.T)
    leaves = np.zeros((len(feature), len(features)), np.uint8)
    for tree in range(len(feature)):
        for depth in range(DEPTH):
            column, limit, bit = feature[tree, depth], threshold[tree, depth], np.uint8(1 << depth)
            for i in range(len(features)):
                leaves[tree, i] |= bit if by_column[column, i] > limit else np.uint8(0)
    return leaves


@jit
def _margin(
    features: np.ndarray, feature: np.ndarray, threshold: np.ndarray, value: np.ndarray
) -> np.ndarray:
    margin = np.zeros(len(features))
    for start in range(0, len(features), BLOCK):
        leaves = _leaves(features[start : start + BLOCK], feature, threshold)
        block = margin[start : start + BLOCK]
        for tree in range(len(feature)):
            for i in range(len(block)):
                block[i] += value[tree, leaves[tree, i]]
    return margin


@jit
def _row_margin(row: np.ndarray, feature: np.ndarray, threshold: np.ndarray, value: np.ndarray) -> Any:
    margin = 0.0
    for tree in range(len(feature)):
        leaf = 0
        for depth in range(DEPTH):
            leaf |= (row[np.uint32(feature[tree, depth])] > threshold[tree, depth]) << depth
        margin += value[tree, np.uint32(leaf)]
    return margin


@jit
def _shifts(leaves: np.ndarray, feature: np.ndarray, value: np.ndarray, width: int) -> np.ndarray:
    shifts = np.zeros((width, leaves.shape[1] - 1))
    for tree in range(len(feature)):
        for depth in range(DEPTH):
            asked = 0  # the depths that ask about this feature, as bits
            for each in range(DEPTH):
                asked |= (feature[tree, each] == feature[tree, depth]) << each
            if asked >> depth == 1:
                shift, values, other = shifts[feature[tree, depth]], value[tree], leaves[tree, -1] & asked
                for i in range(len(shift)):
                    shift[i] += values[np.uint8(leaves[tree, i] & ~asked | other)] - values[leaves[tree, i]]
    return shifts.T


@jit
def _best_split(histogram: np.ndarray, nodes: int, ridge: float) -> tuple[int, int]:
    """The column and edge that gain most over all nodes. `histogram` is cumulative along its bins."""
    width = histogram.shape[3]
    gain = np.zeros((BINS - 1, width), np.float32)
    tiny, penalty = np.float32(0), np.float32(ridge)
    for node in range(nodes):
        pull, mass = histogram[node, 0], histogram[node, 1]
        if mass[BINS - 1, 0] > 1e-3:
            for edge in range(BINS - 1):
                for c in range(width):
                    left, right = pull[edge, c], pull[BINS - 1, c] - pull[edge, c]
                    left_mass = max(mass[edge, c], tiny)
                    right_mass = max(mass[BINS - 1, c] - mass[edge, c], tiny)
                    merit = left * left / (left_mass + penalty) + right * right / (right_mass + penalty)
                    gain[edge, c] += merit
    edge, column = divmod(np.argmax(gain), width)
    return column, edge


@jit
def _grow(
    bins: np.ndarray, pull: np.ndarray, mass: np.ndarray, ridge: float, histogram: np.ndarray
) -> np.ndarray:
    """One tree's (column, edge) at each depth."""
    splits = np.empty((DEPTH, 2), np.int64)
    node, width = np.zeros(len(bins), np.int64), bins.shape[1]
    counted, above = np.arange(len(bins)), True
    for depth in range(DEPTH):
        # Only the smaller side of the last split is counted; the other is its parent less that.
        nodes, parents = 1 << depth, (1 << depth) >> 1
        histogram[parents:nodes] = 0
        for i in counted:
            sums = histogram[node[i] | parents]
            for c in range(width):
                sums[0, bins[i, c], c] += pull[i]
                sums[1, bins[i, c], c] += mass[i]
        for child in range(parents, nodes):
            for kind in range(2):
                sums = histogram[child, kind]
                for edge in range(1, BINS):
                    for c in range(width):
                        sums[edge, c] += sums[edge - 1, c]
        small, whole = histogram[parents:nodes].ravel(), histogram[:parents].ravel()
        for k in range(len(whole)):
            rest = whole[k] - small[k]
            whole[k], small[k] = (rest, small[k]) if above else (small[k], rest)
        column, edge = splits[depth] = _best_split(histogram, nodes, ridge)
        goes_up = bins[:, column] > edge
        node += goes_up * nodes
        above = 2 * goes_up.sum() < len(bins)
        counted = np.flatnonzero(goes_up == above)
    return splits


@jit
def boost(
    bins: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    odds: np.ndarray,
    loss: Focal,
    columns: np.ndarray,
    rate: float,
    ridge: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Add a tree for each row of `columns`, which it may split on. Returns `Trees`' fields, with bins as edges."""
    count, width = columns.shape
    feature, edges = np.empty((count, DEPTH), np.int32), np.empty((count, DEPTH), np.int32)
    value, evidence = np.empty((count, LEAVES)), np.full((count, LEAVES), ridge)
    by_column = np.ascontiguousarray(bins.T)
    histogram = np.empty((LEAVES // 2, 2, BINS, width), np.float32)
    pull, mass = np.empty(len(bins)), np.empty(len(bins))
    drawn_bins, drawn = np.empty((len(bins), width), np.uint8), np.empty((2, len(bins)), np.float32)
    for tree in range(count):
        fill_slopes(loss, target, odds, pull, mass)
        error = 1e-12
        for i in range(len(bins)):
            pull[i], mass[i] = -pull[i] * weight[i], mass[i] * weight[i]
            error += abs(pull[i])
        # Splits are sought on rows drawn in proportion to their error; most rows have next to none.
        size, certain, due = 0, error / min(len(bins), DRAWN), rng.random()
        for i in range(len(bins)):
            chance = min(1.0, abs(pull[i]) / certain)
            due += chance
            if due >= 1:
                for c in range(width):
                    drawn_bins[size, c] = bins[i, columns[tree, c]]
                drawn[0, size], drawn[1, size] = pull[i] / chance, mass[i] / chance
                size, due = size + 1, due - 1
        splits = _grow(drawn_bins[:size], drawn[0], drawn[1], ridge, histogram)
        leaf = np.zeros(len(bins), np.uint8)
        for depth in range(DEPTH):
            feature[tree, depth], edges[tree, depth] = columns[tree, splits[depth, 0]], splits[depth, 1]
            column, edge, bit = by_column[feature[tree, depth]], edges[tree, depth], np.uint8(1 << depth)
            for i in range(len(bins)):
                leaf[i] |= bit if column[i] > edge else np.uint8(0)
        pulls, masses = np.zeros(LEAVES), evidence[tree]
        for i in range(len(bins)):
            pulls[leaf[i]] += pull[i]
            masses[leaf[i]] += mass[i]
        value[tree] = rate * np.minimum(np.maximum(pulls / masses, -4), 4)
        factor = np.exp(value[tree])
        for i in range(len(bins)):
            odds[i] *= factor[leaf[i]]
    return feature, edges, value, evidence

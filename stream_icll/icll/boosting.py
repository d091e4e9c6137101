"""Gradient boosting of oblivious trees, on histograms of binned features.

A row's gradient and hessian are the two parts of one complex number, so that a single addition counts both. A
histogram of those is indexed by node, bin and column. Columns come last, so that the loops over them vectorise.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from stream_icll.icll.bins import BINS
from stream_icll.icll.trees import DEPTH, LEAVES, descend
from stream_icll.imbalance.losses import Focal, fill_derivatives
from stream_icll.jit import inner, jit

LEARNING_RATE = 0.1  # the usual shrinkage in gradient boosting
L2_PENALTY = 5.0  # added to each leaf's hessian, so that a leaf with few frauds stays near zero
MAX_NEWTON_STEP = 4.0  # a confident mistake has a gradient but next to no hessian, and would overshoot
# Rows on which a tree's splits are sought; enough, as most rows have next to no gradient.
SPLIT_SAMPLE = 4_000
MIN_NODE_HESSIAN = 1e-3  # a node with less is as good as empty, and is not worth scanning


class Grown(NamedTuple):
    """Trees on binned features."""

    feature: np.ndarray  # by tree and depth
    edge: np.ndarray  # by tree and depth: the last bin on the lower side
    value: np.ndarray  # by tree and leaf
    hessian: np.ndarray  # by tree and leaf


class _Rows(NamedTuple):
    """All that are fitted to. The last four change with each tree."""

    bins: np.ndarray
    by_column: np.ndarray  # the same, transposed
    target: np.ndarray
    weight: np.ndarray
    odds: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    leaf: np.ndarray


class _Search(NamedTuple):
    """Working space for finding a tree's splits."""

    bins: np.ndarray  # by sampled row, of the tree's own columns
    derivatives: np.ndarray  # by sampled row
    node: np.ndarray  # by sampled row
    counted: np.ndarray  # the sampled rows that go into the next histograms
    histogram: np.ndarray
    flat_histogram: np.ndarray  # the same memory, as a row of floats for each node
    gain: np.ndarray  # by bin and column


def boost(
    bins: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    odds: np.ndarray,
    loss: Focal,
    columns: np.ndarray,
    rng: np.random.Generator,
) -> Grown:
    """Grow a tree for each row of `columns`, which lists the features that it may split on.

    `odds` holds what the model so far gives each row, and is updated in place.
    """
    tree_count, width = columns.shape
    grown = Grown(
        feature=np.empty((tree_count, DEPTH), np.int32),
        edge=np.empty((tree_count, DEPTH), np.uint8),
        value=np.zeros((tree_count, LEAVES)),
        hessian=np.full((tree_count, LEAVES), L2_PENALTY),
    )
    rows = _Rows(
        bins,
        np.ascontiguousarray(bins.T),
        target,
        weight,
        odds,
        gradient=np.empty(len(bins)),
        hessian=np.empty(len(bins)),
        leaf=np.empty(len(bins), np.uint8),
    )
    histogram = np.empty((LEAVES // 2, BINS, width), np.complex64)
    search = _Search(
        bins=np.empty((len(bins), width), np.uint8),
        derivatives=np.empty(len(bins), np.complex64),
        node=np.empty(len(bins), np.uint32),
        counted=np.empty(len(bins), np.uint32),
        histogram=histogram,
        flat_histogram=histogram.reshape(len(histogram), -1).view(np.float32),
        gain=np.empty((BINS - 1, width), np.float32),
    )
    _grow(rows, loss, columns.astype(np.uint32), rng.random((tree_count,)), search, grown)
    return grown


@jit
def _grow(
    rows: _Rows, loss: Focal, columns: np.ndarray, draws: np.ndarray, search: _Search, grown: Grown
) -> None:
    for tree in range(len(columns)):
        fill_derivatives(loss, rows.target, rows.odds, rows.gradient, rows.hessian)
        size = _draw_sample(rows, columns[tree], draws[tree], search)
        counted = size
        upper_is_counted = size > 0  # not a constant, for which the next call would be compiled twice
        for depth in range(DEPTH):
            nodes = 1 << depth
            _fill_histograms(search, counted, nodes, upper_is_counted)
            column, edge = _best_split(search.histogram, nodes, search.gain)
            grown.feature[tree, depth] = columns[tree, column]
            grown.edge[tree, depth] = edge
            counted, upper_is_counted = _split(search, size, nodes, column, edge)
        _fit_leaves(rows, grown.feature[tree], grown.edge[tree], grown.value[tree], grown.hessian[tree])


@inner
def _draw_sample(rows: _Rows, columns: np.ndarray, draw: float, search: _Search) -> int:
    """Weigh the derivatives, and sample rows systematically by the size of their gradients. Returns how many.

    Their derivatives are scaled up to stand for the rows left out.
    """
    bins, _, _, weight, _, gradient, hessian, _ = rows
    sample_bins, derivatives, node, counted = search[:4]
    total_gradient = 1e-12  # never zero, since it is divided by
    for i in range(len(bins)):
        gradient[i] *= weight[i]
        hessian[i] *= weight[i]
        total_gradient += abs(gradient[i])

    certain_gradient = total_gradient / min(len(bins), SPLIT_SAMPLE)
    accumulated = draw
    size = 0
    for i in range(len(bins)):
        inclusion_probability = min(1.0, abs(gradient[i]) / certain_gradient)
        accumulated += inclusion_probability
        if accumulated >= 1:
            accumulated -= 1
            at = np.uint32(size)
            for c in range(len(columns)):
                sample_bins[at, c] = bins[i, columns[c]]
            derivatives[at] = complex(gradient[i] / inclusion_probability, hessian[i] / inclusion_probability)
            node[at] = 0
            counted[at] = at
            size += 1
    return size


@inner
def _fill_histograms(search: _Search, count: int, nodes: int, upper_is_counted: bool) -> None:
    """Those of one depth, cumulative along their bins, from their parents'.

    A split leaves each lower child with its parent's number, and numbers the upper children after those. Only the rows
    on the smaller side are counted, since the other side's histogram is the parent's less that.
    """
    bins, derivatives, node, counted, histogram, flat_histogram, _ = search
    width = bins.shape[1]
    parents = nodes >> 1

    # Count into the upper children's places, whichever side it is.
    for child in range(parents, nodes):
        for k in range(flat_histogram.shape[1]):
            flat_histogram[np.uint32(child), k] = 0
    for at in range(count):
        i = counted[at]
        own = np.uint32(node[i] | parents)
        derivative = derivatives[i]
        for c in range(width):
            histogram[own, bins[i, c], c] += derivative

    for child in range(parents, nodes):
        upper = flat_histogram[child]
        for b in range(1, BINS):
            previous = upper[(b - 1) * 2 * width :]
            current = upper[b * 2 * width :]
            for k in range(2 * width):
                current[k] += previous[k]
        if parents:
            lower = flat_histogram[child - parents]
            for k in range(len(lower)):
                of_counted = upper[k]
                of_rest = lower[k] - of_counted
                lower[k] = of_rest if upper_is_counted else of_counted
                upper[k] = of_counted if upper_is_counted else of_rest


@inner
def _best_split(histogram: np.ndarray, nodes: int, gain: np.ndarray) -> tuple[int, int]:
    """The column and edge that gain most over all nodes."""
    width = histogram.shape[2]
    for edge in range(BINS - 1):
        for c in range(width):
            gain[edge, c] = 0
    # As float32, or the whole loop would be worked in float64.
    zero = np.float32(0)
    penalty = np.float32(L2_PENALTY)
    for node in range(nodes):
        if histogram[node, BINS - 1, 0].imag > MIN_NODE_HESSIAN:
            for edge in range(BINS - 1):
                for c in range(width):
                    lower = histogram[node, edge, c]
                    upper = histogram[node, BINS - 1, c] - lower
                    # Subtracting histograms can round a hessian to below zero.
                    lower_hessian = max(lower.imag, zero) + penalty
                    upper_hessian = max(upper.imag, zero) + penalty
                    gain[edge, c] += (
                        lower.real * lower.real / lower_hessian + upper.real * upper.real / upper_hessian
                    )

    best = (0, 0)
    best_gain = gain[0, 0]
    for edge in range(BINS - 1):
        for c in range(width):
            if gain[edge, c] > best_gain:
                best = (c, edge)
                best_gain = gain[edge, c]
    return best


@inner
def _split(search: _Search, size: int, nodes: int, column: int, edge: int) -> tuple[int, bool]:
    """Move the sampled rows down, and list those on the smaller side. Returns how many, and whether it is the upper."""
    bins = search.bins
    node = search.node
    counted = search.counted
    going_up = 0
    for i in range(size):
        goes_up = bins[i, np.uint32(column)] > edge
        node[i] += goes_up * nodes
        going_up += goes_up
    upper_is_counted = 2 * going_up < size
    count = 0
    for i in range(size):
        counted[np.uint32(count)] = i
        count += (node[i] >= nodes) == upper_is_counted
    return count, upper_is_counted


@inner
def _fit_leaves(
    rows: _Rows, feature: np.ndarray, edge: np.ndarray, value: np.ndarray, hessians: np.ndarray
) -> None:
    """One tree's values, from all the rows, whose odds then take them in."""
    _, by_column, _, _, odds, gradient, hessian, leaf = rows
    descend(by_column, feature, edge, leaf)
    for i in range(len(leaf)):
        value[leaf[i]] -= gradient[i]
        hessians[leaf[i]] += hessian[i]
    factor = np.empty(LEAVES)
    for each in range(LEAVES):
        newton_step = min(max(value[each] / hessians[each], -MAX_NEWTON_STEP), MAX_NEWTON_STEP)
        value[each] = LEARNING_RATE * newton_step
        factor[each] = exp(value[each])
    for i in range(len(leaf)):
        odds[i] *= factor[leaf[i]]

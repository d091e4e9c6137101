"""Gradient boosting of oblivious trees, on histograms of binned features.

A histogram is indexed by node, GRADIENT or HESSIAN, bin and column. Columns come last, so that the loops over them
vectorise.
"""

import numpy as np

from stream_icll.icll.bins import BINS
from stream_icll.icll.trees import DEPTH, LEAVES
from stream_icll.imbalance.losses import Focal, fill_derivatives
from stream_icll.jit import jit

LEARNING_RATE = 0.1  # the usual shrinkage in gradient boosting
L2_PENALTY = 5.0  # added to each leaf's hessian, so that a leaf with few frauds stays near zero
MAX_NEWTON_STEP = 4  # a confident mistake has a gradient but next to no hessian, and would overshoot
# Rows on which a tree's splits are sought; enough, as most rows have next to no gradient.
SPLIT_SAMPLE = 4_000
MIN_NODE_HESSIAN = 1e-3  # a node with less is as good as empty, and is not worth scanning

GRADIENT = 0
HESSIAN = 1


@jit
def boost(
    bins: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    odds: np.ndarray,
    loss: Focal,
    columns: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow a tree for each row of `columns`, which lists the features that it may split on.

    `odds` holds what the model so far gives each row, and is updated in place. Returns each split's feature and bin
    edge, by tree and depth; and each leaf's value and hessian, by tree and leaf.
    """
    tree_count, width = columns.shape
    feature = np.empty((tree_count, DEPTH), np.int32)
    edge = np.empty((tree_count, DEPTH), np.int32)
    leaf_value = np.empty((tree_count, LEAVES))
    leaf_hessian = np.full((tree_count, LEAVES), L2_PENALTY)

    by_column = np.ascontiguousarray(bins.T)
    # Working space, which every tree uses in turn.
    gradient = np.empty(len(bins))
    hessian = np.empty(len(bins))
    sample_bins = np.empty((len(bins), width), np.uint8)
    sample = np.empty((2, len(bins)), np.float32)
    histogram = np.empty((LEAVES // 2, 2, BINS, width), np.float32)

    for tree in range(tree_count):
        fill_derivatives(loss, target, odds, gradient, hessian)
        total_gradient = 1e-12  # never zero, since it is divided by
        for i in range(len(bins)):
            gradient[i] *= weight[i]
            hessian[i] *= weight[i]
            total_gradient += abs(gradient[i])

        size = _draw_sample(bins, columns[tree], gradient, hessian, total_gradient, rng, sample_bins, sample)
        splits = _find_splits(sample_bins[:size], sample[GRADIENT], sample[HESSIAN], histogram)
        for depth in range(DEPTH):
            feature[tree, depth] = columns[tree, splits[depth, 0]]
            edge[tree, depth] = splits[depth, 1]

        # The leaves' values come from all the rows.
        leaf = _binned_leaves(by_column, feature[tree], edge[tree])
        negative_gradients = np.zeros(LEAVES)
        hessians = leaf_hessian[tree]
        for i in range(len(bins)):
            negative_gradients[leaf[i]] -= gradient[i]
            hessians[leaf[i]] += hessian[i]
        step = np.minimum(np.maximum(negative_gradients / hessians, -MAX_NEWTON_STEP), MAX_NEWTON_STEP)
        leaf_value[tree] = LEARNING_RATE * step

        factor = np.exp(leaf_value[tree])
        for i in range(len(bins)):
            odds[i] *= factor[leaf[i]]
    return feature, edge, leaf_value, leaf_hessian


@jit
def _draw_sample(
    bins: np.ndarray,
    columns: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    total_gradient: float,
    rng: np.random.Generator,
    sample_bins: np.ndarray,
    sample: np.ndarray,
) -> int:
    """Systematic sampling of rows in proportion to the size of their gradients. Returns how many were drawn.

    Their bins go to `sample_bins`, and their derivatives to `sample`, scaled up to stand for the rows left out.
    """
    certain_gradient = total_gradient / min(len(bins), SPLIT_SAMPLE)
    accumulated = rng.random()
    size = 0
    for i in range(len(bins)):
        inclusion_probability = min(1.0, abs(gradient[i]) / certain_gradient)
        accumulated += inclusion_probability
        if accumulated >= 1:
            for c in range(len(columns)):
                sample_bins[size, c] = bins[i, columns[c]]
            sample[GRADIENT, size] = gradient[i] / inclusion_probability
            sample[HESSIAN, size] = hessian[i] / inclusion_probability
            size += 1
            accumulated -= 1
    return size


@jit
def _find_splits(
    bins: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, histogram: np.ndarray
) -> np.ndarray:
    """One tree's (column, edge) at each depth.

    A split leaves each lower child with its parent's number, and numbers the upper children after those. Only the rows
    on the smaller side are counted, since the other side's histogram is the parent's less that.
    """
    width = bins.shape[1]
    splits = np.empty((DEPTH, 2), np.int64)
    node = np.zeros(len(bins), np.int64)
    counted_rows = np.arange(len(bins))
    upper_is_counted = True
    for depth in range(DEPTH):
        nodes = 1 << depth
        parents = nodes >> 1

        # Count into the upper children's places, whichever side it is, and accumulate along the bins.
        histogram[parents:nodes] = 0
        for i in counted_rows:
            sums = histogram[node[i] | parents]
            for c in range(width):
                sums[GRADIENT, bins[i, c], c] += gradient[i]
                sums[HESSIAN, bins[i, c], c] += hessian[i]
        for child in range(parents, nodes):
            for derivative in range(2):
                by_bin = histogram[child, derivative]
                for b in range(1, BINS):
                    for c in range(width):
                        by_bin[b, c] += by_bin[b - 1, c]

        # Subtract from the parents, and put each side in its own place.
        lower = histogram[:parents].ravel()
        upper = histogram[parents:nodes].ravel()
        for k in range(len(lower)):
            counted = upper[k]
            rest = lower[k] - counted
            lower[k] = rest if upper_is_counted else counted
            upper[k] = counted if upper_is_counted else rest

        column, edge = _best_split(histogram, nodes)
        splits[depth, 0] = column
        splits[depth, 1] = edge
        goes_up = bins[:, column] > edge
        node += goes_up * nodes
        upper_is_counted = 2 * goes_up.sum() < len(bins)
        counted_rows = np.flatnonzero(goes_up == upper_is_counted)
    return splits


@jit
def _best_split(histogram: np.ndarray, nodes: int) -> tuple[int, int]:
    """The column and edge that gain most over all nodes. `histogram` is cumulative along its bins."""
    width = histogram.shape[3]
    gain = np.zeros((BINS - 1, width), np.float32)
    # As float32, or the whole loop would be worked in float64.
    zero = np.float32(0)
    penalty = np.float32(L2_PENALTY)
    for node in range(nodes):
        gradient = histogram[node, GRADIENT]
        hessian = histogram[node, HESSIAN]
        if hessian[BINS - 1, 0] > MIN_NODE_HESSIAN:
            for edge in range(BINS - 1):
                for c in range(width):
                    lower = gradient[edge, c]
                    upper = gradient[BINS - 1, c] - lower
                    # Subtracting histograms can round a hessian to below zero.
                    lower_hessian = max(hessian[edge, c], zero) + penalty
                    upper_hessian = max(hessian[BINS - 1, c] - hessian[edge, c], zero) + penalty
                    gain[edge, c] += lower * lower / lower_hessian + upper * upper / upper_hessian
    edge, column = divmod(np.argmax(gain), width)
    return column, edge


@jit
def _binned_leaves(by_column: np.ndarray, feature: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """Each row's leaf in one tree, from bins by column and row."""
    leaf = np.zeros(by_column.shape[1], np.uint8)
    for depth in range(DEPTH):
        column = by_column[feature[depth]]
        limit = edge[depth]
        bit = np.uint8(1 << depth)
        for i in range(len(leaf)):
            leaf[i] |= bit if column[i] > limit else np.uint8(0)
    return leaf

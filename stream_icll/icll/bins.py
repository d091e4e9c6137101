"""Features as small ranks, which trees split on and which no outlier or missing value can upset."""

import numpy as np

from stream_icll.jit import jit

BINS = 64


def find_edges(features: np.ndarray, rare: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each feature's bin edges, padded with infinity. Bin 0 holds missing values.

    Edges are quantiles of a sample in which the rare class weighs as much as the rest: decisions are made there.
    """
    halves = [rng.choice(rows, 1_000) for rows in (np.flatnonzero(rare), np.flatnonzero(~rare)) if len(rows)]
    return _edges(np.sort(features[np.concatenate(halves)].T))


@jit
def _edges(ordered: np.ndarray) -> np.ndarray:
    edges = np.full((len(ordered), BINS), np.inf, np.float32)
    for column, values in enumerate(ordered):
        edges[column, 0], count, present = -np.inf, 1, np.sum(~np.isnan(values))
        # After a value that fills several bins, the remaining ones are spread over what is left.
        filled = 0
        for i in range(1, present):
            if values[i] > values[i - 1] and (i - filled) * (BINS - count) >= (present - filled) * 0.9:
                if count < BINS - 1:
                    middle = np.float32(values[i - 1] / 2 + values[i] / 2)
                    edges[column, count] = middle if middle < values[i] else values[i - 1]
                count, filled = count + 1, i
    return edges


@jit
def to_bins(features: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its feature's edges each value exceeds."""
    bins = np.empty((len(features), len(edges)), np.uint8)
    for i in range(len(features)):
        for column in range(len(edges)):
            value, below = features[i, column], np.int32(0)
            for edge in range(BINS):  # this vectorises, and so beats a binary search
                below = np.int32(below + (value > edges[column, edge]))
            bins[i, column] = below
    return bins

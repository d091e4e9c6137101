"""Features as small ranks, which trees split on and which no outlier or missing value can upset."""

import numpy as np
from scipy.special import ndtr

from stream_icll.jit import jit

BINS = 64  # fits in a byte, and keeps small the histograms that every split has to scan
SAMPLE_PER_CLASS = 1_000  # about 30 rows to a bin in all, and quick to sort
MIN_FILL = 0.9  # of an even share; bins end only between distinct values, so they tend to run over
_SEARCH_STEPS = BINS.bit_length() - 1
_TAIL_QUANTILES = ndtr(np.linspace(-3.7, 3.7, BINS - 2))


def find_edges(features: np.ndarray, rare: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each feature's bin edges, padded with infinity. Bin 0 holds missing values.

    Edges are quantiles of a sample in which the rare class weighs as much as the rest: decisions are made there.
    """
    classes = (np.flatnonzero(rare), np.flatnonzero(~rare))
    sample = np.concatenate([rng.choice(members, SAMPLE_PER_CLASS) for members in classes if len(members)])
    ordered, present = _sorted_columns(features[sample])
    edges = np.full((len(ordered), BINS), np.inf, np.float32)
    _fill_edges(ordered, present, edges)
    return edges


def find_tail_edges(features: np.ndarray) -> np.ndarray:
    """The same, at quantiles that are evenly spaced as normal scores are, and so resolve the tails."""
    edges = np.full((features.shape[1], BINS), np.inf, np.float32)
    edges[:, 0] = -np.inf
    edges[:, 1:-1] = quantiles(features, _TAIL_QUANTILES)
    return edges


def quantiles(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """By feature and share: a value that occurs, or infinity if all are missing."""
    ordered, present = _sorted_columns(features)
    values = np.take_along_axis(ordered, (shares * present[:, None]).astype(np.intp), axis=1)
    return np.ascontiguousarray(np.where(np.isnan(values), np.float32(np.inf), values))


def _sorted_columns(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By feature: its values in order, the missing ones last; and how many are not missing."""
    ordered = np.sort(np.ascontiguousarray(features.T))
    return ordered, np.count_nonzero(~np.isnan(ordered), axis=1)


@jit
def _fill_edges(sorted_columns: np.ndarray, present_counts: np.ndarray, edges: np.ndarray) -> None:
    for column, values in enumerate(sorted_columns):
        edges[column, 0] = -np.inf
        edge_count = 1
        present = present_counts[column]
        bin_start = 0
        for i in range(1, present):
            # After a value that fills several bins, the remaining ones are spread over what is left.
            is_full = (i - bin_start) * (BINS - edge_count) >= (present - bin_start) * MIN_FILL
            if values[i] > values[i - 1] and is_full:
                if edge_count < BINS - 1:
                    middle = np.float32(values[i - 1] / 2 + values[i] / 2)
                    # The middle of two adjacent floats may round up, and then would not part them.
                    edges[column, edge_count] = middle if middle < values[i] else values[i - 1]
                edge_count += 1
                bin_start = i


def to_bins(features: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its feature's edges each value exceeds."""
    bins = np.empty((len(features), len(edges)), np.uint8)
    _search(features, edges, bins)
    return bins


@jit
def _search(features: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """A binary search without branches, so that the CPU works on many values at once."""
    for i in range(len(features)):
        for column in range(len(edges)):
            value = features[i, column]
            exceeded = np.uint64(0)
            for halvings in range(1, _SEARCH_STEPS + 1):
                step = np.uint64(BINS >> halvings)
                exceeded += step * np.uint64(value > edges[column, exceeded + step - np.uint64(1)])
            bins[i, column] = exceeded

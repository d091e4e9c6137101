"""The compiled loops, against plain numpy."""

import numpy as np
import pytest

from stream_icll.hashtable import NO_ROW, HashTable
from stream_icll.icll.bins import find_edges, to_bins
from stream_icll.icll.trees import DEPTH, LEAVES, Trees

SEEDS = range(5)


def features(rng, rows):
    values = rng.normal(size=(rows, 6)).round(2).astype(np.float32)
    odd = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0]), values.shape)
    return np.where(rng.random(values.shape) < 0.2, odd, values)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bin_counts_the_edges_below_its_value(seed):
    rng = np.random.default_rng(seed)
    values = features(rng, 2_000)
    edges = find_edges(values, rng.random(len(values)) < 0.1, rng)
    assert np.array_equal(to_bins(values, edges), (values[:, :, None] > edges).sum(axis=2))


@pytest.mark.parametrize("rows", [0, 1, 7, 8, 600])
def test_trees_give_one_margin_however_many_rows_are_scored(rows):
    rng = np.random.default_rng(rows)
    value = rng.normal(size=(9, LEAVES))
    trees = Trees(rng.integers(6, size=(9, DEPTH), dtype=np.int32), features(rng, 9), value, value)
    values = features(rng, rows)
    leaves = (values[:, trees.feature] > trees.threshold) @ (1 << np.arange(DEPTH))
    assert np.array_equal(trees.leaves(values), leaves)
    assert trees.margin(values) == pytest.approx(value[np.arange(9), leaves].sum(axis=1))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hash_table_agrees_with_a_dict_when_keys_collide(seed):
    rng = np.random.default_rng(seed)
    table = HashTable(blank=np.zeros(1))
    rows = {0: NO_ROW}
    for _ in range(20):
        keys = rng.integers(300, size=50).astype(np.uint64) << np.uint64(5)
        assert table.find(keys).tolist() == [rows.get(key, NO_ROW) for key in keys.tolist()]
        assert table.add(keys).tolist() == [rows.setdefault(key, len(rows) - 1) for key in keys.tolist()]

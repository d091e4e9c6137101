"""Leaf-wise trees, for streams that have many frauds and hide them in combinations of many columns.

LightGBM grows them. They are then kept as plain arrays, and scored here.
"""

from dataclasses import dataclass, field
from math import log
from typing import Self

import numpy as np

from stream_icll.columns import Columns
from stream_icll.icll.bins import BINS, to_bins
from stream_icll.icll.trees import BLOCK_ROWS
from stream_icll.imbalance.losses import LOG_LOSS
from stream_icll.imbalance.samplers import Rows
from stream_icll.jit import jit
from stream_icll.serialization import StateDict

TREES_PER_GENERATION = 40
GENERATIONS = 8
FADE = 0.8
MOST_LEAVES = 127
FRAUDS_PER_LEAF = 25
RARE_SHARE = 0.2  # of the weight that they are fitted to
SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "lambda_l2": 5,
    "min_data_in_leaf": 20,
    "feature_fraction": 0.35,
    "max_bin": BINS,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
LEAF = -1  # in place of a node's feature


@dataclass
class Nodes(Columns):
    """Trees as one table. A node's lower child is so many rows further on, and its upper child is the next."""

    feature: np.ndarray
    threshold: np.ndarray  # a row goes to the upper child if it is above this, and so never if it is missing
    lower: np.ndarray
    value: np.ndarray  # of a leaf


@dataclass
class DeepTrees:
    """A generation is added at a time, on top of the faded older ones. No array is ever changed in place."""

    nodes: Nodes
    roots: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    intercept: float = 0.0

    @classmethod
    def empty(cls) -> Self:
        return cls(Nodes(*(np.empty(0, kind) for kind in ("i4", "f4", "i4", "f4"))))

    def margin(self, features: np.ndarray) -> np.ndarray:
        nodes = self.nodes
        sums = np.full(len(features), self.intercept)
        _add_leaves(features, self.roots, nodes.feature, nodes.threshold, nodes.lower, nodes.value, sums)
        return sums

    def grown(self, rows: Rows, edges: np.ndarray, rng: np.random.Generator) -> "DeepTrees":
        import lightgbm

        older = self._faded()
        common, rare = rows.totals()
        gain = min(1.0, rare / common * (1 - RARE_SHARE) / RARE_SHARE)
        weight = np.where(rows.target, rows.weight, rows.weight * gain) / rows.weight[rows.target].mean()
        margin = older.margin(rows.features)
        intercept = LOG_LOSS.best_intercept(rows.target, margin, weight)

        leaves = int(np.clip(rows.target.sum() / FRAUDS_PER_LEAF, 8, MOST_LEAVES))
        settings = SETTINGS | {"num_leaves": leaves, "seed": int(rng.integers(2**31))}
        bins = to_bins(rows.features, edges).astype(np.float32)
        # A table with each bin once spares LightGBM finding the bins of all the rows.
        every_bin = np.arange(BINS, dtype=np.float32)[:, None].repeat(len(edges), axis=1)
        reference = lightgbm.Dataset(every_bin, params=settings)
        data = lightgbm.Dataset(
            bins, rows.target, reference, weight, init_score=margin + intercept, params=settings
        )
        count = TREES_PER_GENERATION if len(older.roots) else 2 * TREES_PER_GENERATION
        dumped = lightgbm.train(settings, data, count, keep_training_booster=True).dump_model()
        trees = [_as_nodes(tree["tree_structure"], edges) for tree in dumped["tree_info"]]

        sizes = np.array([len(older.nodes), *map(len, trees)])
        roots = np.append(older.roots, sizes.cumsum()[:-1])
        return DeepTrees(Nodes.concat([older.nodes, *trees]), roots, intercept + log(gain))

    def _faded(self) -> "DeepTrees":
        roots = self.roots[-TREES_PER_GENERATION * (GENERATIONS - 1) :]
        start = roots[0] if len(roots) else 0
        nodes = self.nodes[start:]
        return DeepTrees(Nodes.of(nodes, value=nodes.value * np.float32(FADE)), roots - start)

    def state(self) -> StateDict:
        return {"nodes": self.nodes.flat(), "roots": self.roots, "intercept": self.intercept}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        return cls(Nodes.from_flat(state["nodes"]), state["roots"], state["intercept"])


def _as_nodes(root: StateDict, edges: np.ndarray) -> Nodes:
    """From a tree that LightGBM has dumped, whose thresholds lie between bins."""
    queue = [root]
    rows = []
    for at, node in enumerate(queue):
        if "leaf_value" in node:
            rows.append((LEAF, 0.0, 0, node["leaf_value"]))
            continue
        feature = node["split_feature"]
        rows.append((feature, edges[feature, int(node["threshold"])], len(queue) - at, 0.0))
        queue += [node["left_child"], node["right_child"]]
    kinds = [column.dtype for column in DeepTrees.empty().nodes.flat().values()]
    return Nodes(
        *(np.array(column, kind) for column, kind in zip(zip(*rows, strict=True), kinds, strict=True))
    )


@jit
def _add_leaves(
    features: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    lower: np.ndarray,
    value: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A block of rows goes down a tree together, level by level. That leaves no branch for the CPU to mispredict."""
    node = np.empty(BLOCK_ROWS, np.uint32)  # by row
    descending = np.empty(BLOCK_ROWS, np.uint32)  # the rows that have not reached a leaf
    for start in range(0, len(features), BLOCK_ROWS):
        block = features[start : start + BLOCK_ROWS]
        block_sums = sums[start : start + BLOCK_ROWS]
        for root in roots:
            for i in range(len(block)):
                node[i] = root
                descending[i] = i
            count = len(block) if feature[root] != LEAF else 0
            while count:
                still = np.uint32(0)
                for k in range(count):
                    row = descending[k]
                    at = node[row]
                    at = np.uint32(at + lower[at] + (block[row, np.uint32(feature[at])] > threshold[at]))
                    node[row] = at
                    descending[still] = row
                    still = np.uint32(still + (feature[at] != LEAF))
                count = int(still)
            for i in range(len(block)):
                block_sums[i] += value[node[i]]

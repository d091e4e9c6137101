"""Oblivious trees, which `boosting` grows.

Every node at one depth of an oblivious tree asks the same question. A row's leaf is therefore six comparisons
read as a binary number, which vectorises; and the shared questions keep a few hundred frauds from overfitting.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stream_icll.columns import Columns
from stream_icll.jit import inner, jit
from stream_icll.serialization import StateDict

DEPTH = 6  # a leaf's number must fit in a byte, and each further level halves the rows that a leaf has
LEAVES = 1 << DEPTH
BLOCK_ROWS = 256  # scored together: few enough to stay in the CPU's cache while every tree passes
FEW_ROWS = 8  # are quicker one by one


@dataclass
class Trees(Columns):
    """An ensemble as a table with a row for each tree, oldest first. Its margin is the sum of a row's leaf values."""

    feature: np.ndarray  # by tree and depth
    threshold: np.ndarray  # by tree and depth; a feature above it sets that depth's bit of the leaf's number
    value: np.ndarray  # by tree and leaf
    hessian: np.ndarray  # by tree and leaf: the sum over the rows that it has seen, plus the L2 penalty

    @classmethod
    def empty(cls) -> Self:
        return cls(
            feature=np.empty((0, DEPTH), np.int32),
            threshold=np.empty((0, DEPTH), np.float32),
            value=np.empty((0, LEAVES)),
            hessian=np.empty((0, LEAVES)),
        )

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """By row and tree: the leaf that the row falls in."""
        leaves = np.empty((len(self), len(features)), np.uint8)
        _leaves(np.ascontiguousarray(features), self.feature, self.threshold, leaves)
        return leaves.T

    def margin(self, features: np.ndarray) -> np.ndarray:
        """Of each row of a matrix, or of one row as a float."""
        if features.ndim == 1:
            return _row_margin(features, self.feature, self.threshold, self.value)
        margin = np.zeros(len(features))
        _add_margins(features, self.feature, self.threshold, self.value, margin)
        return margin

    def shifts(self, features: np.ndarray, other: np.ndarray) -> np.ndarray:
        """By row and feature: how the margin would move if that feature alone had the `other` row's value."""
        shifts = np.zeros((len(other), len(features)))
        _add_shifts(self.leaves(np.vstack([features, other])).T, self.feature, self.value, shifts)
        return shifts.T

    def state(self) -> StateDict:
        """Copies, because learning goes on to change the leaves in place."""
        return {
            "feature": self.feature.copy(),
            "threshold": self.threshold.copy(),
            "value": self.value.copy(),
            "mass": self.hessian.copy(),
        }

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        return cls(
            feature=state["feature"],
            threshold=state["threshold"],
            value=state["value"],
            hessian=state["mass"],
        )


@inner
def _by_column(rows: np.ndarray) -> np.ndarray:
    columns = np.empty((rows.shape[1], len(rows)), rows.dtype)
    for column in range(len(columns)):
        for i in range(len(rows)):
            columns[column, i] = rows[i, column]
    return columns


@inner
def descend(by_column: np.ndarray, feature: np.ndarray, threshold: np.ndarray, leaves: np.ndarray) -> None:
    """Write each row's leaf in one tree. The inner loop runs along the rows, to vectorise."""
    for i in range(len(leaves)):
        leaves[i] = 0
    for depth in range(DEPTH):
        column = by_column[feature[depth]]
        limit = threshold[depth]
        bit = np.uint8(1 << depth)
        for i in range(len(leaves)):
            leaves[i] |= bit if column[i] > limit else np.uint8(0)


@jit
def _leaves(features: np.ndarray, feature: np.ndarray, threshold: np.ndarray, leaves: np.ndarray) -> None:
    """By tree and row."""
    by_column = _by_column(features)
    for tree in range(len(feature)):
        descend(by_column, feature[tree], threshold[tree], leaves[tree])


@jit
def _add_margins(
    features: np.ndarray, feature: np.ndarray, threshold: np.ndarray, value: np.ndarray, margin: np.ndarray
) -> None:
    if len(features) < FEW_ROWS or not len(feature):
        for i in range(len(features)):
            margin[i] += _row_margin(features[i], feature, threshold, value)
        return
    for start in range(0, len(features), BLOCK_ROWS):
        by_column = _by_column(features[start : start + BLOCK_ROWS])
        block = margin[start : start + BLOCK_ROWS]
        leaves = np.empty(len(block), np.uint8)
        for tree in range(len(feature)):
            descend(by_column, feature[tree], threshold[tree], leaves)
            for i in range(len(block)):
                block[i] += value[tree, leaves[i]]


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
def _add_shifts(leaves: np.ndarray, feature: np.ndarray, value: np.ndarray, shifts: np.ndarray) -> None:
    """`leaves` is by tree and row, with the other row last. Taking its value of a feature is taking those bits."""
    for tree in range(len(feature)):
        for depth in range(DEPTH):
            mask = 0  # the depths that ask about this feature, as bits
            for each in range(DEPTH):
                mask |= (feature[tree, each] == feature[tree, depth]) << each
            if mask >> depth == 1:  # the deepest of them, so that the feature is counted once
                shift = shifts[feature[tree, depth]]
                values = value[tree]
                other_bits = leaves[tree, -1] & mask
                for i in range(len(shift)):
                    leaf = leaves[tree, i]
                    shift[i] += values[np.uint8(leaf & ~mask | other_bits)] - values[leaf]

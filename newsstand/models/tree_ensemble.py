"""LightGBM's trees, evaluated for all candidates at once (QuickScorer, Lucchese et al. 2015).

LightGBM traverses each tree for each row, which would be half the cost of a feed. Here every split
is tested on every row without branching, which the compiler vectorizes. A split that sends a row
right eliminates the leaves of its left subtree, and the row's leaf is the leftmost that remains.
"""

from typing import NamedTuple

import numpy as np

from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.numeric.bit_counts import count_trailing_zeros
from newsstand.numeric.jit import jit_compile

_ROW_MULTIPLE = 16


class TreeEnsemble(NamedTuple):
    """Boosted trees as arrays, each with one row per tree."""

    features: IntArray
    thresholds: FloatArray
    leaf_bitmasks: IntArray
    """For each split, one bit per leaf: set if a row that goes right can still reach the leaf."""
    leaf_values: FloatArray
    """In left-to-right leaf order."""

    @classmethod
    def parse(cls, text: str) -> "TreeEnsemble":
        """Return the ensemble in LightGBM's text format; features must be numeric and present."""
        blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
        trees = [
            dict(line.split("=") for line in block.splitlines() if "=" in line) for block in blocks
        ]
        leaf_count = max(int(tree["num_leaves"]) for tree in trees)
        split_shape = len(trees), leaf_count - 1
        ensemble = cls(
            np.zeros(split_shape, np.uint32),
            np.full(split_shape, np.inf, np.float32),
            np.zeros(split_shape, np.uint32 if leaf_count <= 32 else np.uint64),
            np.zeros((len(trees), leaf_count)),
        )
        for index, tree in enumerate(trees):
            ensemble._load_tree(index, {name: values.split() for name, values in tree.items()})
        return ensemble

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the scores, shape (row_count,), of `features`, shape (row_count, column_count)."""
        row_count, column_count = features.shape
        # A remainder of rows that fills no vector register takes longer than the padding.
        columns = np.zeros((column_count, row_count + -row_count % _ROW_MULTIPLE), np.float32)
        columns[:, :row_count] = features.T
        return _compute_scores(columns, *self)[:row_count]

    def _load_tree(self, index: int, tree: dict[str, list[str]]) -> None:
        all_leaves = np.iinfo(self.leaf_bitmasks.dtype).max

        def assign_leaf_indices(node: int, first_leaf: int) -> int:
            if node < 0:  # LightGBM encodes leaf n as ~n.
                self.leaf_values[index, first_leaf] = float(tree["leaf_value"][~node])
                return first_leaf + 1
            first_right_leaf = assign_leaf_indices(int(tree["left_child"][node]), first_leaf)
            self.leaf_bitmasks[index, node] = all_leaves ^ (2**first_right_leaf - 2**first_leaf)
            return assign_leaf_indices(int(tree["right_child"][node]), first_right_leaf)

        exact_thresholds = np.array(tree["threshold"], np.float64)
        assign_leaf_indices(0 if len(exact_thresholds) else ~0, 0)
        # Rounded down, so that a float32 feature falls on the same side as it does in LightGBM.
        rounded = exact_thresholds.astype(np.float32)
        self.thresholds[index, : len(exact_thresholds)] = np.where(
            rounded > exact_thresholds, np.nextafter(rounded, -np.inf), rounded
        )
        self.features[index, : len(exact_thresholds)] = tree["split_feature"]


@jit_compile()
def _compute_scores(
    columns: FloatArray,
    features: IntArray,
    thresholds: FloatArray,
    leaf_bitmasks: IntArray,
    leaf_values: FloatArray,
) -> FloatArray:
    row_count = columns.shape[1]
    scores, reachable = np.zeros(row_count), np.empty(row_count, leaf_bitmasks.dtype)
    for tree in range(len(features)):
        reachable[:] = -1
        for split in range(features.shape[1]):
            feature, threshold, bitmask = (
                features[tree, split],
                thresholds[tree, split],
                leaf_bitmasks[tree, split],
            )
            for row in range(row_count):
                reachable[row] &= bitmask if columns[feature, row] > threshold else reachable[row]
        for row in range(row_count):
            scores[row] += leaf_values[tree, count_trailing_zeros(reachable[row])]
    return scores

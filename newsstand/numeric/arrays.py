"""Array type aliases, and helpers for growth, top-k selection and ragged ranges."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
StructuredArray: TypeAlias = NDArray[Any]
"""A NumPy array with a structured dtype."""
ArrayLike: TypeAlias = Any
"""A NumPy array, a SciPy sparse array or a torch tensor: the equations run on all three."""

_SAMPLE_STRIDE = 16


def ensure_capacity(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array`, or a larger zero-padded copy if it has fewer than `row_count` rows."""
    if row_count <= len(array):
        return array
    larger = np.zeros((max(row_count, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def top_k_sorted(scores: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` highest scores, in descending order of score."""
    top_indices = np.sort(top_k_indices(scores, count))
    return top_indices[(-scores[top_indices]).argsort(kind="stable")]


def top_k_indices(scores: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` highest scores, unordered."""
    if count >= len(scores):
        return np.arange(len(scores))
    if 2 * _SAMPLE_STRIDE <= count < len(scores) // (2 * _SAMPLE_STRIDE):
        # A threshold from a strided sample almost always keeps somewhat more than `count` scores.
        sample_rank = 2 * count // _SAMPLE_STRIDE
        (candidates,) = (
            scores >= np.partition(scores[::_SAMPLE_STRIDE], -sample_rank)[-sample_rank]
        ).nonzero()
        if len(candidates) >= count:
            return np.asarray(candidates[scores[candidates].argpartition(-count)[-count:]])
    return scores.argpartition(-count)[-count:]


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return the concatenation of each `arange(start, start + length)`, shape (sum(lengths),)."""
    offsets = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - offsets, lengths) + np.arange(lengths.sum()))

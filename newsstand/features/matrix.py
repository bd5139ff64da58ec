"""The feature matrix. Training, replay and serving all build it here."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from newsstand.features.candidates import Candidates
from newsstand.features.registry import FEATURE_GROUPS, RELATIVE_SUFFIX, get_feature_names
from newsstand.models.blend import RANK_TASK
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray
from newsstand.numeric.jit import jit_compile

_TIE_TOLERANCE = np.float32(1e-5)
"""Makes equal counters tie despite rounding errors."""


def compute_features(candidates: Candidates, groups: Iterable[str], task: str) -> FloatArray:
    """Return the columns of `get_feature_names`, shape (candidate_count, column_count)."""
    groups, blocks = tuple(groups), candidates.feature_blocks
    for group in groups:
        if group not in blocks:
            blocks[group] = FEATURE_GROUPS[group].compute(candidates)
    values = np.concatenate([blocks[group] for group in groups], dtype=np.float32)
    # Ranks predict better in a short list. For a feed's many candidates, centring is much cheaper.
    uses_ranks = task == RANK_TASK
    return _arrange_columns(np.ascontiguousarray(values), *_get_layout(groups), uses_ranks).T


@cache
def _get_layout(groups: tuple[str, ...]) -> tuple[IntArray, BoolArray]:
    """Return each column's index among the extracted ones, and whether it is relative."""
    extracted_names = [name for group in groups for name in FEATURE_GROUPS[group].names]
    names = get_feature_names(groups)
    return (
        np.array([extracted_names.index(name.removesuffix(RELATIVE_SUFFIX)) for name in names]),
        np.array([name.endswith(RELATIVE_SUFFIX) for name in names]),
    )


@jit_compile()
def _arrange_columns(
    values: FloatArray, sources: IntArray, is_relative: BoolArray, uses_ranks: bool
) -> FloatArray:
    columns = np.empty((len(sources), values.shape[1]), np.float32)
    for index, source in enumerate(sources):
        column, source_values = columns[index], values[source]
        if is_relative[index] and uses_ranks:
            _normalize_ranks(source_values, column)
        else:
            mean = _compute_sum(source_values) / max(len(column), 1) if is_relative[index] else 0
            for row in range(len(column)):
                column[row] = source_values[row] - mean
    return columns


@jit_compile(fastmath=True)
def _compute_sum(values: FloatArray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@jit_compile()
def _normalize_ranks(values: FloatArray, ranks: FloatArray) -> None:
    """Set `ranks` to the rank of each of `values`, scaled from -1 (lowest) to 1 (highest).

    Comparing all pairs vectorizes, and so is no slower than sorting up to the longest list.
    """
    for index, value in enumerate(values):
        doubled_rank = 0
        for other_index in range(len(values)):
            difference = values[other_index] - value
            doubled_rank += (difference < -_TIE_TOLERANCE) + (difference < _TIE_TOLERANCE)
        ranks[index] = doubled_rank / len(values) - 1

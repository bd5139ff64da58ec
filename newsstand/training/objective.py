"""The training objective: the weight of each click or read in a loss, given its dwell time."""

import numpy as np

from newsstand.data.impressions import compute_read_weight
from newsstand.numeric.arrays import FloatArray
from newsstand.settings.training import Objective

# The lower bound keeps a bounce a positive. The upper bound limits the effect of idle tabs.
_MIN_DWELL_SECONDS, _MAX_DWELL_SECONDS = 5, 180


def apply_dwell_weights(
    base_weights: FloatArray, dwell_seconds: FloatArray, objective: Objective
) -> FloatArray:
    """Return a copy of `base_weights` scaled by dwell time. All shapes are (example_count,).

    A NaN in `dwell_seconds` is an unknown dwell time, which leaves that weight unchanged.
    "reading_time" preserves the sum of the weights, and so the strength of regularization.
    """
    weights = base_weights.copy()
    has_dwell = ~np.isnan(dwell_seconds) & (base_weights > 0)
    if objective == "unweighted" or not has_dwell.any():
        return weights
    if objective == "clicks":
        values, value_indices = np.unique(dwell_seconds[has_dwell], return_inverse=True)
        factors = np.array([compute_read_weight(value) for value in values.tolist()])[value_indices]
    else:
        seconds = (
            dwell_seconds[has_dwell].astype(float).clip(_MIN_DWELL_SECONDS, _MAX_DWELL_SECONDS)
        )
        factors = seconds / np.average(seconds, weights=base_weights[has_dwell])
    weights[has_dwell] *= factors
    return weights

"""Confidence intervals and paired tests over per-impression metrics."""

import numpy as np
from scipy import stats

from newsstand.numeric.arrays import FloatArray

FOLD_COUNT = 10


def compute_fold_means(values: FloatArray) -> FloatArray:
    """Return the means of up to `FOLD_COUNT` consecutive folds of the time-ordered `values`."""
    return np.array([fold.mean() for fold in np.array_split(values, min(FOLD_COUNT, len(values)))])


def compute_ci_half_width(values: FloatArray) -> float:
    """Return the half-width of the 99% t interval over the fold means; 1 with a single fold."""
    means = compute_fold_means(values)
    return float(stats.t.ppf(0.995, len(means) - 1) * stats.sem(means)) if len(means) > 1 else 1.0


def compute_paired_p_value(first: FloatArray, second: FloatArray) -> float:
    """Return the two-sided p-value of a paired t-test."""
    differences = first - second
    if len(differences) < 2 or not differences.any():
        return 1.0
    if np.ptp(differences) < 1e-12:
        return 0.0
    return float(stats.ttest_rel(first, second).pvalue)

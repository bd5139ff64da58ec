"""The paper's online metrics, and their lifts with the user as the unit of analysis.

Every metric is a ratio of two sums over users, A/B. By the delta method its logarithm has the
variance n/(n-1) Σ (a/A - b/B)², whatever the correlation between one user's sessions.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.special import chdtrc, stdtrit

from newsstand.numeric.arrays import FloatArray

SESSIONS, SECONDS, CLICKS, DISPLAYED, USER_DAYS = range(5)
"""The column indices of a sample, which has shape (user_count, 5)."""

MIN_USERS = 20
"""With fewer contributing users in either variant, an interval is unreliable and is omitted."""


class Metric(NamedTuple):
    """A ratio metric. `numerator` and `denominator` are column indices of a sample."""

    title: str
    description: str
    numerator: int
    denominator: int
    format_string: str


METRICS = {
    "total_duration": Metric(
        "Total duration", "seconds per reader per day", SECONDS, USER_DAYS, "{:,.0f} s"
    ),
    "sessions": Metric("Sessions", "visits per reader per day", SESSIONS, USER_DAYS, "{:.2f}"),
    "duration": Metric("Duration", "seconds per visit", SECONDS, SESSIONS, "{:,.0f} s"),
    "clicks": Metric("Clicks", "clicks per visit", CLICKS, SESSIONS, "{:.2f}"),
    "ctr": Metric("CTR", "clicks over articles displayed", CLICKS, DISPLAYED, "{:.2%}"),
}


class LiftEstimate(Struct, frozen=True):
    """A metric's value, its lift, and the bounds of the lift's 95% confidence interval."""

    value: float | None = None
    lift: float | None = None
    """Relative to the control: 0.23 is 23% more."""
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The lift's 95% confidence interval, if there is one."""
        return None if self.low is None or self.high is None else (self.low, self.high)

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes zero."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


def estimate_lift(metric: Metric, sample: FloatArray, control: FloatArray | None) -> LiftEstimate:
    """Return `metric` on `sample`, with its lift over `control`. Shapes: (user_count, 5)."""
    value = _compute_ratio(metric, sample)
    if value is None or control is None or not (control_value := _compute_ratio(metric, control)):
        return LiftEstimate(value)
    ratio, samples = value / control_value, (sample, control)
    # Users with a zero numerator carry little information about its variance.
    if min(np.count_nonzero(rows[:, metric.numerator]) for rows in samples) < MIN_USERS:
        return LiftEstimate(value, ratio - 1)
    variances = [_compute_log_variance(metric, rows) for rows in samples]
    margin = 0.0
    if total_variance := sum(variances):
        degrees_of_freedom = total_variance**2 / sum(
            variance**2 / (len(rows) - 1) for variance, rows in zip(variances, samples, strict=True)
        )
        margin = float(stdtrit(degrees_of_freedom, 0.975)) * math.sqrt(total_variance)  # Welch's t.
    return LiftEstimate(
        value, ratio - 1, ratio / math.exp(margin) - 1, ratio * math.exp(margin) - 1
    )


def compute_srm_p_value(user_counts: list[int], percents: list[float]) -> float:
    """Return the sample-ratio mismatch p-value of `user_counts`, by Pearson's χ² test."""
    if not sum(user_counts):
        return 1.0
    expected = np.array(percents) / sum(percents) * sum(user_counts)
    return float(
        chdtrc(len(user_counts) - 1, ((np.array(user_counts) - expected) ** 2 / expected).sum())
    )


def _compute_ratio(metric: Metric, sample: FloatArray) -> float | None:
    denominator = sample[:, metric.denominator].sum()
    return float(sample[:, metric.numerator].sum() / denominator) if denominator else None


def _compute_log_variance(metric: Metric, sample: FloatArray) -> float:
    a, b = sample[:, metric.numerator], sample[:, metric.denominator]
    return float(np.square(a / a.sum() - b / b.sum()).sum()) * len(sample) / (len(sample) - 1)

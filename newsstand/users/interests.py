"""A user's interests: the reads that their other reads predict better than the average user's do.

The evidence for a read is its leave-one-out lift. A read with no similar read, or on a topic that
everyone reads as often, is no evidence, so a broad reader has no interests.
"""

import math
from dataclasses import dataclass

import numpy as np

from newsstand.models.topics import compute_pairwise_lifts, sum_topic_weights
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile

_MIN_AFFINITY = 0.25
"""An article matches from this affinity on. One that is typical of an interest has about 1."""

# At `personalization` 0.5, evidence starts at a lift of 3 and is full at a lift of 8.
_MIN_LIFT_BASE, _FULL_EVIDENCE_RATIO = 9.0, 8 / 3
_PRIOR_READ_COUNT = 1.5
_COVERAGE_DISCOUNT = 2.0


@dataclass(frozen=True, slots=True)
class Interests:
    """The reads that are evidence of an interest."""

    codes: StructuredArray
    """Their topic codes, shape (read_count,)."""
    weights: FloatArray
    """Each one's fraction of the evidence over its typical lift, shape (read_count,)."""
    page_fraction: float
    """The fraction of a page that the evidence earns."""
    prior: FloatArray
    """The average user's topic distribution, shape (topic_count,)."""

    def compute_topic_lifts(self) -> FloatArray:
        """Return the evidence-weighted lift of each topic, shape (topic_count,)."""
        return sum_topic_weights(self.codes, self.weights, len(self.prior)) / self.prior

    def match_articles(self, codes: StructuredArray) -> BoolArray:
        """Return which of `codes` match the interests, shape (len(codes),)."""
        return compute_pairwise_lifts(codes, self.codes, self.prior) @ self.weights >= _MIN_AFFINITY

    def select_articles(self, codes: StructuredArray, bonuses: FloatArray, count: int) -> IntArray:
        """Return the indices of up to `count` matching `codes`, in the order of selection.

        Each interest is represented in proportion to its evidence. `bonuses`, shape (len(codes),),
        are added to the logarithm of each article's lift.
        """
        lifts = compute_pairwise_lifts(codes, self.codes, self.prior)
        is_match, odds = lifts @ self.weights >= _MIN_AFFINITY, np.exp(bonuses)
        count = min(count, int(np.count_nonzero(is_match)))
        return _select_proportionally(lifts, self.weights, odds, is_match, count)


def estimate_interests(
    codes: StructuredArray, read_weights: FloatArray, prior: FloatArray, personalization: float
) -> Interests | None:
    """Return the interests that the reads with these `codes` show, or None if they show none."""
    indices, weights, evidence = _weigh_evidence(
        compute_pairwise_lifts(codes, codes, prior),
        read_weights,
        _MIN_LIFT_BASE ** (1 - personalization),
    )
    fraction = min(2 * personalization, 1) * evidence
    return Interests(codes.take(indices), weights, fraction, prior) if fraction else None


@jit_compile()
def _weigh_evidence(
    pairwise_lifts: FloatArray, read_weights: FloatArray, min_lift: float
) -> tuple[IntArray, FloatArray, float]:
    """Return the reads with evidence, their `Interests.weights`, and the evidence per read."""
    total_weight, read_count = read_weights.sum(), len(read_weights)
    indices, lifts = np.empty(read_count, np.int64), np.empty(read_count)
    weights, count, total_evidence, lift_sum = np.empty(read_count), 0, 0.0, 0.0
    for read, read_weight in enumerate(read_weights):
        lift = 0.0
        for other, other_weight in enumerate(read_weights):
            lift += pairwise_lifts[read, other] * other_weight * (other != read)
        lift /= max(total_weight - read_weight, 1)
        if lift > min_lift and read_weight > 0:
            strength = math.log(lift / min_lift) / math.log(_FULL_EVIDENCE_RATIO)
            evidence = read_weight * min(strength, 1)
            indices[count], lifts[count], weights[count] = read, lift, evidence
            count, total_evidence = count + 1, total_evidence + evidence
            lift_sum += evidence * lift
    # Dividing by the lift puts rare and common interests on one scale. Shrinking it toward the
    # mean keeps an outlying read from counting most.
    for index in range(count):
        weights[index] /= total_evidence * math.sqrt(lifts[index] * lift_sum / total_evidence)
    return indices[:count], weights[:count], total_evidence / (total_weight + _PRIOR_READ_COUNT)


@jit_compile(fastmath=True)
def _select_proportionally(
    lifts: FloatArray, weights: FloatArray, odds: FloatArray, is_available: BoolArray, count: int
) -> IntArray:
    """Sainte-Laguë apportionment, as in PM-2 (Dang and Croft 2012), with reads as the parties."""
    article_count, read_count = lifts.shape
    selected = np.empty(count, np.int64)
    quotients, coverage = weights.astype(np.float32), np.zeros(read_count)
    for position in range(len(selected)):
        best, best_gain = 0, -1.0
        for article in range(article_count):
            if is_available[article]:
                gain = np.float32(0)
                for read in range(read_count):
                    gain += quotients[read] * lifts[article, read]
                if gain * odds[article] > best_gain:
                    best, best_gain = article, gain * odds[article]
        selected[position], is_available[best] = best, False
        max_lift = max(lifts[best])
        for read in range(read_count):
            coverage[read] += math.sqrt(lifts[best, read] / max_lift)
            quotients[read] = weights[read] / (1 + _COVERAGE_DISCOUNT * coverage[read])
    return selected

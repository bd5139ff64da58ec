"""Adjustments to ranking scores: boosts, paused evergreen articles, and category diversity."""

from collections import Counter

import numpy as np

from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.numeric.arrays import FloatArray
from newsstand.retrieval import evergreen

_CATEGORY_REPEAT_PENALTY = 0.4
_PAUSED_PENALTY = 10.0


def adjust_scores(scores: FloatArray, candidates: Candidates, request: FeedRequest) -> FloatArray:
    """Return the adjusted scores, shape (candidates,). `scores` may be modified in place."""
    if request.boosts:
        scores = scores + np.log([request.boosts.get(key, 1.0) for key in candidates.keys])
    if request.policy.is_reranked and (is_evergreen := evergreen.is_evergreen(candidates)).any():
        keys = candidates.key_array
        is_paused = is_evergreen & evergreen.is_overexposed(candidates.profile, keys, request.now)
        scores = scores - _PAUSED_PENALTY * is_paused
    if not candidates.user.has_history and request.policy.is_personalized:
        # The user's preferences are unknown, so each repeat of a category is penalized.
        category_counts: Counter[str] = Counter()
        for index in np.argsort(-scores, kind="stable").tolist():
            if category := candidates.articles[index].category:
                scores[index] -= _CATEGORY_REPEAT_PENALTY * category_counts[category]
                category_counts[category] += 1
    return scores

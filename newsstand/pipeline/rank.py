"""The rank pipeline: order the caller's own list, with no retrieval and no de-duplication."""

from collections.abc import Sequence

import numpy as np

from newsstand.data.requests import RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.models.blend import RANK_TASK
from newsstand.numeric.arrays import IntArray
from newsstand.ranking.scorers import score_candidates
from newsstand.reranking.preferences import promote_preferences
from newsstand.retrieval.preference_search import PreferenceMatches


def rank_candidates(
    candidates: Candidates, policy: RankingPolicy, matches: Sequence[PreferenceMatches] = ()
) -> list[tuple[int, float]]:
    """Return (catalogue row, score) pairs by descending score. Ties keep the caller's order.

    An article that is moved up for one of `matches` takes the score of its new position.
    """
    scores = score_candidates(candidates, policy, RANK_TASK)
    order: IntArray = np.argsort(-scores, kind="stable")
    scores_by_position = scores[order].tolist()
    if matches:
        order = promote_preferences(order, candidates, matches)
    return list(zip(candidates.rows[order].tolist(), scores_by_position, strict=True))

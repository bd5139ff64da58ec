"""Stated preferences in the order: they take turns at every second position."""

from collections.abc import Mapping, Sequence

import numpy as np
from more_itertools import interleave_longest

from newsstand.features.candidates import Candidates
from newsstand.numeric.arrays import IntArray
from newsstand.retrieval.preference_search import PreferenceMatches
from newsstand.users.impression_history import get_impression_counts

_POSITIONS_PER_MATCH = 2
_MAX_IMPRESSIONS = 3
_RANK_WEIGHT = 0.1


def promote_preferences(
    order: IntArray,
    candidates: Candidates,
    matches: Sequence[PreferenceMatches],
    boosts: Mapping[int, float] = {},
) -> IntArray:
    """Return `order`, with the first and then every second position given to a match.

    An article that editors demoted, or that the user keeps passing over, is never moved up.
    """
    impression_counts, _ = get_impression_counts(
        candidates.profile.impression_history, candidates.key_array, candidates.now
    )
    is_demoted = np.array([boosts.get(key, 1) < 1 for key in candidates.keys])
    ranks = np.flatnonzero(((impression_counts < _MAX_IMPRESSIONS) & ~is_demoted)[order])
    queues = []
    for match in matches:
        indices, scores = match.find_rows(candidates.rows[order[ranks]])
        priorities = scores - _RANK_WEIGHT * np.log1p(ranks[indices])
        queues.append(ranks[indices[np.argsort(-priorities)]].tolist())

    new_ranks: dict[int, None] = {}
    by_preference, by_order = (
        (rank for rank in source if rank not in new_ranks)
        for source in (interleave_longest(*sorted(queues)), range(len(order)))
    )
    for position in range(len(order)):
        rank = None if position % _POSITIONS_PER_MATCH else next(by_preference, None)
        new_ranks[next(by_order) if rank is None else rank] = None
    return order[list(new_ranks)]

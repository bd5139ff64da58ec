"""Calibrated re-ranking (Steck 2018): a user's interests get their fraction of the page."""

import numpy as np

from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.retrieval import evergreen
from newsstand.users.interests import Interests

# The exponent on an article's click odds, when choosing among those that match an interest.
_SCORE_WEIGHT = 0.05


def calibrate_order(
    order: IntArray,
    scores: FloatArray,
    candidates: Candidates,
    interests: Interests,
    request: FeedRequest,
) -> IntArray:
    """Return `order`, with matching articles moved up wherever a prefix has too few of them.

    The top-scored article always leads, and an order that has enough of them is unchanged.
    """
    # Twice the page, since the page builder skips duplicates.
    length = min(2 * request.limit, len(order))
    bonuses = _SCORE_WEIGHT * (scores - scores.max())
    matches = _select_matches(candidates, interests, bonuses, length, request)
    if request.boosts:  # An article that editors demoted is never moved up.
        matches = [index for index in matches if request.boosts.get(candidates.keys[index], 1) >= 1]

    calibrated: dict[int, None] = {}
    by_interest, by_score = (
        (index for index in indices if index not in calibrated)
        for indices in (matches, order.tolist())
    )
    # A weaker match that is there by its score does not use up an interest's position.
    best_matches = set(matches[: round(interests.page_fraction * request.limit) + 1])
    match_count = 0
    for position in range(length):
        is_due = position and match_count + 0.5 <= interests.page_fraction * (position + 1)
        index = next(by_interest, None) if is_due else None
        match_count += index is not None
        if index is None:
            index = next(by_score)
            match_count += index in best_matches
        calibrated[index] = None
    return np.array([*calibrated, *by_score])


def _select_matches(
    candidates: Candidates,
    interests: Interests,
    bonuses: FloatArray,
    count: int,
    request: FeedRequest,
) -> list[int]:
    """Return the indices of up to `count` matching candidates, in the order of selection."""
    codes = candidates.topic_codes
    is_evergreen = evergreen.is_evergreen(candidates)
    if not is_evergreen.any():
        return list(interests.select_articles(codes, bonuses, count).tolist())
    # An evergreen article's score mostly reflects its age, so the rotation replaces it.
    keys = candidates.key_array
    rotated_bonuses = np.median(bonuses) + evergreen.compute_rotation(keys, request)
    bonuses = np.where(is_evergreen, rotated_bonuses, bonuses)
    is_paused = is_evergreen & evergreen.is_overexposed(candidates.profile, keys, request.now)
    indices = np.flatnonzero(~is_paused)
    matches = indices[interests.select_articles(codes[indices], bonuses[indices], count)]
    max_count = max(round(evergreen.MAX_PAGE_FRACTION * request.limit), 1)
    is_surplus = is_evergreen[matches] & (is_evergreen[matches].cumsum() > max_count)
    return list(matches[~is_surplus].tolist())

"""Evergreen articles: those that are live beyond the default lifetime.

They never trend and are never new, so they have their own retrieval, by the user's interests.
"""

import numpy as np
from xxhash import xxh3_64_intdigest

from newsstand.catalogue import CandidatePool
from newsstand.data.requests import FeedRequest
from newsstand.data.selectors import Selector
from newsstand.features.candidates import Candidates
from newsstand.models.topics import compute_expectations
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, top_k_sorted
from newsstand.retrieval.preference_search import PreferenceMatches
from newsstand.timestamps import DAY
from newsstand.users.impression_history import get_impression_counts
from newsstand.users.interests import Interests
from newsstand.users.profile import UserProfile

MAX_PAGE_FRACTION = 0.4
"""The fraction of a page up to which evergreen articles are moved up."""

_MAX_IMPRESSIONS = 3
_MAX_ROTATION = 0.4
_MAX_SHORTLIST_SIZE = 200
_MIN_CATEGORY_READS, _MIN_CATEGORY_FRACTION = 3, 0.3
_CATEGORY_REASON = "From a section that you often read"


def is_evergreen(candidates: Candidates) -> BoolArray:
    """Return which of `candidates` are evergreen."""
    is_old = candidates.ages > candidates.catalogue.settings.get_lifetime()
    return np.asarray(is_old & (candidates.columns["live_until"] > candidates.now))


def is_overexposed(profile: UserProfile, keys: IntArray, now: float) -> BoolArray:
    """Return which of `keys` the user has passed over so often that they are paused."""
    counts, _ = get_impression_counts(profile.impression_history, keys, float(now))
    return counts >= _MAX_IMPRESSIONS


def compute_rotation(keys: IntArray, request: FeedRequest) -> FloatArray:
    """Return a pseudo-random log factor for each key, which is fixed for one user and day.

    It varies the selection even on a site that sends no impressions.
    """
    seed = xxh3_64_intdigest(f"{request.user_id} {request.now // DAY}".encode()) | 1
    uniforms = keys.astype(np.uint64) * np.uint64(seed) / 2.0**64
    return np.asarray(_MAX_ROTATION * (2 * uniforms - 1))


def search_evergreen_by_interests(
    pool: CandidatePool, interests: Interests, profile: UserProfile, request: FeedRequest
) -> list[int]:
    """Return the evergreen rows that match `interests`, the best first."""
    rows, codes = pool.evergreen_rows, pool.catalogue.get_topic_codes()
    lifts = compute_expectations(codes.take(rows), interests.compute_topic_lifts())
    rows = _select_rows(pool, rows, lifts, profile, request)
    return list(rows[interests.match_articles(codes.take(rows))].tolist())


def match_evergreen_by_category(
    pool: CandidatePool, profile: UserProfile, request: FeedRequest
) -> list[PreferenceMatches]:
    """Return the evergreen rows of the user's main categories, for a site with no topic model."""
    min_count = max(_MIN_CATEGORY_READS, _MIN_CATEGORY_FRACTION * profile.read_count)
    categories = [name for name, count in profile.category_affinities.items() if count >= min_count]
    selector, catalogue = Selector("category", tuple(categories)), pool.catalogue
    rows = pool.evergreen_rows
    rows = rows[catalogue.label_index.compute_mask(selector, len(catalogue))[rows]]
    rows = _select_rows(pool, rows, np.ones(len(rows)), profile, request)
    rows = np.sort(rows[: round(MAX_PAGE_FRACTION * request.limit)])
    return [PreferenceMatches(_CATEGORY_REASON, rows, np.zeros(len(rows)))] if len(rows) else []


def _select_rows(
    pool: CandidatePool,
    rows: IntArray,
    lifts: FloatArray,
    profile: UserProfile,
    request: FeedRequest,
) -> IntArray:
    """Return the top `rows` by rotated lift that are not read, shown or overexposed."""
    keys = pool.catalogue.columns["key"][rows]
    top = top_k_sorted(lifts * np.exp(compute_rotation(keys, request)), _MAX_SHORTLIST_SIZE)
    shown_keys = set(request.context_keys)
    is_unread = [
        key not in profile.read_times and key not in shown_keys for key in keys[top].tolist()
    ]
    return np.asarray(
        rows[top][np.array(is_unread, bool) & ~is_overexposed(profile, keys[top], request.now)]
    )

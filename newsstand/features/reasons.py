"""Whether each reason's claim is true of a candidate, whatever its feature group adds to the score.

Every function returns a mask of shape (candidate_count,), or one value for all candidates.
"""

import numpy as np

from newsstand.counters.table import HOURLY_SCALE_INDEX, READS
from newsstand.features.candidates import Candidates
from newsstand.features.extractors import popularity, relevance, timing
from newsstand.numeric.arrays import BoolArray
from newsstand.users.interests import estimate_interests

MIN_SIMILARITY = 0.3
"""The cosine above which an article resembles a read."""

_MIN_TOPIC_LIFT = 2.0
_MIN_ATTRIBUTE_LIFT = 1.5
_MIN_FREQUENT_READS = 2


def has_history(candidates: Candidates) -> bool:
    """Return whether the user has read anything."""
    return candidates.user.has_history


def matches_interests(candidates: Candidates) -> BoolArray | bool:
    """Return which articles are on topics that the user reads far more than the average user."""
    model = candidates.catalogue.generation.topic_model
    if not model:
        return resembles_recent_read(candidates)
    interests = estimate_interests(*candidates.user.topic_history, model.prior, 1)
    if not interests:
        return False
    is_above_average = candidates.compute_topic_lifts() >= _MIN_TOPIC_LIFT
    return interests.match_articles(candidates.topic_codes) & is_above_average


def resembles_recent_read(candidates: Candidates) -> BoolArray:
    """Return which articles have a high cosine with one of the user's recent reads."""
    cosines = candidates.compute_cosines(candidates.recent_rows)
    return np.asarray(cosines.max(axis=1, initial=0) > MIN_SIMILARITY)


def has_frequent_label(candidates: Candidates) -> BoolArray:
    """Return which articles have a category, source or tag that the user has read repeatedly."""
    return np.asarray(relevance.count_label_reads(candidates).max(axis=0) >= _MIN_FREQUENT_READS)


def has_preferred_attribute(candidates: Candidates) -> BoolArray:
    """Return which articles have an attribute value that the user reads more than others do."""
    lifts = relevance.compute_attribute_lifts(candidates)
    return np.asarray(np.max(lifts, axis=0) > np.log(_MIN_ATTRIBUTE_LIFT))


def is_covisited(candidates: Candidates) -> BoolArray:
    """Return which articles others read after one of the user's recent reads."""
    total_rates, _ = popularity.compute_covisitation(candidates)
    return np.asarray(total_rates > 0)


def is_unseen(candidates: Candidates) -> BoolArray:
    """Return which articles the user has not been shown."""
    impression_counts, *_ = timing.compute_impression_history(candidates)
    return np.asarray(np.equal(impression_counts, 0))


def is_popular(candidates: Candidates) -> BoolArray:
    """Return which articles have more recent reads than the median candidate."""
    reads = candidates.decayed_counts[:, READS, HOURLY_SCALE_INDEX]
    return np.asarray(reads > np.median(reads))


def is_much_reported(candidates: Candidates) -> BoolArray:
    """Return which articles belong to a story that more than two sources have reported."""
    return np.asarray(popularity.compute_coverage(candidates)[0] > 1)


def is_fresh(candidates: Candidates) -> BoolArray:
    """Return which articles are no older than the median candidate."""
    return np.asarray(candidates.ages <= np.median(candidates.ages))

"""The category that a user is reading in this session.

Topics are finer than categories, so reads on different topics of one category show no interest.
"""

import numpy as np

from newsstand.catalogue import CandidatePool
from newsstand.data.selectors import Selector
from newsstand.retrieval.preference_search import PreferenceMatches
from newsstand.users.profile import UserProfile

_READ_COUNT = 3


def match_session_category(
    pool: CandidatePool, profile: UserProfile, now: float
) -> PreferenceMatches | None:
    """Return the pool's articles in the category of the session's last reads, if they share one."""
    session_read_count, _ = profile.get_session_at(now)
    if min(session_read_count, len(profile.recent_reads)) < _READ_COUNT:
        return None
    catalogue = pool.catalogue
    read_rows = map(catalogue.row_by_key.get, profile.recent_reads[-_READ_COUNT:])
    category, *other_categories = {
        "" if row is None else catalogue.articles[row].category for row in read_rows
    }
    if other_categories or not category:
        return None
    mask = catalogue.label_index.compute_mask(Selector("category", (category,)), len(pool.mask))
    rows = np.flatnonzero(mask & pool.mask)
    reason = f"You are reading {category}"
    return PreferenceMatches(reason, rows, np.zeros(len(rows))) if len(rows) else None

"""Retrieval for each of a user's interests, by topic."""

import numpy as np

from newsstand.catalogue import CandidatePool
from newsstand.models.topics import compute_expectation
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray, top_k_indices
from newsstand.numeric.jit import jit_compile
from newsstand.users.interests import Interests

_SHORTLIST_FACTOR = 4


def search_by_interests(pool: CandidatePool, interests: Interests, count: int) -> list[int]:
    """Return up to `count` catalogue rows, with each interest represented by its evidence."""
    codes = pool.catalogue.get_topic_codes()
    rows, lifts = _search_topics(codes, pool.topic_index, interests.compute_topic_lifts())
    rows = rows[top_k_indices(lifts, _SHORTLIST_FACTOR * count)]
    return list(rows[interests.select_articles(codes[rows], np.zeros(len(rows)), count)].tolist())


@jit_compile()
def _search_topics(
    codes: StructuredArray, topic_index: IntArray, topic_lifts: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return the indexed rows of each topic that has a lift, and those articles' lifts."""
    rows, lifts, size = np.empty(topic_index.size, np.int64), np.empty(topic_index.size), 0
    for topic in np.flatnonzero(topic_lifts):
        for row in topic_index[topic]:
            if row >= 0:
                rows[size], lifts[size] = row, compute_expectation(codes[row], topic_lifts)
                size += 1
    return rows[:size], lifts[:size]

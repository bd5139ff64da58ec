"""A user's per-article impression counts and times."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from newsstand.data.records import hash_article_id
from newsstand.timestamps import DAY, HOUR
from newsstand.users.impression_history import MAX_ENTRIES, add_impression, get_impression_counts

IDS = "abcdefg"
KEYS = np.array([hash_article_id(id) for id in IDS])


def build_history(impressions):
    history = b""
    for time, ids in impressions:
        history = add_impression(history, ids, float(time))
    return history


@given(st.lists(st.tuples(st.integers(1, int(2 * DAY)), st.text(IDS[:-1], max_size=5)), max_size=8))
def test_counts_are_independent_of_arrival_order(impressions):
    counts, times = get_impression_counts(build_history(impressions), KEYS, 2.0 * DAY)
    assert counts.tolist() == [sum(ids.count(id) for _, ids in impressions) for id in IDS]
    assert times.tolist() == [
        max((time for time, ids in impressions if id in ids), default=0) for id in IDS
    ]


def test_entry_expires_three_days_past_last_impression():
    old, new = (HOUR, "abc"), (4 * DAY, "bd")
    assert build_history([old, new]) == build_history([new])
    assert build_history([new, (HOUR, "ac")]) == build_history([new])
    assert get_impression_counts(build_history([old]), KEYS, 3.0 * DAY)[0].sum() == 3
    assert get_impression_counts(build_history([old]), KEYS, 4.0 * DAY)[0].sum() == 0


def test_history_retains_only_the_latest_entries():
    junk_ids = [f"junk-{index}" for index in range(2 * MAX_ENTRIES)]
    history = build_history([(1, "a"), (2, junk_ids), (3, "b")])
    assert len(history) == len(build_history([(1, junk_ids[:MAX_ENTRIES])]))
    assert get_impression_counts(history, KEYS[:2], 4.0)[0].tolist() == [0, 1]

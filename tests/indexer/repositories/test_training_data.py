"""One user cannot dominate the training data, or push others out of it."""

import time

import pytest

from indexer.factory import open_store
from indexer.repositories.training_data import load_interaction_log
from newsstand.data.impressions import extract_reads
from newsstand.data.records import Event, ServedList
from newsstand.timestamps import DAY
from newsstand.training.pairwise_data import build_pairwise_dataset

ARTICLE_IDS = tuple(map(str, range(1000)))
USER_IDS = [f"user-{index}" for index in range(100)]
START_TIME = float(int(time.time() - DAY))


def make_event(type, user_id, offset, article_ids):
    event_time = START_TIME + offset
    return Event(f"{user_id}-{offset}", type, user_id, event_time, article_ids)


@pytest.fixture
def store(deployment):
    store = open_store(deployment)
    store.events.add_many([make_event("view", user_id, 0, ("0",)) for user_id in USER_IDS])
    return store


def test_repeated_lists_push_no_user_out_of_the_sample(store, deployment):
    store.events.add_many(
        [make_event("impression", "bot", offset, ARTICLE_IDS[:500]) for offset in range(30)]
    )
    store.served_lists.add_many(
        [
            ServedList(str(offset), "bot", START_TIME + offset, ARTICLE_IDS, tuple(range(1000)))
            for offset in range(5)
        ]
    )
    log = load_interaction_log(store, deployment.with_overrides({"reader": {"sample_size": 5000}}))
    assert set(log.events_by_user) == {"bot", *USER_IDS}
    assert [event.time - START_TIME for event in log.events_by_user["bot"]] == [28, 29]
    assert [served.request_id for served in log.served_lists_by_user["bot"]] == ["4"]


def test_huge_half_clicked_lists_yield_few_reads_and_pairs(store, deployment):
    events = []
    for offset in range(0, 4000, 1000):
        events.append(make_event("impression", "bot", offset, ARTICLE_IDS))
        events += [
            make_event("click", "bot", offset + index + 1, (ARTICLE_IDS[index],))
            for index in range(250)
        ]
    store.events.add_many(events)
    log = load_interaction_log(store, deployment)
    dataset = build_pairwise_dataset(
        [(extract_reads(log.events_by_user["bot"]), log.impressions_by_user["bot"])],
        {id: row for row, id in enumerate(ARTICLE_IDS)},
    )
    assert len(dataset.rows) <= 300
    assert 0 < (~dataset.pairs["is_sampled"]).sum() <= 1100

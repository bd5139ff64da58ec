"""A few new ids cannot make an article popular, and a surge of new visitors can."""

import random
from dataclasses import replace

import numpy as np
import pytest

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.aggregator import CounterAggregator
from newsstand.counters.table import HOURLY_SCALE_INDEX, READS, compute_decayed_counts
from newsstand.data.records import Event
from newsstand.data.requests import FeedRequest
from newsstand.models.blend import BlendSet
from newsstand.pipeline.feed import build_feed
from newsstand.settings.feed import FeedSettings
from newsstand.timestamps import DAY, HOUR
from tests.support.catalogues import NOW, get_most_active_users, load_trained_user
from tests.support.trained_dataset import get_events, get_newsroom, get_training_result


def make_click(user_id, time, article_id, **fields):
    return Event(f"{user_id}-{time}", "click", user_id, time, (article_id,), **fields)


def get_hourly_reads(events, article_id, now=NOW):
    counters = CounterAggregator()
    counters.add_events(events)
    row = counters.get_or_add_row(article_id)
    return compute_decayed_counts(counters.array, now)[row, READS, HOURLY_SCALE_INDEX]


SITE_HISTORY = [make_click(f"regular-{index}", NOW - 4 * DAY, "old") for index in range(20)]


@pytest.mark.parametrize(
    ("visit_ages", "expected_weight"),
    [
        ([], 0.01),
        ([HOUR, HOUR / 2], 0.01),  # the earliest times that a user token may send
        ([6 * DAY], 0.01),
        ([DAY, DAY - 1], 0.505),
        ([2 * DAY, DAY], 1),
    ],
)
@pytest.mark.parametrize("backfill", [False, True])
def test_weight_grows_with_earlier_visits(visit_ages, expected_weight, backfill):
    visits = [make_click("ann", NOW - age, "old", backfill=backfill) for age in visit_ages]
    events = [*SITE_HISTORY, *visits, make_click("ann", NOW, "a")]
    assert get_hourly_reads(events, "a") == pytest.approx(expected_weight)


def test_everyone_counts_in_full_on_a_new_site():
    assert get_hourly_reads([make_click("ann", NOW, "a")], "a") == 1


def test_large_surge_counts_in_full():
    surge = [make_click(f"new-{index}", NOW, "a") for index in range(1000)]
    assert get_hourly_reads([*SITE_HISTORY, *surge], "a") == pytest.approx(1000)


def test_counts_are_independent_of_batches_and_of_delays_under_two_hours():
    rng, expected, actual = random.Random(0), CounterAggregator(), CounterAggregator()
    events = [
        make_click(f"user-{rng.randrange(300)}", NOW + 600 * index, "a") for index in range(1000)
    ]
    expected.add_events(events)
    for event in sorted(events, key=lambda event: event.time + rng.uniform(0, 2 * HOUR)):
        actual.add_events([event])
    np.testing.assert_allclose(actual.array["counts"], expected.array["counts"], rtol=1e-9)


def count_top_tens(article_id, new_visitor_count):
    """Return how many of 20 users' top tens hold `article_id` after new visitors click it."""
    result, now, counters = get_training_result(), get_newsroom().config.end, CounterAggregator()
    counters.add_events(get_events())
    counters.add_events(
        make_click(f"new-{index}", now - index, article_id) for index in range(new_visitor_count)
    )
    # The fixed formula, because the simulated users' blend hardly depends on popularity.
    generation = replace(result.generation, blends=BlendSet())
    catalogue = Catalogue(generation, FeedSettings(exploration=0), counters)
    catalogue.add([(article, result.encodings[article.id]) for article in get_newsroom().articles])
    pool, row = CandidatePool.from_catalogue(catalogue, now), catalogue.find_row(article_id)
    feeds = (
        build_feed(pool, load_trained_user(user_id), FeedRequest(now, 10))
        for user_id in get_most_active_users(20)
    )
    return sum(item.row == row for feed in feeds for item in feed.items)


def test_thirty_new_ids_reach_few_feeds_and_three_hundred_reach_most():
    read_ids = {event.article_ids[0] for event in get_events() if event.is_read}
    article_id = next(
        article.id
        for article in reversed(get_newsroom().articles)
        if article.published_at < get_newsroom().config.end - DAY and article.id not in read_ids
    )
    assert count_top_tens(article_id, 30) <= 4
    assert count_top_tens(article_id, 300) >= 14

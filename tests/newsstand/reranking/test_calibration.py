"""Interest retrieval and calibration, with the simulator's topics as the ground truth."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from newsstand.data.records import Event
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.features.registry import INTEREST_REASON
from newsstand.pipeline.explanation import explain_feed
from newsstand.pipeline.feed import build_feed
from newsstand.timestamps import DAY, HOUR
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events
from tests.support.trained_dataset import get_newsroom, get_training_result

pytestmark = pytest.mark.parametrize("ranking", ["blend", "formula"])


def get_old_ids_by_topic():
    newsroom, ids = get_newsroom(), {}
    for article in newsroom.published(0, newsroom.config.end - 2 * DAY):
        ids.setdefault(newsroom.topic_of(article.id), []).append(article.id)
    return {topic: ids[topic] for topic in sorted(ids) if len(ids[topic]) >= 10}


def make_user(*reads):
    """Each of `reads` is a list of article ids and the dwell that follows each click on them."""
    result, events = get_training_result(), []
    pairs = [(id, dwell) for ids, dwell in reads for id in ids]
    random.Random(0).shuffle(pairs)
    for index, (id, dwell) in enumerate(pairs):
        time = get_newsroom().config.end - 2 * DAY + index * HOUR / 2
        events.append(Event(f"click {id}", "click", "ann", time, (id,)))
        events.append(Event(f"view {id}", "view", "ann", time + 60, (id,), dwell_seconds=dwell))
    state, articles = UserState(), {article.id: article for article in get_newsroom().articles}
    apply_events(result.generation, [(state, events)], articles, result.encodings)
    return UserContext(result.generation, state)


def get_feed(pool, user, ranking, personalization=None, **request):
    policy = RankingPolicy(ranking=ranking, personalization=personalization)
    return build_feed(pool, user, FeedRequest(pool.now, 10, "ann", policy, **request))


def count_topics(pool, feed):
    articles = pool.catalogue.articles
    return Counter(get_newsroom().topic_of(articles[item.row].id) for item in feed.items)


def test_topic_share_grows_with_reads_and_personalization(trained_pool, ranking):
    def get_mean_count(read_count, personalization):
        counts = []
        for topic, ids in get_old_ids_by_topic().items():
            user = make_user((ids[:read_count], None))
            feed = get_feed(trained_pool, user, ranking, personalization)
            counts.append(count_topics(trained_pool, feed)[topic])
        return sum(counts) / len(counts)

    assert get_mean_count(10, None) > get_mean_count(10, 0.25) > get_mean_count(10, 0)
    assert get_mean_count(10, None) > get_mean_count(2, None)
    assert get_mean_count(10, None) > 3.5


def test_both_of_two_interests_appear(trained_pool, ranking):
    ids = get_old_ids_by_topic()
    pairs = list(zip(list(ids), list(ids)[len(ids) // 2 :], strict=False))
    has_both = []
    for first, second in pairs:
        user = make_user((ids[first][:5] + ids[second][:5], None))
        counts = count_topics(trained_pool, get_feed(trained_pool, user, ranking))
        has_both.append(bool(counts[first] and counts[second]))
    assert sum(has_both) >= 0.8 * len(pairs)


def test_top_scored_article_leads_and_scores_descend(trained_pool, ranking):
    for ids in get_old_ids_by_topic().values():
        feed = get_feed(trained_pool, make_user((ids[:10], None)), ranking)
        (candidates, *_), scores = feed.candidate_batches, [item.score for item in feed.items]
        popular_row = next(row for row in candidates.rows.tolist() if row != feed.items[0].row)
        boosts = {trained_pool.catalogue.keys[popular_row]: 1e6}
        boosted = get_feed(trained_pool, make_user((ids[:10], None)), ranking, boosts=boosts)
        skipped_rows = {skipped.row for skipped in boosted.skipped}
        assert boosted.items[0].row == popular_row or popular_row in skipped_rows
        assert scores == sorted(scores, reverse=True)


def test_reads_on_different_topics_of_a_category_raise_it_for_the_session(trained_pool, ranking):
    result, articles = get_training_result(), {one.id: one for one in get_newsroom().articles}
    ids_by_category = {}
    for ids in get_old_ids_by_topic().values():
        ids_by_category.setdefault(articles[ids[0]].category, []).append(ids)

    def count_category(category, read_ids, seconds_ago, personalization=None):
        events = [
            Event(id, "view", "ann", trained_pool.now - seconds_ago + index, (id,), dwell_seconds=1)
            for index, id in enumerate(read_ids)
        ]
        state = UserState()
        apply_events(result.generation, [(state, events)], articles, result.encodings)
        feed = get_feed(
            trained_pool, UserContext(result.generation, state), ranking, personalization
        )
        catalogue = trained_pool.catalogue
        return sum(catalogue.articles[item.row].category == category for item in feed.items)

    totals = Counter()
    for category, topics in ids_by_category.items():
        read_ids = [topics[index % len(topics)][-1 - index] for index in range(3)]
        count = count_category(category, read_ids, 60)
        assert count >= 3, category
        totals.update(
            now=count,
            later=count_category(category, read_ids, HOUR),
            disabled=count_category(category, read_ids, 60, personalization=0),
        )
    assert totals["now"] > 1.3 * max(totals["later"], totals["disabled"])


def test_broad_reader_gets_the_uncalibrated_feed(trained_pool, ranking):
    user = make_user(([ids[0] for ids in get_old_ids_by_topic().values()], None))
    feed = get_feed(trained_pool, user, ranking)
    assert feed.strategy == "personal"
    assert feed.items == get_feed(trained_pool, user, ranking, 0).items


def test_long_reads_outweigh_bounces(trained_pool, ranking):
    ids, totals = get_old_ids_by_topic(), Counter()
    for first, second in zip(list(ids), list(ids)[::-1], strict=True):
        user = make_user((ids[first][:6], 90), (ids[second][:6], 1))
        counts = count_topics(trained_pool, get_feed(trained_pool, user, ranking))
        totals.update(long=counts[first], bounced=counts[second])
    assert totals["long"] > 1.5 * totals["bounced"]


def test_demoted_article_is_not_moved_up(trained_pool, ranking):
    user = make_user((next(iter(get_old_ids_by_topic().values()))[:10], None))
    row = get_feed(trained_pool, user, ranking).items[1].row
    feed = get_feed(trained_pool, user, ranking, boosts={trained_pool.catalogue.keys[row]: 1e-3})
    assert row not in [item.row for item in feed.items]


def test_interest_reason_is_given_only_for_the_users_topics(trained_pool, ranking):
    policy, articles = RankingPolicy(ranking=ranking), trained_pool.catalogue.articles

    def get_matched_ids(user):
        feed = get_feed(trained_pool, user, ranking)
        explanations = explain_feed(feed, policy)
        rows = [row for row, _ in feed.items if INTEREST_REASON in explanations[row].reasons]
        return [articles[row].id for row in rows]

    assert get_matched_ids(make_user()) == []
    is_on_topic = [
        get_newsroom().topic_of(id) == topic
        for topic, ids in get_old_ids_by_topic().items()
        for id in get_matched_ids(make_user((ids[:10], None)))
    ]
    assert sum(is_on_topic) > 0.5 * len(is_on_topic) > 20


def test_generation_without_topics_serves_uncalibrated(trained_pool, ranking, monkeypatch):
    generation = replace(trained_pool.catalogue.generation, topic_model=None)
    monkeypatch.setattr(trained_pool.catalogue, "generation", generation)
    user = make_user((next(iter(get_old_ids_by_topic().values()))[:10], None))
    feed = get_feed(trained_pool, user, ranking)
    assert (len(feed.items), feed.interests) == (10, None)

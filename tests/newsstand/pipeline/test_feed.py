import numpy as np
import pytest

from newsstand.catalogue import CandidatePool
from newsstand.data.records import Event, hash_article_id
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.models.blend import FEED_TASK
from newsstand.pipeline.explanation import explain_feed
from newsstand.pipeline.feed import build_feed
from newsstand.ranking.scorers import score_candidates
from newsstand.timestamps import DAY, HOUR
from newsstand.users.context import UserContext
from tests.support.catalogues import (
    NOW,
    build_catalogue,
    get_feed_ids,
    get_most_active_users,
    load_trained_user,
    make_article,
    make_event,
)
from tests.support.factories import make_filters


def test_feed_excludes_read_embargoed_withdrawn_and_expired_articles():
    catalogue = build_catalogue(
        [
            make_article("live"),
            make_article("read"),
            make_article("disliked"),
            make_article("excluded"),
            make_article("embargoed", age=-60),
            make_article("withdrawn", withdrawn=True),
            make_article("expired", expires_at=NOW - 1),
            make_article("evergreen", age=30 * DAY, expires_at=NOW + 1),
        ]
    )
    history = [make_event("view", "read"), make_event("dislike", "disliked")]
    assert get_feed_ids(catalogue, history, blocked_keys={hash_article_id("excluded")}) == [
        "live",
        "evergreen",
    ]


def test_article_that_expired_after_the_pool_was_built_is_excluded():
    catalogue = build_catalogue(
        [make_article("brief", expires_at=NOW + 0.1), make_article("lasting")]
    )
    assert get_feed_ids(catalogue, now=NOW + 0.2) == ["lasting"]


def test_backfill_articles_only_fill_an_incomplete_page():
    articles = [
        make_article("live", age=47 * HOUR),
        make_article("old", age=3 * DAY),
        make_article("ancient", age=8 * DAY),
    ]
    catalogue = build_catalogue(articles, clicks=["old"] * 50)
    assert get_feed_ids(catalogue) == ["live", "old"]
    assert get_feed_ids(catalogue, limit=1) == ["live"]


def test_new_user_gets_popular_fresh_and_diverse_articles():
    sport = [make_article(f"sport{n}", category="sport") for n in range(10)]
    others = [
        make_article("hit", age=5 * HOUR),
        make_article("arts", age=3 * HOUR, category="arts"),
        make_article("stale", age=40 * HOUR),
    ]
    ids = get_feed_ids(build_catalogue(sport + others, clicks=["hit"] * 9), limit=4)
    assert ids[0] == "hit"
    assert "arts" in ids
    assert "stale" not in ids


def test_retrieval_deepens_until_the_page_is_full():
    duplicates = [make_article(f"duplicate{n}", "Bridge closes after storm") for n in range(700)]
    others = [make_article(f"other{n}", age=DAY) for n in range(30)]
    ids = get_feed_ids(build_catalogue(duplicates + others))
    assert len(ids) == 20
    assert sum(id.startswith("duplicate") for id in ids) == 1


@pytest.mark.parametrize("selector", ["category:rare,none", "tag:t", "source:s"])
def test_narrow_filter_fills_the_page(selector):
    rare = [
        make_article(f"rare{n}", age=DAY, category="rare", tags=("x", "t"), source="s")
        for n in range(25)
    ]
    ids = get_feed_ids(
        build_catalogue(rare + [make_article(f"new{n}") for n in range(500)]),
        filters=make_filters(selector),
    )
    assert [id[:4] for id in ids] == ["rare"] * 20


def test_boosted_articles_are_retrieved_and_caps_apply():
    articles = [make_article(f"new{n}", source=f"s{n % 8}") for n in range(300)]
    catalogue = build_catalogue([make_article("buried", age=DAY), *articles])
    ids = get_feed_ids(catalogue, boosts={hash_article_id("buried"): 50}, caps={("source", "*"): 2})
    assert ids[0] == "buried"
    assert len(ids) == 17


def test_users_get_distinct_full_feeds_with_explanations(trained_pool):
    feeds = [
        build_feed(trained_pool, load_trained_user(id), FeedRequest(trained_pool.now))
        for id in get_most_active_users(5)
    ]
    assert {(feed.strategy, len(feed.items)) for feed in feeds} == {("personal", 20)}
    assert len({tuple(item.row for item in feed.items) for feed in feeds}) == 5
    explanations = explain_feed(feeds[0], RankingPolicy())
    assert all(explanations[item.row].reasons for item in feeds[0].items)
    similar_rows = {explanations[item.row].most_similar_row for item in feeds[0].items} - {None}
    assert similar_rows
    assert {trained_pool.catalogue.keys[row] for row in similar_rows} <= set(
        load_trained_user(get_most_active_users(1)[0]).profile.recent_reads
    )


def test_dislike_penalizes_similar_articles(trained_pool):
    def get_mean_similarity_after(type):
        user = load_trained_user(get_most_active_users(1)[0])
        first = build_feed(trained_pool, user, FeedRequest(trained_pool.now)).items[0].row
        user.profile.apply_event(
            Event("e", type, "u", trained_pool.now, (trained_pool.catalogue.articles[first].id,)), 0
        )
        rows = [
            item.row for item in build_feed(trained_pool, user, FeedRequest(trained_pool.now)).items
        ]
        units = trained_pool.catalogue.get_unit_vectors(np.array([first, *rows]))
        return (units[1:] @ units[0]).mean()

    assert get_mean_similarity_after("dislike") < get_mean_similarity_after("view") - 0.02


def test_explanation_never_names_a_hidden_article(trained_pool):
    feed = build_feed(
        trained_pool, load_trained_user(get_most_active_users(1)[0]), FeedRequest(trained_pool.now)
    )
    assert {
        explanation.most_similar_row
        for explanation in explain_feed(feed, RankingPolicy(), lambda _: True).values()
    } == {None}


def test_trending_counts_views_as_reads():
    catalogue = build_catalogue(
        [make_article("viewed"), make_article("clicked")], None, ["clicked"]
    )
    catalogue.counters.add_events(
        Event(f"view {n}", "view", str(n), NOW - 1, ("viewed",)) for n in range(100)
    )
    policy = RankingPolicy(ranking="trending")
    assert get_feed_ids(catalogue, policy=policy) == ["viewed", "clicked"]


def test_boosts_and_caps_are_named_as_reasons():
    articles = [make_article(str(n), age=(n + 1) * HOUR, source="ab"[n == 2]) for n in range(3)]
    catalogue = build_catalogue(articles)
    request = FeedRequest(NOW, boosts={hash_article_id("1"): 9}, caps={("source", "a"): 1})
    pool, user = CandidatePool.from_catalogue(catalogue, NOW), UserContext(catalogue.generation)
    feed = build_feed(pool, user, request)
    explanations = explain_feed(feed, request.policy)

    assert [item.row for item in feed.items] == [1, 2]
    assert explanations[1].reasons[0] == "Boosted by the editors"
    assert "limit on another section or source" in explanations[2].reasons[0]


def test_variant_model_changes_the_blends_scores(trained_pool):
    user = load_trained_user(get_most_active_users(1)[0])
    rows = trained_pool.rows.tolist()
    candidates = Candidates(trained_pool.catalogue, user, rows, trained_pool.now)
    default, gru, bow = (
        score_candidates(candidates, RankingPolicy(model), FEED_TASK).tolist()
        for model in ("", "gru", "bow")
    )
    assert default == gru != bow

import time

import numpy as np
import pytest

from indexer.repositories.experiments import EXPERIMENTS
from newsstand.data.requests import RankingPolicy
from newsstand.experiments.assignment import Experiment, Variant
from newsstand.reranking.similarity import compute_similarities, make_duplicate_index
from newsstand.timestamps import HOUR
from service.serving import recommendations
from service.serving.queries import FeedQuery
from service.serving.users import build_anonymous_user
from tests.support.api_client import (
    get_article_ids,
    get_most_active_user,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.trained_dataset import get_newsroom
from workers.jobs.update_counters import CounterUpdater


def get_simulated_ids(api, count):
    return [id for id in get_article_ids(api.get_feed(limit=100)) if id.startswith("article-")][
        :count
    ]


def test_first_click_personalizes_feed_and_excludes_the_article(api):
    user_id = make_unique_id("user")
    before = api.get_feed(user_id=user_id)
    assert (before["strategy"], len(get_article_ids(before))) == ("popular", 20)

    api.send_event("click", user_id, get_article_ids(before)[0], request_id=before["request_id"])
    assert get_article_ids(before)[0] not in get_article_ids(api.get_feed(user_id=user_id))
    api.run_pending_jobs()
    assert api.get_feed(user_id=user_id)["strategy"] == "personal"


def test_post_returns_the_same_feed_as_get(api):
    excluded = get_article_ids(api.get_feed(user_id=get_most_active_user(3)))[:5]
    posted = api.post(
        "/v1/feed", {"user_id": get_most_active_user(3), "exclude": excluded, "limit": 3}
    )
    assert get_article_ids(posted) == get_article_ids(
        api.get_feed(user_id=get_most_active_user(3), exclude=excluded, limit=3)
    )
    assert not set(excluded) & set(get_article_ids(posted))


@pytest.mark.parametrize("threshold", [None, 0.4])
def test_pages_have_no_repeats_or_duplicates_across_processes(open_api, threshold):
    processes = [open_api(feed={"duplicate_threshold": threshold}) for _ in range(2)]
    served_ids, cursor = [], ""
    for page_index in range(6):
        page = processes[page_index % 2].get_feed(user_id=get_most_active_user(5), cursor=cursor)
        served_ids, cursor = served_ids + get_article_ids(page), page["next_cursor"]
    assert len(set(served_ids)) == 120

    catalogue = processes[0].container.cache.snapshot.catalogue
    rows = np.array([catalogue.find_row(id) for id in served_ids])
    if threshold:
        index = make_duplicate_index(catalogue)
        cosines = compute_similarities(index, rows, rows, -1.0)
        assert np.triu(cosines, 1).max() <= threshold + 1e-5
    else:
        assert len({catalogue.stories.ids[row] for row in rows}) == 120


def test_near_duplicate_published_between_pages_is_skipped(api):
    category, _ = api.publish_category(6)
    first = api.get_feed(category=category, limit=3)
    (duplicate_id,) = api.publish(make_article(category=category, title=first["items"][0]["title"]))
    second_page = api.get_feed(category=category, cursor=first["next_cursor"], explain=True)
    assert len(get_article_ids(second_page)) == 3
    assert second_page["skipped"] == [
        {"id": duplicate_id, "duplicate_of": get_article_ids(first)[0], "reason": "duplicate"}
    ]
    assert second_page["next_cursor"] is None


def test_modified_or_other_users_cursor_is_rejected(api):
    cursor = api.get_feed(user_id=get_most_active_user(5))["next_cursor"]
    for user_id, invalid_cursor in (
        (get_most_active_user(6), cursor),
        (get_most_active_user(5), f"AAAA{cursor}"),
        (get_most_active_user(5), "é"),
    ):
        response = api.client.get("/v1/feed", params={"user_id": user_id, "cursor": invalid_cursor})
        assert response.status_code == 422
        assert response.json()["detail"].startswith("cursor:")


def test_filters_apply_before_top_k(api):
    arts, money, source, tag = (
        make_unique_id("Arts, film"),
        make_unique_id("money"),
        make_unique_id("wire"),
        make_unique_id("tag"),
    )
    old_time = time.time() - 40 * HOUR
    old_ids = api.publish(
        *(make_article(category=arts, published_at=old_time, tags=[tag]) for _ in range(4))
    )
    fresh = api.publish(*(make_article(category=money, source=source) for _ in range(3)))

    def get_feed_ids(**filters):
        return set(get_article_ids(api.get_feed(user_id=get_most_active_user(7), **filters)))

    assert len(get_feed_ids(category=arts, limit=3)) == 3
    assert get_feed_ids(category=arts) == get_feed_ids(tag=tag) == set(old_ids)
    assert get_feed_ids(category=[arts, money]) == {*old_ids, *fresh}
    assert get_feed_ids(category=f"{money},nothing") == get_feed_ids(source=source) == set(fresh)
    assert get_feed_ids(category=[arts, money], max_age_hours=2) == set(fresh)
    assert get_feed_ids(category=arts, exclude=old_ids[:3]) == {old_ids[3]}
    assert get_feed_ids(category=arts, source=source) == set()


def test_category_lifetime_overrides_the_default(open_api):
    category = make_unique_id("live")
    api = open_api(feed={"category_lifetime_hours": {category: 1}})
    expired_id, live_id = api.publish(
        make_article(category=category, published_at=time.time() - 2 * HOUR),
        make_article(category=category),
    )
    items = api.get_feed(category=category)["items"]
    assert [(item["id"], "older" in item) for item in items] == [
        (live_id, False),
        (expired_id, True),
    ]


def test_updated_article_is_reencoded(api):
    category, (id,) = api.publish_category(1)
    generation = api.container.cache.snapshot.generation.id
    before = api.container.store.generations.get_encodings(generation, [id])[id].vector
    title = get_newsroom().articles[0].title
    api.publish({"id": id, "title": title, "category": category})
    assert not np.allclose(
        api.container.store.generations.get_encodings(generation, [id])[id].vector, before
    )
    assert [item["title"] for item in api.get_feed(category=category)["items"]] == [title]


def test_dislike_excludes_near_duplicates_and_lowers_similar_scores(api):
    (disliked_id,), user_id = get_simulated_ids(api, 1), make_unique_id("user")
    similar_ids = get_article_ids(api.get("/v1/related", article_id=disliked_id, limit=5))
    original = api.get(make_resource_path("articles", disliked_id))
    text_fields = {
        name: original[name] for name in ("title", "summary", "body") if name in original
    }
    (duplicate_id,) = api.publish(make_article(**text_fields, category=original["category"]))

    def get_total_score():
        ranked = api.post("/v1/rank", {"user_id": user_id, "article_ids": similar_ids})
        return sum(item["score"] for item in ranked["items"])

    before = get_total_score()
    api.send_event("dislike", user_id, disliked_id)
    assert get_total_score() < before - 1
    served_ids = {
        id for page in api.get_all_pages(user_id=user_id, limit=100) for id in get_article_ids(page)
    }
    assert not served_ids & {disliked_id, duplicate_id}
    api.client.delete(make_resource_path("articles", duplicate_id))


def test_without_consent_recent_reads_personalize_and_nothing_is_stored(api):
    recent, user_id, store = get_simulated_ids(api, 3), make_unique_id("user"), api.container.store
    before = store.count_records()
    parameters = {"user_id": user_id, "consent": False, "recent": recent}
    first = api.get_feed(**parameters)
    second = api.get_feed(**parameters, cursor=first["next_cursor"])
    assert first["strategy"] == second["strategy"] == "personal"
    assert len({*recent, *get_article_ids(first), *get_article_ids(second)}) == 43
    api.run_pending_jobs()
    assert store.count_records() == before
    assert api.client.get(make_resource_path("users", user_id)).status_code == 404

    for age_seconds, id in zip((3, 2, 1), recent, strict=True):
        api.send_event("view", user_id, id, time=time.time() - age_seconds)
    api.run_pending_jobs()
    snapshot = api.container.cache.snapshot
    model = snapshot.generation.serving_model
    anonymous_context = build_anonymous_user(snapshot.catalogue, recent, time.time()).context
    stored_context = api.container.recommendations.load_context(FeedQuery(user_id)).user.context
    assert anonymous_context.get_user_vector(model) == pytest.approx(
        stored_context.get_user_vector(model), abs=2e-3
    )


def test_related_articles_are_similar_but_not_near_duplicates(api):
    (source,) = get_simulated_ids(api, 1)
    original = api.get(make_resource_path("articles", source))
    text_fields = {
        name: original[name] for name in ("title", "summary", "body") if name in original
    }
    (archived,) = api.publish(
        make_article(**text_fields, category=original["category"], published_at=1e9)
    )

    for id in source, archived:
        items = api.get("/v1/related", article_id=id, limit=5)["items"]
        assert len(items) == 5
        assert source not in [item["id"] for item in items]
        assert sum(item.get("category") == original["category"] for item in items) >= 4
        assert [item["score"] for item in items] == sorted(
            (item["score"] for item in items), reverse=True
        )
    assert api.client.get("/v1/related?article_id=unknown").status_code == 404


def test_trending_is_ordered_by_clicks(api):
    category, (unclicked_id, most_clicked_id, once_clicked_id) = api.publish_category(3)
    for article_id in most_clicked_id, most_clicked_id, most_clicked_id, once_clicked_id:
        api.send_event("click", make_unique_id("user"), article_id)
    CounterUpdater(api.container.store).refresh()
    api.run_pending_jobs()
    assert get_article_ids(api.get("/v1/trending", category=category)) == [
        most_clicked_id,
        once_clicked_id,
        unclicked_id,
    ]


def test_batch_returns_one_list_per_user_without_ads(open_api):
    api, user_ids = (
        open_api(ads={"positions": [1]}),
        [get_most_active_user(1), get_most_active_user(2), make_unique_id("user")],
    )
    feeds = api.post("/v1/feeds", {"user_ids": user_ids, "limit": 3})["feeds"]
    for user_id in user_ids:
        assert [item["id"] for item in feeds[user_id]["items"]] == get_article_ids(
            api.get_feed(user_id=user_id, limit=3)
        )
    assert len({feed["request_id"] for feed in feeds.values()}) == 3


def test_rank_includes_old_articles_and_omits_unknown_and_embargoed(api):
    (archived,) = api.publish(make_article(published_at=1e9))
    (embargoed,) = api.publish(make_article(published_at=time.time() + HOUR))
    expected_ids = [archived, *get_simulated_ids(api, 5)]
    ranked = api.post(
        "/v1/rank",
        {"user_id": get_most_active_user(1), "article_ids": [*expected_ids, "unknown", embargoed]},
    )
    scores = [item["score"] for item in ranked["items"]]
    assert sorted(get_article_ids(ranked)) == sorted(expected_ids)
    assert scores == sorted(scores, reverse=True)


def test_ad_slot_positions_span_pages_and_are_not_logged(open_api):
    api, user_id = open_api(ads={"positions": [2, 5], "every": 3}), make_unique_id("user")
    first = api.get_feed(user_id=user_id, limit=3)
    second = api.get_feed(user_id=user_id, limit=3, cursor=first["next_cursor"])
    items = first["items"] + second["items"]
    assert [item for item in items if item["type"] == "ad"] == [
        {"type": "ad", "position": position} for position in (2, 5, 8)
    ]
    assert [position for position, item in enumerate(items, 1) if item["type"] == "ad"] == [2, 5, 8]
    assert [
        (list(served_list.article_ids), served_list.positions)
        for served_list in api.get_served_lists(user_id)
    ] == [
        (get_article_ids(first), (0, 2, 3)),
        (get_article_ids(second), (5, 6, 8)),
    ]


@pytest.mark.parametrize(("model", "variant"), [("", "fresh"), ("absent", None)])
def test_experiment_sets_the_policy_unless_its_model_is_missing(api, model, variant):
    user_id, store = make_unique_id("user"), api.container.store
    fresh = Variant("fresh", 100, RankingPolicy(model, "newest"))
    EXPERIMENTS.put(store, "running", Experiment("trial", (fresh,), time.time()))
    api.container.cache.update()
    EXPERIMENTS.delete(store, "running")

    feed = api.get_feed(user_id=user_id)
    times = [item["published_at"][:19] for item in feed["items"]]
    assert feed["variant"] == variant
    assert (times == sorted(times, reverse=True)) == bool(variant)
    (served,) = api.get_served_lists(user_id)
    assert (served.experiment, served.variant) == (("trial", variant) if variant else ("", ""))


@pytest.mark.parametrize("failing_stage", ["match", "features"])
@pytest.mark.expect_fallback
@pytest.mark.expect_logged_error("ArithmeticError")
def test_retrieval_or_ranking_error_returns_the_fallback(api, monkeypatch, failing_stage):
    def raise_error(*_):
        raise ArithmeticError

    if failing_stage == "match":
        monkeypatch.setattr(api.container.cache.snapshot, "retrieve", raise_error)
    else:
        monkeypatch.setattr(
            "newsstand.features.candidates.Candidates.compute_relevance", raise_error
        )
    feed = api.get_feed(user_id=get_most_active_user(1), explain=True)
    assert (feed["strategy"], len(get_article_ids(feed))) == ("fallback", 20)

    monkeypatch.setattr(recommendations, "rank_candidates", raise_error)
    ranked = api.post(
        "/v1/rank", {"user_id": get_most_active_user(1), "article_ids": get_article_ids(feed)}
    )
    assert (ranked["strategy"], get_article_ids(ranked)) == ("fallback", get_article_ids(feed))

    monkeypatch.setattr("newsstand.pipeline.related.RelatedFinder.find_items", raise_error)
    related = api.get("/v1/related", article_id=get_article_ids(feed)[0])
    assert related["strategy"] == "fallback"
    assert get_article_ids(related)
    assert get_article_ids(feed)[0] not in get_article_ids(related)

    metrics = api.client.get("/metrics").text
    for stage in "feed", "rank", "related":
        assert f'newsstand_errors_total{{stage="{stage}"}} 1.0' in metrics

import time

import pytest

from newsstand.data.records import StoryLinks
from newsstand.timestamps import DAY, HOUR, MINUTE
from tests.support.api_client import (
    get_article_ids,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.serving import wait_until
from workers.jobs.link_stories import StoryLinker


@pytest.fixture
def story(api):
    """Publish a report, another source's copy and a development. Return their category and ids."""
    category, words = make_unique_id("section"), make_article()["title"]
    versions = [
        (f"{words} notice issued", "Local", 3 * HOUR),
        (f"Notice issued, officials say: {words}", "Wire", 3 * HOUR - 5 * MINUTE),
        (f"{words} notice lifted", "Local", MINUTE),
    ]
    articles = [
        make_article(title=title, source=source, category=category, published_at=time.time() - age)
        for title, source, age in versions
    ]
    return category, *api.publish(*articles)


def get_thread_ids(api, story_id):
    return get_article_ids(api.get(make_resource_path("stories", story_id)))


def test_feed_has_the_development_and_explains_the_skipped_articles(api, story):
    category, report, copy, development = story
    api.publish(make_article(category=category, published_at=time.time() - DAY))
    page = api.get_feed(user_id=make_unique_id("u"), category=category, limit=2, explain=True)
    item = page["items"][0]
    assert (item["id"], "update" in item) == (development, False)
    assert [other["id"] for other in item["story"]] == [copy, report]
    assert {(skip["id"], skip["duplicate_of"], skip["reason"]) for skip in page["skipped"]} == {
        (report, development, "same_story"),
        (copy, development, "same_story"),
    }
    assert get_thread_ids(api, item["story_id"]) == [development, copy, report]


def test_user_who_read_the_report_gets_only_the_update(api, story):
    category, report, copy, development = story
    user_id = make_unique_id("u")
    api.send_event("view", user_id, report)
    for identity in {"user_id": user_id}, {"consent": False, "recent": report}:
        page = api.get_feed(**identity, category=category, explain=True)
        (item,) = page["items"]
        assert (item["id"], item["update"]) == (development, True)
        assert item["reasons"] == ["An update to a story that you read"]
        assert page["skipped"] == [{"id": copy, "duplicate_of": report, "reason": "duplicate"}]


def test_exclude_also_omits_duplicates_on_every_list(api, story):
    category, report, _, development = story
    topic = api.get(make_resource_path("articles", report))["title"]
    (other_id,) = api.publish(make_article(summary=topic))
    for path, parameters in (
        ("/v1/feed", {"consent": False}),
        ("/v1/trending", {}),
        ("/v1/related", {"article_id": other_id}),
    ):
        page = api.get(path, **parameters, category=category, exclude=report)
        assert get_article_ids(page) == [development]


def test_thread_has_only_public_articles_of_any_age(api):
    story_id, now = make_unique_id("election/2027"), time.time()
    archived, live, withdrawn, blocked, _, _ = api.publish(
        make_article(story_id=story_id, published_at=now - 90 * DAY),
        *(make_article(story_id=story_id) for _ in range(3)),
        make_article(story_id=story_id, published_at=now + HOUR),
        make_article(story_id=story_id, published_at=now - HOUR, expires_at=now - MINUTE),
    )
    api.client.delete(make_resource_path("articles", withdrawn)).raise_for_status()
    api.create_rule("block", article_id=blocked)
    api.run_pending_jobs()
    wait_until(lambda: get_thread_ids(api, story_id) == [live, archived])
    assert api.get(make_resource_path("articles", live))["story_id"] == story_id
    assert api.client.get("/v1/stories/unknown").status_code == 404


@pytest.mark.expect_logged_error("has not read the store yet")
def test_thread_is_unavailable_until_the_process_has_loaded(api):
    story_id = make_unique_id("story")
    api.publish(make_article(story_id=story_id))
    api.container.cache.snapshot.is_loaded = False
    assert api.client.get(make_resource_path("stories", story_id)).status_code == 503


def test_story_id_survives_a_correction_and_a_restart(api, story):
    category, report, copy, development = story
    store = api.container.store
    stored = store.articles.get_many([report, copy, development])
    api.publish({"id": report, "title": make_article()["title"], "category": category})
    StoryLinker(store, api.container.settings.feed).refresh()
    api.run_pending_jobs()
    assert get_thread_ids(api, stored[report].effective_story_id) == [development, copy, report]
    assert store.articles.get_many([development]) == {development: stored[development]}


def test_restart_links_only_the_articles_that_arrived_since(api):
    store, words = api.container.store, make_article()["title"]
    versions = [("lentil", 300), ("tomato", 180), ("onion", 240)]
    ids = [
        api.publish(make_article(title=f"{words} {name}", published_at=time.time() - age))[0]
        for name, age in versions
    ]
    stored = store.articles.get_many(ids)
    copy = make_article(title=f"{words} onion!", source="Wire")
    api.post("/v1/articles", copy)
    StoryLinker(store, api.container.settings.feed).refresh()
    assert store.articles.get_many(ids) == stored
    assert store.articles.get_many([copy["id"]])[copy["id"]].story_links.duplicate_ids


def test_links_of_an_outdated_revision_are_not_stored(api):
    (article_id,), articles = api.publish(make_article()), api.container.store.articles
    outdated = articles.get_many([article_id])[article_id]
    articles.set_withdrawn(article_id, True)
    articles.set_story_links([(outdated, StoryLinks("story", "text"))])
    stored = articles.get_many([article_id])[article_id]
    assert (stored.withdrawn, stored.story_links) == (True, None)

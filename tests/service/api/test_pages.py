"""Whole pages: several modules from one request."""

import time
from collections import Counter

import pytest

from newsstand.timestamps import MINUTE
from tests.support.api_client import (
    assert_success,
    get_article_ids,
    get_most_active_user,
    make_article,
    make_unique_id,
)
from tests.support.serving import make_auth_header


def make_modules(*types, **fields):
    return [{"name": f"{type} {n}", "type": type} | fields for n, type in enumerate(types)]


def get_module_ids(api, modules, **fields):
    page = api.post("/v1/page", {"modules": modules} | fields)
    return [get_article_ids(module) for module in page["modules"]]


def test_page_reads_the_user_once_and_logs_each_module(api, monkeypatch):
    user_id, users, loads = get_most_active_user(4), api.container.store.users, []
    source_id = get_article_ids(api.get_feed(user_id=user_id))[0]
    modules = make_modules("feed", "trending", "latest", "feed", limit=6)
    modules.insert(0, {"name": "next", "type": "related", "article_id": source_id, "limit": 2})
    load_states = users.load_states
    monkeypatch.setattr(
        users,
        "load_states",
        lambda *arguments: loads.append(arguments[1]) or load_states(*arguments),
    )

    page = api.post("/v1/page", {"user_id": user_id, "modules": modules, "explain": True})

    assert len(loads) == 1
    assert [(module["strategy"], len(module["items"])) for module in page["modules"]] == [
        ("related", 2),
        ("personal", 6),
        ("trending", 6),
        ("latest", 6),
        ("personal", 6),
    ]
    items = [item for module in page["modules"] for item in module["items"]]
    assert len({item["story_id"] for item in items}) == len(items)
    assert source_id not in [item["id"] for item in items]
    assert all(item["reasons"] for item in items[2:])
    served = {served.request_id: served for served in api.get_served_lists(user_id)}
    for requested, module in zip(modules, page["modules"], strict=True):
        assert served[module["request_id"]].surface == module["name"] == requested["name"]
        assert list(served[module["request_id"]].article_ids) == get_article_ids(module)


def test_modules_stay_short_instead_of_repeating_a_story_or_a_read(api):
    category, story_id, user_id = map(make_unique_id, ("section", "story", "user"))
    newest, older, read, *story = api.publish(
        *(
            make_article(category=category, published_at=time.time() - (n + 1) * MINUTE)
            | ({"story_id": story_id} if n > 2 else {})
            for n in range(6)
        )
    )
    api.send_event("view", user_id, read)
    modules = make_modules("latest", "feed", "trending", category=[category])
    modules[0]["limit"] = 2

    latest, feed, trending = get_module_ids(api, modules, user_id=user_id)
    assert (latest, len(feed), trending) == ([newest, older], 1, [])
    assert feed[0] in story

    served_count = len(api.get_served_lists(user_id))
    latest, _, _ = get_module_ids(api, modules, user_id=user_id, consent=False, recent=[newest])
    assert latest == [older, read]
    assert len(api.get_served_lists(user_id)) == served_count


def test_top_story_leads_the_first_feed_module_and_appears_once(api):
    category, _ = api.publish_category(8)
    story_id = make_unique_id("story")
    top_id, sibling_id = api.publish(
        *(make_article(category=category, story_id=story_id) for _ in range(2))
    )
    api.create_rule("top", article_id=top_id)
    modules = make_modules("latest", "feed", "feed", limit=3)

    page = api.post("/v1/page", {"modules": modules, "filter": [f"category:{category}"]})

    lead = page["modules"][1]["items"][0]
    assert (lead["id"], lead["placed"]) == (top_id, "top")
    ids = [id for module in page["modules"] for id in get_article_ids(module)]
    assert (len(ids), ids.count(top_id), ids.count(sibling_id)) == (9, 1, 0)


def test_cap_on_every_category_does_not_cut_a_section(api):
    tag = make_unique_id("tag")
    sport, _ = api.publish_category(8, tags=[tag])
    golf, _ = api.publish_category(8)
    api.create_rule("cap", category="*", most=2)

    def count_categories(**filters):
        feed = api.get_feed(limit=8, **filters)
        (module_ids,) = get_module_ids(api, make_modules("feed", limit=8, **filters))
        assert len(module_ids) == len(feed["items"])
        return Counter(item.get("category") for item in feed["items"])

    assert count_categories(category=[sport]) == count_categories(tag=[tag]) == {sport: 8}
    assert count_categories(filter=[f"category:{sport},{golf}"]) == {sport: 4, golf: 4}
    home_counts = count_categories(filter=["-paywall:true"])
    assert max(count for category, count in home_counts.items() if category) <= 2


@pytest.mark.expect_fallback
def test_token_filter_holds_in_every_module_also_while_the_store_is_down(api):
    category, free_ids = api.publish_category(3)
    api.publish(make_article(category=category, attributes={"paywall": True}))
    token = api.post("/v1/tokens", {"user_id": make_unique_id("u"), "filter": ["-paywall:true"]})
    headers = make_auth_header(token["token"])
    body = {"modules": make_modules("latest", "trending", "feed", category=[category], limit=2)}

    for api.container.cache.store_is_up in True, False:
        page = assert_success(api.client.post("/v1/page", json=body, headers=headers))
        ids = [id for module in page["modules"] for id in get_article_ids(module)]
        assert sorted(ids) == sorted(free_ids)
    assert page["modules"][2]["strategy"] == "fallback"
    response = api.client.post("/v1/page", json=body | {"user_id": "other"}, headers=headers)
    assert response.status_code == 403


def test_unknown_article_empties_only_its_related_module(api):
    modules = [*make_modules("related", article_id="unknown"), *make_modules("latest", limit=3)]
    assert [*map(len, get_module_ids(api, modules))] == [0, 3]


def test_invalid_module_gets_an_error_that_names_the_field(api):
    for modules, field in (
        ([], "modules"),
        (make_modules(*["feed"] * 21, limit=1), "modules"),
        (make_modules(*["feed"] * 6, limit=100), "modules: the limits sum to 600"),
        (make_modules("feed", "popular"), "modules[1].type"),
        (make_modules("feed", "related"), "modules[1].article_id"),
        (make_modules("latest", article_id="a"), "modules[0].article_id"),
        (make_modules("feed", "latest", name="home"), "modules[1].name"),
        (make_modules("feed", limit=0), "modules[0].limit"),
        (make_modules("feed", filter=["language:en", "en"]), "modules[0].filter[1]"),
    ):
        response = api.client.post("/v1/page", json={"modules": modules})
        assert response.status_code == 422
        assert field in response.json()["detail"]


def test_story_module_lists_the_other_reports_newest_first(api):
    story_id, user_id, now = make_unique_id("story"), make_unique_id("user"), time.time()
    articles = [
        make_article(story_id=story_id, published_at=now - age_minutes * MINUTE, source=source)
        for age_minutes, source in ((50, "a"), (40, "a"), (30, "b"), (20, "a"), (-60, "a"))
    ]
    copy = articles[1] | {"id": make_unique_id("copy"), "source": "c"}
    earlier_id, source_id, _, later_id, *_ = api.publish(*articles, copy)
    modules = make_modules("story", article_id=source_id, filter=["-source:b"])

    (module,) = api.post("/v1/page", {"user_id": user_id, "modules": modules})["modules"]

    assert [(item["id"], "update" in item) for item in module["items"]] == [
        (later_id, True),
        (earlier_id, False),
    ]
    assert [served.request_id for served in api.get_served_lists(user_id)] == [module["request_id"]]

"""Following, muting and free-text interests, over a user's whole life cycle."""

import time

import pytest

from tests.support.api_client import (
    assert_success,
    get_article_ids,
    get_most_active_user,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.serving import make_auth_header

EMPTY = {"follow": [], "mute": [], "interests": []}


def make_path(user_id):
    return f"{make_resource_path('users', user_id)}/preferences"


def put_preferences(api, user_id, **preferences):
    return assert_success(api.client.put(make_path(user_id), json=preferences))


def test_first_feed_has_follows_and_interests_in_another_process(api, open_api):
    author, word = make_unique_id("Ng, 李"), make_article()["title"].split()[0]
    published_at, user_id = time.time() - 40 * 3600, make_unique_id("site/user")
    followed_id, matching_id = api.publish(
        make_article(attributes={"author": [author]}, published_at=published_at),
        make_article(summary=f"All about {word}s", published_at=published_at),
    )
    other_api = open_api()
    assert not {followed_id, matching_id} & {
        *get_article_ids(other_api.get_feed(user_id=user_id, limit=3))
    }
    stored = put_preferences(api, user_id, follow=[f"author:{author}"], interests=[word.title()])
    assert other_api.get(make_path(user_id)) == stored

    feed = other_api.get_feed(user_id=user_id, limit=3, explain=True)
    reasons = {item["id"]: item["reasons"][0] for item in feed["items"] if "reasons" in item}
    assert feed["strategy"] == "personal"
    assert reasons[followed_id] == f"You follow author:{author}"
    assert reasons[matching_id] == f"You are interested in {word.title()}"
    ids = [*get_article_ids(api.get("/v1/trending", limit=3)), followed_id]
    ranked = api.post("/v1/rank", {"user_id": user_id, "article_ids": [*dict.fromkeys(ids)]})
    assert get_article_ids(ranked)[0] == followed_id


def test_mute_holds_on_every_personal_list(api):
    category, user_id = make_unique_id("section"), make_unique_id("user")
    ids = kept_id, muted_id = api.publish(
        make_article(category=category), make_article(category=category, attributes={"ad": True})
    )
    api.send_event("click", user_id, "unknown")
    api.create_rule("top", article_id=muted_id)
    put_preferences(api, user_id, mute=["ad:true"], follow=[f"category:{category}"])
    query = {"filter": [f"category:{category}"]}
    modules = [{"name": "module", "type": "latest"} | query]
    lists = [
        api.get_feed(user_id=user_id, **query),
        api.post("/v1/feeds", {"user_ids": [user_id]} | query)["feeds"][user_id],
        api.post("/v1/rank", {"user_id": user_id, "article_ids": ids}),
        api.post("/v1/page", {"user_id": user_id, "modules": modules})["modules"][0],
    ]
    assert list(map(get_article_ids, lists)) == [[kept_id]] * len(lists)
    assert muted_id in get_article_ids(api.get_feed(user_id=get_most_active_user(2), **query))


def test_mute_holds_on_the_lists_that_know_the_user_only_by_a_token(api):
    story_id, user_id = make_unique_id("story"), make_unique_id("user")
    kept_id, _ = api.publish(
        make_article(story_id=story_id, tags=[story_id]),
        make_article(story_id=story_id, tags=[story_id], attributes={"ad": True}),
    )
    put_preferences(api, user_id, mute=["ad:true"])
    headers = make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])
    for path in "/v1/trending", f"/v1/stories/{story_id}":
        response = api.client.get(path, params={"filter": f"tag:{story_id}"}, headers=headers)
        assert get_article_ids(assert_success(response)) == [kept_id]


def test_explanations_name_no_article_that_is_muted_or_outside_the_token_filter(api):
    story_id, user_id = make_unique_id("story"), make_unique_id("user")
    free_id, *other_ids = api.publish(
        *(
            make_article(story_id=story_id, tags=[story_id], attributes={"tier": tier})
            for tier in ("free", "paid", "advertorial")
        )
    )
    put_preferences(api, user_id, mute=["tier:advertorial"])
    token = api.post("/v1/tokens", {"user_id": user_id, "filter": ["-tier:paid"]})["token"]
    query = {"tag": story_id, "explain": True}
    response = api.client.get("/v1/feed", params=query, headers=make_auth_header(token))
    assert get_article_ids(response.json()) == [free_id]
    assert not any(id in response.text for id in other_ids)


def test_token_reaches_only_its_own_preferences(api):
    user_id, account_id = make_unique_id("user"), make_unique_id("account")
    headers = make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])

    def get_statuses(id):
        return [
            api.client.put(make_path(id), json={"mute": ["tag:a"]}, headers=headers).status_code,
            api.client.get(make_path(id), headers=headers).status_code,
        ]

    assert (get_statuses(user_id), get_statuses(account_id)) == ([200, 200], [403, 403])
    api.post("/v1/merge", {"anonymous_id": user_id, "user_id": account_id})
    assert get_statuses(user_id) == [403, 403]


def test_preferences_are_merged_exported_and_erased(api):
    anonymous_id, user_id = make_unique_id("anonymous"), make_unique_id("user")
    put_preferences(api, anonymous_id, follow=["tag:a", "tag:b"], interests=["golf"])
    put_preferences(api, user_id, follow=["tag:c"], mute=["tag:b"])
    assert api.get(make_resource_path("users", anonymous_id))["preferences"]["interests"] == [
        "golf"
    ]
    merge = {"anonymous_id": anonymous_id, "user_id": user_id}
    api.post("/v1/merge", merge)
    expected = {"follow": ["tag:c", "tag:a"], "mute": ["tag:b"], "interests": ["golf"]}
    assert api.get(make_path(user_id)) == api.get(make_path(anonymous_id)) == expected

    expected = put_preferences(api, anonymous_id, mute=["tag:d"])
    api.post("/v1/merge", merge)
    assert api.get(make_resource_path("users", user_id))["preferences"] == expected
    assert_success(api.client.delete(make_resource_path("users", user_id)))
    assert api.get(make_path(user_id)) == api.get(make_path(anonymous_id)) == EMPTY
    assert api.client.get(make_resource_path("users", user_id)).status_code == 404


@pytest.mark.parametrize("populated_settings", ["sqlite"], indirect=True)
def test_invalid_input_gets_422_that_names_the_field(api):
    path = make_path(make_unique_id("user"))
    for method, url, body, field in [
        ("PUT", path, {"follow": ["tag:a", "golf"]}, "follow[1]"),
        ("PUT", path, {"mute": ["tag:,"]}, "mute[0]"),
        ("PUT", path, {"mute": [f"tag:{index:01000}" for index in range(10)]}, "mute"),
        ("PUT", path, {"interests": [" "]}, "interests[0]"),
        ("PUT", path, {"interests": ["a"] * 21}, "interests"),
        ("GET", "/v1/feed?filter=:en", None, "filter[0]"),
        ("GET", "/v1/trending?filter=tag:" + "a," * 101, None, "filter[0]"),
        ("POST", "/v1/tokens", {"user_id": "a", "filter": ["--tag:a"]}, "filter[0]"),
        ("POST", "/v1/tokens", {"user_id": "a", "filter": ["a:" + "é" * 1500] * 2}, "filter"),
        ("POST", "/v1/rules", {"action": "block", "selector": "tag"}, "selector"),
        ("POST", "/v1/articles", make_article(attributes={"tag": "a"}), "attributes.tag"),
        ("POST", "/v1/articles", make_article(attributes={"a:b": 1}), "attributes"),
        ("POST", "/v1/articles", make_article(attributes={"a": 1, "b": {}}), "attributes.b"),
        ("POST", "/v1/articles", make_article(attributes={"a": 2**64}), "attributes.a"),
    ]:
        response = api.client.request(method, url, json=body)
        assert (response.status_code, field in response.text) == (422, True), response.text
    assert api.get(path) == EMPTY

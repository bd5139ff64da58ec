"""Attributes, and selectors as request filters and token filters."""

import json

import pytest

from tests.support.api_client import (
    get_article_ids,
    get_most_active_user,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.serving import make_auth_header

ATTRIBUTES = {
    "free": {"language": "en", "region": ["north", "coast"], "paywall": False, "words": 300},
    "paid": {"language": "en", "region": ["national"], "paywall": True, "rating": 4.0},
    "welsh": {"language": "cy", "region": ["north"], "og.author": ['Ng, 李 "*": \\']},
    "plain": {},
}


@pytest.fixture
def site(api):
    """Publish one story of an article for each of `ATTRIBUTES`. Return its name and their ids."""
    name = make_unique_id("site")
    articles = [
        make_article(tags=[name], story_id=name, attributes=attributes)
        for attributes in ATTRIBUTES.values()
    ]
    return name, dict(zip(ATTRIBUTES, api.publish(*articles), strict=True))


def get_all_lists(api, site, selectors, headers=None):
    """Return the names of the articles that each list route returns, by route."""
    name, ids = site
    query = {"filter": [f"tag:{name}", *selectors]}
    user = {"user_id": get_most_active_user(3)}
    responses = {
        "feed": api.client.get("/v1/feed", params=query | user, headers=headers),
        "trending": api.client.get("/v1/trending", params=query, headers=headers),
        "story": api.client.get(f"/v1/stories/{name}", params=query, headers=headers),
        "rank": api.client.post(
            "/v1/rank", json=query | user | {"article_ids": [*ids.values()]}, headers=headers
        ),
    }
    return {
        route: {key for key, id in ids.items() if id in get_article_ids(response.json())}
        for route, response in responses.items()
    }


def test_attributes_are_stored_and_returned_with_their_types(api, site):
    name, ids = site
    items = {item["id"]: item for item in api.get_feed(tag=name)["items"]}
    for key, id in ids.items():
        stored = api.get(make_resource_path("articles", id)).get("attributes", {})
        assert (
            json.dumps(items[id]["attributes"]) == json.dumps(stored) == json.dumps(ATTRIBUTES[key])
        )
        assert items[id]["tags"] == [name]


def test_updated_attribute_applies_even_if_only_its_type_changes(api):
    article = make_article(tags=[name := make_unique_id("tag")])
    for value in 1, True:
        ids = api.publish(article | {"attributes": {"paywall": value}})
    assert get_article_ids(api.get_feed(tag=name, filter="paywall:true")) == ids
    assert get_article_ids(api.get_feed(tag=name, filter="paywall:1")) == []


def test_every_list_route_applies_all_selectors(api, site):
    for selectors, expected in {
        ("language:en", "region:north,national", "-paywall:true"): {"free"},
        ("-language:en,fr",): {"welsh", "plain"},
        ("words:300", "paywall:false"): {"free"},
        ("rating:4", "rating:4.0"): {"paid"},
        ('og.author:Ng, 李 "*": \\',): {"welsh"},
        ("-language:*", "-unknown:x"): set(ATTRIBUTES),
    }.items():
        lists = get_all_lists(api, site, selectors)
        assert lists == dict.fromkeys(lists, expected), selectors


def test_token_filter_applies_to_every_list_route(api, site):
    body = {"user_id": get_most_active_user(3), "filter": ["-paywall:true"]}
    headers = make_auth_header(api.post("/v1/tokens", body)["token"])
    lists = get_all_lists(api, site, ["language:en"], headers)
    assert lists == {route: {"free"} for route in lists}
    query = {"filter": "paywall:true"}
    assert get_article_ids(api.client.get("/v1/feed", params=query, headers=headers).json()) == []


def test_rules_take_selectors(api):
    name = make_unique_id("name")
    ids = api.publish(
        *(make_article(tags=[name], attributes={name: index % 4}) for index in range(12))
    )

    def get_values(**query):
        items = api.get_feed(tag=name, **query)["items"]
        return [item["attributes"][name] for item in items if item["type"] == "article"]

    api.create_rule("block", selector=f"-{name}:0,1,2")
    assert (
        api.client.get(
            make_resource_path("articles", ids[3]), headers=api.create_key("read")
        ).status_code
        == 404
    )
    api.create_rule("cap", selector=f"{name}:*", most=2)
    assert sorted(get_values()) == [0, 0, 1, 1, 2, 2]
    api.create_rule("cap", selector=f"{name}:0,1", most=1)
    api.create_rule("boost", selector=f"{name}:1", factor=1000)
    assert get_values() == [1, 2, 2]
    assert get_values(filter=f"{name}:0") == [0, 0, 0]

"""A user token learns nothing about hidden articles, or about an account that it did not name."""

import time

import pytest

from tests.support.api_client import (
    assert_success,
    get_article_ids,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.serving import make_auth_header


def create_token(api, user_id):
    return make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])


def get_explained_feed(api, token, **parameters):
    parameters |= {"explain": True}
    return assert_success(api.client.get("/v1/feed", params=parameters, headers=token))


def publish_hidden_duplicate(api, state):
    """Return a new category, and the id of a hidden duplicate of its only public article."""
    category = make_unique_id("section")
    text = {"title": make_article()["title"], "category": category}
    embargo = {"published_at": time.time() + 3600} if state == "embargoed" else {}
    _, hidden_id = api.publish(make_article(**text), make_article(**text, **embargo))
    if state == "withdrawn":
        assert_success(api.client.delete(make_resource_path("articles", hidden_id)))
    elif state == "blocked":
        api.create_rule("block", article_id=hidden_id)
    api.run_pending_jobs()
    return category, hidden_id


@pytest.mark.parametrize("state", ["embargoed", "withdrawn", "blocked"])
def test_hidden_article_is_neither_named_nor_confirmed(api, state):
    category, hidden_id = publish_hidden_duplicate(api, state)
    user_id = make_unique_id("user")
    token = create_token(api, user_id)
    api.send_event("view", user_id, hidden_id)
    api.run_pending_jobs()
    assert hidden_id not in repr(get_explained_feed(api, token, category=category))

    guessed_feed, unknown_feed = (
        get_explained_feed(api, token, category=category, consent=False, recent=id)
        for id in (hidden_id, "unknown")
    )
    assert guessed_feed["strategy"] == unknown_feed["strategy"]
    assert get_article_ids(guessed_feed) == get_article_ids(unknown_feed) != []


@pytest.mark.parametrize("state", ["embargoed", "withdrawn"])
def test_token_event_does_not_confirm_an_unpublished_article(api, state):
    category, hidden_id = publish_hidden_duplicate(api, state)
    outcomes = []
    for article_id in hidden_id, "unknown":
        user_id = make_unique_id("user")
        token = create_token(api, user_id)
        event = {"type": "view", "user_id": user_id, "article_id": article_id}
        result = assert_success(api.client.post("/v1/events", json=event, headers=token))
        api.run_pending_jobs()
        feed = get_explained_feed(api, token, category=category)
        outcomes.append((result, feed["strategy"], get_article_ids(feed)))
    assert outcomes[0] == outcomes[1]


def test_token_issued_before_a_merge_does_not_read_the_account(api):
    anonymous_id, account_id = make_unique_id("anonymous"), make_unique_id("account")
    old_token = create_token(api, anonymous_id)
    api.post("/v1/merge", {"anonymous_id": anonymous_id, "user_id": account_id})
    article_ids = get_article_ids(api.get_feed())
    api.send_event("view", account_id, article_ids[0])
    api.run_pending_jobs()

    def get_strategies(token):
        body = {"article_ids": article_ids, "explain": True}
        ranking = assert_success(api.client.post("/v1/rank", json=body, headers=token))
        return get_explained_feed(api, token)["strategy"], ranking["strategy"]

    assert get_strategies(old_token) == ("popular", "popular")
    assert article_ids[0] in get_article_ids(get_explained_feed(api, old_token))
    assert get_strategies(create_token(api, anonymous_id)) == ("personal", "personal")
    assert api.get_feed(user_id=anonymous_id)["strategy"] == "personal"

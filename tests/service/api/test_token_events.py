"""Events sent with a user token, which any browser or crawler can get."""

import time

from newsstand.data.records import Article
from tests.support.api_client import assert_success, make_unique_id
from tests.support.serving import make_auth_header

GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
BROWSER = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 Mobile"


def is_event_stored(api, user_agent, *, uses_token=True):
    user_id, headers = make_unique_id("user"), {"User-Agent": user_agent}
    if uses_token:
        headers |= make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])
    event = {"type": "view", "user_id": user_id, "article_id": "article-1"}
    assert_success(api.client.post("/v1/events", json=event, headers=headers))
    return bool(api.container.store.events.get_by_user([user_id]))


def test_only_token_events_of_crawlers_are_discarded(api):
    for user_agent in GOOGLEBOT, f"{BROWSER} (compatible; bingbot/2.0)", f"{BROWSER} GPTBot/1.2":
        assert not is_event_stored(api, user_agent), user_agent
    for user_agent in BROWSER, f"{BROWSER} MetaIAB Facebook", "okhttp/4.12.0", "curl/8.5.0", "":
        assert is_event_stored(api, user_agent), user_agent
    assert is_event_stored(api, GOOGLEBOT, uses_token=False)


def test_backdated_token_event_stores_no_time_for_an_unknown_id(api):
    user_id, article_id, now = make_unique_id("user"), make_unique_id("article"), time.time()
    headers = make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])
    event = {"type": "view", "user_id": user_id, "article_id": article_id, "time": now - 1800}
    assert_success(api.client.post("/v1/events", json=event, headers=headers))
    articles = api.container.store.articles
    articles.put_many([Article(article_id, "Imported", received_at=now, withdrawn=True)])
    assert articles.get_many([article_id])[article_id].first_event_at is None


def test_erased_token_event_is_not_stored_again_with_a_later_time(api):
    user_id = make_unique_id("user")
    headers = make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])
    event = {"type": "view", "user_id": user_id, "article_id": "article-1", "event_id": "1"}
    api.client.post("/v1/events", json=event | {"time": time.time() - 60}, headers=headers)
    assert_success(api.client.delete(f"/v1/users/{user_id}"))
    retry = api.client.post("/v1/events", json=event | {"time": time.time() + 1}, headers=headers)
    assert assert_success(retry)["new"] == 0

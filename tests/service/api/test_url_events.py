"""Events that name an article by its URL."""

import time

from tests.support.api_client import assert_success, get_article_ids, make_article, make_unique_id
from tests.support.serving import make_auth_header


def test_click_on_a_tracked_url_is_a_read_before_or_after_publication(api):
    category, url = make_unique_id("section"), f"https://news.example/{make_unique_id('path')}"
    early_user_id, late_user_id = make_unique_id("user"), make_unique_id("user")
    tracked_url, now = f"{url}?utm_source=newsletter#top", time.time()
    api.send_event("click", early_user_id, tracked_url, time=now)
    api.run_pending_jobs()
    article = make_article(make_unique_id("id"), category=category, url=url)
    _, other_id = api.publish(article, make_article(category=category))
    api.send_event("click", late_user_id, tracked_url, time=now)
    for user_id in early_user_id, late_user_id:
        assert get_article_ids(api.get_feed(user_id=user_id, category=category)) == [other_id]
        assert api.send_event("click", user_id, tracked_url, time=now)["new"] == 0
    api.run_pending_jobs()
    assert api.get_feed(user_id=early_user_id)["strategy"] == "personal"


def test_token_event_does_not_confirm_the_url_of_an_embargoed_article(api):
    url = f"https://news.example/{make_unique_id('path')}"
    article = make_article(make_unique_id("id"), url=url, published_at=time.time() + 3600)
    api.publish(article)
    outcomes = []
    for guessed_url in url, f"{url}-unknown":
        user_id = make_unique_id("user")
        token = make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])
        event = {"type": "view", "user_id": user_id, "article_id": f"{guessed_url}?utm_id=1"}
        result = assert_success(api.client.post("/v1/events", json=event, headers=token))
        api.publish(article | {"summary": guessed_url})
        outcomes.append((result, api.get_feed(user_id=user_id)["strategy"]))
    assert outcomes[0] == outcomes[1]


def test_metrics_report_the_share_of_unmatched_events(api):
    def get_share():
        return float(api.client.get("/metrics").text.split("unmatched_event_share ")[-1].split()[0])

    share = get_share()
    api.send_event("view", make_unique_id("user"), make_unique_id("unknown"))
    assert share < get_share() < 0.5

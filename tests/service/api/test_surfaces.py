import pytest

from newsstand.data.schemas import serialize_event
from newsstand.data.surfaces import parse_surface
from tests.support.api_client import get_article_ids, make_resource_path, make_unique_id
from tests.support.serving import wait_until


def test_every_list_route_puts_its_surface_in_the_request_id(api):
    user_id, surface = make_unique_id("user"), "Für dich ~ 1"
    feed = api.get_feed(user_id=user_id, surface=surface)
    article_ids = get_article_ids(feed)
    responses = [
        feed,
        api.get_feed(consent=False, surface=surface),
        api.get("/v1/trending", surface=surface),
        api.get("/v1/related", article_id=article_ids[0], surface=surface),
        api.post("/v1/rank", {"user_id": user_id, "article_ids": article_ids, "surface": surface}),
        api.post("/v1/feeds", {"user_ids": [user_id], "surface": surface})["feeds"][user_id],
    ]
    assert {parse_surface(response["request_id"]) for response in responses} == {surface}
    assert {served.surface for served in api.get_served_lists(user_id)} == {surface}
    assert parse_surface(api.get_feed(user_id=user_id)["request_id"]) == ""


@pytest.mark.parametrize("surface", ["x" * 65, "a\x1b[2Jb"])
def test_an_invalid_surface_is_rejected_by_name(api, surface):
    response = api.client.get("/v1/feed", params={"surface": surface})
    assert response.status_code == 422
    assert "surface" in response.text


def test_a_conversion_is_stored_and_leaves_the_feed_unchanged(api):
    user_id = make_unique_id("user")
    category, article_ids = api.publish_category(3)
    conversions = [
        {"type": "conversion", "user_id": user_id, "event_id": f"{user_id}/0"},
        {"type": "conversion", "user_id": user_id, "article_id": article_ids[0]},
    ]
    api.post("/v1/events", conversions)
    for _ in ("pending", "applied"):
        feed = api.get_feed(user_id=user_id, category=category)
        assert set(get_article_ids(feed)) == set(article_ids)
        assert feed["strategy"] not in ("personal", "fallback")
        api.run_pending_jobs()

    events = api.container.store.events.get_by_user([user_id])[user_id]
    assert {event.article_ids for event in events} == {(), (article_ids[0],)}
    export = api.get(make_resource_path("users", user_id))
    assert export["events"] == [serialize_event(event) for event in events]
    assert {event.get("article_id") for event in export["events"]} == {None, article_ids[0]}
    assert {state["browses"] for state in export["generations"].values()} == {0}


def test_conversion_after_a_login_is_credited_to_the_anonymous_reads(api):
    guest_id, user_id, surface = map(make_unique_id, ("guest", "user", "surface"))
    trending = api.get("/v1/trending", surface=surface, limit=4)
    article_ids, request_id = get_article_ids(trending), trending["request_id"]
    impression = {"type": "impression", "user_id": guest_id, "article_ids": article_ids}
    api.post("/v1/events", impression | {"request_id": request_id})
    api.send_event("click", guest_id, article_ids[0], request_id=request_id, dwell_seconds=30)
    api.post("/v1/merge", {"anonymous_id": guest_id, "user_id": user_id})
    api.post("/v1/events", {"type": "conversion", "user_id": user_id})

    report = wait_until(lambda: "surfaces" in (body := api.get("/v1/surfaces", days=1)) and body)
    counts = report["surfaces"][surface]
    assert (counts["ctr"], counts["reading_time"], counts["conversions"]) == (0.25, 30, 1)
    assert report["article_conversions"][article_ids[0]] >= 1

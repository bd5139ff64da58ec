import json
import time

from tests.support.api_client import make_article, make_resource_path, make_unique_id
from tests.support.serving import wait_until
from workers.runners.dispatcher import Dispatcher


def test_ids_with_special_characters_work_in_paths(api):
    unusual_ids = [
        make_article()["id"],
        f"/{make_unique_id('lead')}/",
        f"{make_unique_id('a')}/../b\nc",
        make_unique_id("日本 %2F"),
    ]
    api.post("/v1/articles", [make_article(id, published_at=1e9) for id in unusual_ids])
    assert [api.get(make_resource_path("articles", id))["id"] for id in unusual_ids] == unusual_ids


def test_batch_stores_valid_records_and_reports_invalid_ones(api):
    user_id = make_unique_id("user")
    valid_event = {"type": "view", "user_id": user_id, "article_id": 7, "time": time.time() - 1}
    invalid_events = [
        valid_event | {"time": "yesterday"},
        valid_event | {"type": "like"},
        valid_event | {"colour": "red"},
        None,
    ]

    partial_response = api.client.post(
        "/v1/events", json=[invalid_events[0], valid_event, *invalid_events[1:]]
    )
    assert (
        partial_response.status_code,
        partial_response.json()["accepted"],
        partial_response.json()["new"],
    ) == (207, 1, 1)
    rejected = {
        rejection["index"]: rejection["detail"] for rejection in partial_response.json()["rejected"]
    }
    assert list(rejected) == [0, 2, 3, 4]
    assert ("time" in rejected[0], "type" in rejected[2], "colour" in rejected[3]) == (True,) * 3
    assert api.post("/v1/events", valid_event) == {"accepted": 1, "new": 0, "rejected": []}

    response = api.client.post("/v1/events", json=invalid_events)
    assert (response.status_code, len(response.json()["errors"])) == (422, 4)
    assert "Nothing was stored" in response.json()["detail"]
    assert len(api.get(make_resource_path("users", user_id))["events"]) == 1


def test_batch_of_maximum_size_is_accepted(api):
    event = {
        "type": "view",
        "user_id": make_unique_id("user"),
        "article_id": "a",
        "event_id": make_unique_id("e"),
    }
    assert api.post("/v1/events", [event] * 1000) == {"accepted": 1000, "new": 1, "rejected": []}
    assert api.post("/v1/events", []) == {"accepted": 0, "new": 0, "rejected": []}


def test_invalid_request_returns_problem_naming_the_cause(open_api):
    api = open_api(api={"max_body_bytes": 100_000})
    before = api.container.store.count_records()
    for method, path, body, status, cause in [
        ("GET", "/v1/feed?userid=ann", None, 422, "userid"),
        ("GET", "/v1/rules?all=1", None, 422, "all"),
        ("GET", "/v1/feed?limit=101", None, 422, "limit"),
        ("GET", "/v1/feed?limit=1&limit=2", None, 422, "limit"),
        ("GET", "/v1/feed?max_age_hours=nan", None, 422, "max_age_hours"),
        ("GET", "/v1/feed?user_id=%FF", None, 422, "utf-8"),
        ("GET", "/v1/feed?user_id=ann&recent=a", None, 422, "consent"),
        ("GET", f"/v1/feed?user_id={'x' * 1025}", None, 422, "user_id"),
        ("GET", f"/v1/articles/{'x' * 1025}", None, 422, "1024"),
        ("GET", f"/v1/feed?exclude={'x,' * 1001}", None, 422, "exclude"),
        ("GET", "/v1/related", None, 422, "article_id"),
        ("GET", "/v1/nothing", None, 404, "URL"),
        ("PUT", "/v1/feed", None, 405, "method"),
        ("DELETE", "/v1/articles/unknown", None, 404, "unknown"),
        ("POST", "/v1/feed", '{"userid": "ann"}', 422, "userid"),
        ("POST", "/v1/articles", json.dumps(make_article(title="x" * 2001)), 422, "title"),
        ("POST", "/v1/articles", b'{"id": "a", "title": "\xff"}', 422, "UTF-8"),
        ("POST", "/v1/articles", "", 400, "JSON"),
        ("POST", "/v1/articles", '[{"id": "a", "title": "b"}, {', 400, "JSON"),
        ("POST", "/v1/articles", "[" * 90_000, 400, "JSON"),
        ("POST", "/v1/articles", json.dumps([{"id": 1, "title": "a"}] * 1001), 413, "1000"),
        ("POST", "/v1/articles", json.dumps(make_article(body="x" * 100_000)), 413, "100000"),
    ]:
        response = api.client.request(method, path, content=body)
        problem = response.json()
        assert (response.status_code, problem["status"]) == (status, status), (path, problem)
        assert cause in problem["detail"]
        assert response.headers["Content-Type"] == "application/problem+json"
        assert problem["request_id"] == response.headers["X-Request-Id"]
    assert api.container.store.count_records() == before


def test_writes_are_dispatched_and_succeed_when_the_broker_fails(open_api, redis_url, monkeypatch):
    dispatched_ids = []

    def record_and_raise(_, ids):
        dispatched_ids.extend(ids)
        raise ConnectionError

    monkeypatch.setattr(Dispatcher, "encode_articles", record_and_raise)
    api, article, user_id = (
        open_api(broker={"url": redis_url}),
        make_article(published_at=1e9),
        make_unique_id("r"),
    )
    api.container.start()
    try:
        assert api.post("/v1/articles", article)["new"] == 1
        assert api.send_event("view", user_id, article["id"])["new"] == 1
        wait_until(lambda: set(dispatched_ids) == {article["id"]})
    finally:
        api.container.stop()

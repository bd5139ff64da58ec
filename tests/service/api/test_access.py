import time

from click.testing import CliRunner

from indexer.repositories.api_keys import API_KEYS
from service.cli import main
from tests.support.api_client import (
    assert_success,
    get_article_ids,
    get_most_active_user,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.deployments import settings_to_environment
from tests.support.serving import ADMIN_KEY, make_auth_header

PUBLIC_PATHS = {"/healthz", "/readyz", "/openapi.json", "/docs"}


def test_non_public_routes_require_a_key(api):
    paths = api.get("/openapi.json")["paths"]
    for index, path in enumerate(paths.keys() - PUBLIC_PATHS):
        api.client.headers["X-Forwarded-For"] = f"10.0.0.{index}"  # Under the limit on failures.
        for method in paths[path]:
            for header in "", "Bearer ns_wrong", "Bearer nr_wrong", f"Basic {ADMIN_KEY}":
                response = api.client.request(method, path, headers={"Authorization": header})
                assert response.status_code == 401, (method, path)
                assert response.headers["WWW-Authenticate"] == "Bearer"
                assert response.headers["Content-Type"] == "application/problem+json"
    for path in PUBLIC_PATHS:
        assert api.client.get(path, headers={"Authorization": ""}).status_code == 200


def test_scope_authorizes_only_its_routes(api):
    event = {"type": "view", "user_id": make_unique_id("user"), "article_id": "article-1"}
    requests_by_scope = {
        "read": ("GET", "/v1/feed", None),
        "events": ("POST", "/v1/events", event),
        "publish": ("POST", "/v1/articles", make_article(published_at=1e9)),
        "admin": ("GET", make_resource_path("users", get_most_active_user(1)), None),
    }
    for scope in requests_by_scope:
        key = api.create_key(scope)
        for required_scope, (method, path, body) in requests_by_scope.items():
            status = api.client.request(method, path, json=body, headers=key).status_code
            assert status == (200 if scope in (required_scope, "admin") else 403), (scope, path)


def test_new_key_is_valid_immediately_stored_hashed_and_revoked_with_its_tokens(
    api, populated_settings
):
    def run_keys_command(*arguments):
        result = CliRunner(env=settings_to_environment(populated_settings)).invoke(
            main, ["keys", *arguments]
        )
        assert result.exit_code == 0, result.output
        return result.output

    name = make_unique_id("site")
    secret = run_keys_command("create", name, "--scope", "read", "--scope", "events").strip()
    token = assert_success(
        api.client.post("/v1/tokens", json={"user_id": "ann"}, headers=make_auth_header(secret))
    )
    credentials = make_auth_header(secret), make_auth_header(token["token"])
    assert [api.client.get("/v1/feed", headers=headers).status_code for headers in credentials] == [
        200
    ] * 2
    assert secret not in repr(
        api.container.store.documents.get_many(API_KEYS.kind)
    ) + run_keys_command("list")

    (line,) = [line for line in run_keys_command("list").splitlines() if name in line]
    run_keys_command("revoke", line.split()[0])
    api.container.cache.update()
    assert [api.client.get("/v1/feed", headers=headers).status_code for headers in credentials] == [
        401
    ] * 2


def test_user_token_is_limited_to_one_user_and_expires(open_api, monkeypatch):
    issuer, api, user_id = open_api(), open_api(), make_unique_id("user")
    token = make_auth_header(
        issuer.post("/v1/tokens", {"user_id": user_id, "expires_in": 60})["token"]
    )

    def get_status(method, path, body=None):
        return api.client.request(method, path, json=body, headers=token).status_code

    top_id = get_article_ids(assert_success(api.client.get("/v1/feed", headers=token)))[0]
    click = {
        "type": "click",
        "user_id": user_id,
        "article_id": top_id,
        "event_id": make_unique_id("event"),
    }
    assert get_status("POST", "/v1/events", click) == 200
    assert top_id not in get_article_ids(assert_success(api.client.get("/v1/feed", headers=token)))
    assert api.post("/v1/events", click | {"user_id": make_unique_id("other")})["new"] == 1

    for forbidden_request in [
        ("GET", "/v1/feed?user_id=reader-1"),
        ("POST", "/v1/rank", {"user_id": get_most_active_user(1), "article_ids": [top_id]}),
        ("POST", "/v1/events", click | {"user_id": get_most_active_user(1)}),
        ("POST", "/v1/feeds", {"user_ids": [get_most_active_user(1)]}),
        ("POST", "/v1/tokens", {"user_id": get_most_active_user(1)}),
        ("POST", "/v1/merge", {"anonymous_id": get_most_active_user(1), "user_id": user_id}),
        ("GET", make_resource_path("articles", top_id)),
        ("GET", "/metrics"),
    ]:
        assert get_status(*forbidden_request) == 403, forbidden_request
    assert get_status("POST", "/v1/feed", {"exclude": ["x" * 1000] * 1000}) == 413
    missing_scope_response = api.client.post(
        "/v1/tokens", json={"user_id": user_id}, headers=api.create_key("events")
    )
    assert missing_scope_response.status_code == 403
    assert open_api(admin_key="x").client.get("/v1/feed", headers=token).status_code == 401

    expiry_time = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    assert get_status("GET", "/v1/feed") == 401


def test_user_token_cannot_backdate_events(api):
    category, (undated_id,) = api.publish_category(1)
    user_id = make_unique_id("user")
    token = make_auth_header(api.post("/v1/tokens", {"user_id": user_id})["token"])

    def send_view(event_time):
        event = {"type": "view", "user_id": user_id, "article_id": undated_id, "time": event_time}
        return api.client.post("/v1/events", json=event, headers=token).status_code

    assert [send_view("2020-01-01T00:00:00Z"), send_view(time.time() - 60)] == [422, 200]
    api.run_pending_jobs()
    assert get_article_ids(api.get_feed(category=category)) == [undated_id]


def test_cors_is_disabled_until_origins_are_configured(open_api):
    allowed_origin = "https://news.example"

    def get_allow_origin_headers(api, origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST", "Authorization": ""}
        preflight = api.client.options("/v1/events", headers=headers)
        assert preflight.is_success
        error_response = api.client.get("/v1/feed", headers=headers)
        return [
            response.headers.get("Access-Control-Allow-Origin")
            for response in (preflight, error_response)
        ]

    assert get_allow_origin_headers(open_api(), allowed_origin) == [None, None]
    configured_api = open_api(api={"cors_origins": [allowed_origin]})
    assert get_allow_origin_headers(configured_api, allowed_origin) == [allowed_origin] * 2
    assert get_allow_origin_headers(configured_api, f"{allowed_origin}.org") == [None, None]


def test_rate_limit_applies_per_client_and_resets_each_second(open_api, monkeypatch):
    api = open_api(api={"key_requests_per_second": 5, "reader_requests_per_second": 2})
    key, token = (
        api.create_key("read"),
        make_auth_header(api.post("/v1/tokens", {"user_id": "ann"})["token"]),
    )
    api.container.cache.update()
    monotonic_time = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: monotonic_time)
    for headers, limit in (key, 5), (token, 2):
        responses = [api.client.get("/v1/trending", headers=headers) for _ in range(limit + 1)]
        assert [response.status_code for response in responses] == [200] * limit + [429]
        assert responses[-1].headers["Retry-After"] == "1"
    monotonic_time += 1
    assert api.client.get("/v1/trending", headers=key).status_code == 200


def test_public_lists_need_no_credential_but_name_no_user(open_api):
    client = open_api(api={"public_lists": True}).client
    del client.headers["Authorization"]
    user_id = get_most_active_user(1)
    assert client.get("/v1/feed", params={"consent": False}).json()["items"]
    for method, path, body in (
        ("POST", "/v1/feed", {"user_id": user_id}),
        ("POST", "/v1/rank", {"user_id": user_id, "article_ids": []}),
        ("POST", "/v1/feeds", {"user_ids": [user_id]}),
        ("POST", "/v1/events", []),
        ("GET", f"/v1/users/{user_id}/preferences", None),
        ("GET", "/metrics", None),
    ):
        assert client.request(method, path, json=body).status_code == 401, path

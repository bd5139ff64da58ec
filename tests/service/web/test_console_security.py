"""The console's authentication, CSRF checks, empty states and error pages."""

import re
import time

import pytest
from jinja2 import UndefinedError

from indexer.repositories.api_keys import create_key, get_key_id, hash_key, revoke_key
from newsstand.settings import Settings
from newsstand.timestamps import DAY
from service.app import create_app
from service.console.pages import render_page
from tests.support.serving import ADMIN_KEY, run_in_process

BLOCK_RULE_URL = "/console/rules?action=block&subject=tag&value=cats"
PAGE_PATHS = [
    "",
    "readers",
    "readers?user_id=x",
    "articles",
    "rules",
    "surfaces",
    "exposure",
    "audit",
    "experiments",
    "generations",
]


@pytest.fixture
def app(tmp_path):
    with run_in_process(Settings(home=str(tmp_path))) as (container, client):
        yield container, client


def sign_in(client, key=ADMIN_KEY, **headers):
    return client.post("/console/sign-in", data={"key": key}, headers=headers)


def get_csrf_token(client):
    return re.search(r'name="token" value="(\w+)"', client.get("/console/rules").text)[1]


def is_signed_in(client):
    return client.get("/console/rules").status_code == 200


def test_every_page_renders_with_empty_store(deployment):
    with run_in_process(deployment) as (_, client):
        sign_in(client)
        for path in PAGE_PATHS:
            response = client.get(f"/console/{path}")
            assert response.status_code == 200, path
            assert 'class="empty"' in response.text or "card empty" in response.text, path
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            assert response.headers["Cache-Control"] == "no-store"


def test_undefined_template_attribute_raises(app):
    container, _ = app
    with (
        create_app(container).test_request_context("/console/"),
        pytest.raises(UndefinedError, match="title"),
    ):
        render_page("problem", problem={"status": 404, "detail": "", "request_id": ""})


def test_every_route_requires_session(app):
    container, client = app
    rules = create_app(container).url_map.iter_rules()
    protected_rules = [rule for rule in rules if re.match("/console/(?!static|sign-in)", rule.rule)]
    assert len(protected_rules) > 15
    for rule in protected_rules:
        method = "POST" if "POST" in rule.methods else "GET"
        response = client.request(method, re.sub("<.*?>", "x", rule.rule))
        assert response.headers["Location"].startswith("/console/sign-in"), rule


def test_sign_in_requires_admin_key(app):
    container, client = app
    token = client.post("/v1/tokens", json={"user_id": "ann"}).json()["token"]
    for key in "", "wrong", "nøgle", token, create_key(container.store, "cms", ["publish", "read"]):
        assert sign_in(client, key).status_code == 403
    assert not is_signed_in(client)
    cookie = sign_in(client, Origin="https://news.example").headers["Set-Cookie"]
    assert all(flag in cookie for flag in ("HttpOnly", "SameSite=Lax", "Secure", "Path=/console"))
    assert ADMIN_KEY not in cookie


def test_sign_in_redirects_only_to_the_console(app):
    _, client = app
    for next_path in "//example.org/console/", "https://example.org/", "/console/\r\nX: y", "/v1":
        response = client.post(
            "/console/sign-in", params={"next": next_path}, data={"key": ADMIN_KEY}
        )
        assert response.headers["Location"] == "/console/"


def test_session_ends_on_key_revocation_sign_out_or_expiry(app, monkeypatch):
    container, client = app
    key = create_key(container.store, "editor", ["admin"])
    sign_in(client, key)
    assert is_signed_in(client)
    revoke_key(container.store, get_key_id(hash_key(key)))
    assert not is_signed_in(client)

    sign_in(client)
    old_cookies = dict(client.cookies)
    client.post("/console/sign-out", data={"token": get_csrf_token(client)})
    client.cookies = old_cookies
    assert not is_signed_in(client)

    client.cookies.clear()
    sign_in(client)
    assert is_signed_in(client)
    cookie, tomorrow = dict(client.cookies), time.time() + DAY
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    client.cookies = cookie
    assert not is_signed_in(client)


def test_cross_site_post_or_invalid_csrf_token_is_rejected(app):
    _, client = app
    cross_site_headers = {"Sec-Fetch-Site": "cross-site"}
    assert sign_in(client, **cross_site_headers).status_code == 403
    sign_in(client)
    stale_token = get_csrf_token(client)
    sign_in(client)
    valid_form = {"token": get_csrf_token(client)}
    for data, headers in (
        ({}, {}),
        ({"token": stale_token}, {}),
        ({"token": "ø"}, {}),
        (valid_form, cross_site_headers),
    ):
        assert client.post(BLOCK_RULE_URL, data=data, headers=headers).status_code == 403
    assert client.get("/v1/rules").json()["rules"] == []
    assert client.post(BLOCK_RULE_URL, data=valid_form).status_code == 303
    assert len(client.get("/v1/rules").json()["rules"]) == 1


def test_invalid_input_returns_html_error_with_cause(app):
    _, client = app
    sign_in(client)
    data = {"token": get_csrf_token(client)}
    for request, status, expected_text in [
        ("GET article?id=missing", 404, "no article"),
        ("GET readers?user_id=x&left=best", 422, "left: choose"),
        (f"GET readers?user_id={'x' * 2000}", 422, "user_id"),
        ("GET rules/preview", 422, "Action: a value is required"),
        ("GET rules/preview?action=boost&subject=tag&value=x", 422, "Factor: a boost rule"),
        (
            "GET rules/preview?action=boost&subject=tag&value=x&amount=nan",
            422,
            "Factor: must be a number",
        ),
        ("POST rules?action=withdraw&subject=tag&value=x", 422, "only an article"),
        ("GET rules/preview?action=block&subject=tag&value=x&ends_at=soon", 422, "Until: must be"),
        ("GET rules/preview?action=block&subject=tag&value=x&ends_at=0001-01-01", 422, "Until: "),
        ("GET articles?page=0", 422, "page: must be a whole number from 1"),
        ("GET no-such-page", 404, "Not found"),
        ("GET experiments/none", 404, "no experiment"),
        ("POST experiments", 422, "Variants: must be 2 to 8"),
        ("POST generations/none/activate", 404, "no generation"),
        ("POST generations/none/roll-back", 404, "no generation"),
        ("POST generations/train", 409, "nothing to train on"),
    ]:
        method, path = request.split()
        response = client.request(
            method, f"/console/{path}", data=data if method == "POST" else None
        )
        assert (response.status_code, expected_text in response.text) == (status, True), request[
            :80
        ]
        assert response.headers["Content-Type"].startswith("text/html")


def test_selector_rules_attributes_and_preferences_render_as_text(app):
    container, client = app
    sign_in(client)
    article = {"id": "a", "title": "Tides", "attributes": {"by": ["<b>Ann"], "paywall": True}}
    client.post("/v1/articles", json=article).raise_for_status()
    client.put("/v1/users/x/preferences", json={"follow": ["by:<b>Ann"]}).raise_for_status()
    container.cache.update()
    rule = {"action": "block", "subject": "selector", "value": "by:<b>Ann"}
    assert client.get("/console/rules/preview", params=rule | {"value": "by"}).status_code == 422
    responses = [client.get("/console/rules/preview", params=rule)]
    client.post("/console/rules", params=rule, data={"token": get_csrf_token(client)})
    responses += [
        client.get(f"/console/{path}") for path in ("rules", "readers?user_id=x", "article?id=a")
    ]
    for response in responses:
        assert "&lt;b&gt;Ann" in response.text, response.url
    assert client.get("/v1/feed").json()["items"] == []

"""Invalid credentials are rate-limited, and valid callers are not locked out.

Addresses appear only in headers of requests to an in-process application.
"""

import time

import pytest
from flask import Flask

from service.auth.authenticator import MAX_FAILURES_PER_MINUTE
from service.http.client_address import get_client_address
from tests.support.serving import make_auth_header

STRANGER_ADDRESS, OTHER_ADDRESS = "44.0.0.1", "44.0.0.2"


@pytest.fixture
def clock(monkeypatch):
    """A list whose only element is the monotonic time."""
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def request_feed(api, key, address=""):
    headers = make_auth_header(key) | {"X-Forwarded-For": address}
    return api.client.get("/v1/feed", params={"limit": 1}, headers=headers)


def sign_in(api, key, address=""):
    headers = {"X-Forwarded-For": address}
    return api.client.post("/console/sign-in", data={"key": key}, headers=headers)


@pytest.mark.parametrize(
    ("send", "prefix", "status"),
    [(request_feed, "ns_", 401), (request_feed, "nr_", 401), (sign_in, "", 403)],
)
def test_failures_are_limited_per_address_and_minute(api, clock, send, prefix, status):
    statuses = [
        send(api, f"{prefix}{index}", f"44.1.0.{index}, {STRANGER_ADDRESS}").status_code
        for index in range(MAX_FAILURES_PER_MINUTE + 1)
    ]
    assert statuses == [status] * MAX_FAILURES_PER_MINUTE + [429]
    assert send(api, prefix + "x", OTHER_ADDRESS).status_code == status
    clock[0] += 60
    assert send(api, prefix + "x", STRANGER_ADDRESS).status_code == status


@pytest.mark.parametrize("address", ["", STRANGER_ADDRESS], ids=["hidden by a proxy", "public"])
def test_stranger_with_the_same_address_locks_out_no_valid_caller(api, clock, monkeypatch, address):
    key = api.create_key("read")["Authorization"].split()[1]
    token = api.post("/v1/tokens", {"user_id": "ann"})["token"]
    api.container.cache.update()
    for _ in range(MAX_FAILURES_PER_MINUTE + 1):
        response = request_feed(api, "ns_wrong", address)
    assert (response.status_code, response.headers["Retry-After"]) == (429, "60")

    admin_key = api.container.settings.admin_key
    for credential in key, token, admin_key:
        assert request_feed(api, credential, address).status_code == 200
    assert sign_in(api, admin_key, address).status_code == 303
    expiry_time = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    assert request_feed(api, token, address).status_code == 401  # The widget renews it on 401.


def test_short_admin_key_cannot_be_guessed_over_the_limit(open_api, clock):
    api = open_api(admin_key="hunter2")
    for address in STRANGER_ADDRESS, "":
        for index in range(MAX_FAILURES_PER_MINUTE):
            request_feed(api, f"guess-{index}", address)
    statuses = [
        request_feed(api, "hunter2", address).status_code
        for address in (STRANGER_ADDRESS, OTHER_ADDRESS, "")
    ]
    assert statuses == [429, 200, 200]


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "expected"),
    [
        ("44.0.0.1", "44.0.0.2", ("44.0.0.1", True)),
        ("127.0.0.1", "44.0.0.2, 44.0.0.1, 10.0.0.1", ("44.0.0.1", True)),
        ("::1", "2a00:1:2:3:4::5", ("2a00:1:2:3::", True)),
        ("::ffff:44.0.0.1", "", ("44.0.0.1", True)),
        ("10.0.0.1", "44.0.0.1, unknown", ("10.0.0.1", False)),
        ("10.0.0.1", "10.0.0.2", ("10.0.0.2", False)),
    ],
)
def test_only_a_private_hop_is_trusted_as_a_proxy(peer, forwarded_for, expected):
    environ = {"REMOTE_ADDR": peer, "HTTP_X_FORWARDED_FOR": forwarded_for}
    with Flask(__name__).test_request_context(environ_overrides=environ):
        assert get_client_address() == expected

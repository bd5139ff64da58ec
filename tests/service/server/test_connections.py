"""HTTP connections: slow clients against a real server, and the limits on an event loop."""

import asyncio
import json
import socket
import time
from concurrent.futures import Future
from contextlib import ExitStack
from http.client import HTTPResponse

import httpx
import pytest

from newsstand.settings import Settings
from service.server.connections import (
    KEEP_ALIVE_SECONDS,
    REQUEST_TIMEOUT_SECONDS,
    ConnectionRegistry,
    HttpConnection,
)
from service.server.gunicorn_worker import raise_descriptor_limit
from service.server.wsgi import RenderedResponse
from tests.support.api_client import make_article
from tests.support.serving import ADMIN_KEY, run_server

POST_HEAD = (
    f"POST /v1/articles HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\n".encode()
)
HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
STALLED_REQUESTS = {
    "silent": b"",
    "half a head": b"GET /v1/feed HTTP/1.1\r\nHost: a\r\nAuthoriz",
    "half a second request": HEALTH_REQUEST + b"GET /v1/fe",
    "half a body": POST_HEAD + b"Content-Length: 100000\r\n\r\n[{",
    "half a chunk": POST_HEAD + b"Transfer-Encoding: chunked\r\n\r\nff\r\n[{",
    "half a form": b"POST /console/sign-in HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n"
    b"Content-Type: application/x-www-form-urlencoded\r\n\r\nkey=",
    "never closes": b"GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The store does not affect connections, so only the embedded one is used."""
    raise_descriptor_limit(1024)  # macOS allows 256 by default.
    settings = Settings(home=str(tmp_path_factory.mktemp("home")))
    with run_server(settings.with_overrides({"api": {"workers": 1}})) as running_server:
        yield running_server


def connect(server, data):
    url = httpx.URL(server.url)
    connection = socket.create_connection((url.host, url.port), timeout=20)
    connection.sendall(data)
    return connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def read_until_closed(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize("data", STALLED_REQUESTS.values(), ids=STALLED_REQUESTS)
def test_500_stalled_connections_do_not_block_requests(server, data):
    with ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(connect(server, data))
        for path in "/healthz", "/v1/feed":
            with connect(server, HEALTH_REQUEST) as new_connection:
                assert read_response(new_connection)[0] == 200
            assert server.client.get(path, timeout=20).status_code == 200


def test_upload_in_fragments_is_stored_after_100_continue(server):
    body = json.dumps(make_article()).encode()
    head = POST_HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
    with connect(server, head) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        for index in range(len(body)):
            connection.sendall(body[index : index + 1])
        status, result = read_response(connection)
    assert (status, json.loads(result)["new"]) == (200, 1)


def test_pipelined_requests_are_answered_in_order_after_a_half_close(server):
    paths = b"/openapi.json", b"/missing", b"/healthz"
    requests = [b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n" % path for path in paths]
    with connect(server, b"".join([*requests, b"HEAD" + requests[0][3:]])) as connection:
        connection.shutdown(socket.SHUT_WR)
        _, *responses = read_until_closed(connection).split(b"HTTP/1.1 ")
    assert [response[:3] for response in responses] == [b"200", b"404", b"200", b"200"]
    assert responses[-1].endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (POST_HEAD + b"Content-Length: 20000000\r\n\r\n" + b" " * 1_000_000, 413),
        (b"GET /" + b"a" * 8190 + b" HTTP/1.1\r\n\r\n", 414),
        (b"\x16\x03\x01 not HTTP", 400),
    ],
    ids=["body", "target", "malformed"],
)
def test_invalid_request_is_answered_before_the_connection_closes(server, data, status):
    with connect(server, data) as connection:
        assert read_until_closed(connection).startswith(b"HTTP/1.1 %d " % status)


async def open_connection(registry, data, response=b"ok"):
    """Return the client's end of a new `HttpConnection`, once that has received `data`."""

    def handle_request(request, _):
        future = Future()
        future.set_result(RenderedResponse(response, request.keep_alive))
        return future

    client, accepted = socket.socketpair()
    await asyncio.get_running_loop().connect_accepted_socket(
        lambda: HttpConnection(registry, handle_request, {}, 100_000), accepted
    )
    client.setblocking(False)
    await send_data(client, data)
    return client


async def send_data(client, data):
    client.sendall(data)
    await run_pending_callbacks()


async def run_pending_callbacks():
    for _ in range(5):
        await asyncio.sleep(0)


def is_open(client):
    try:
        return bool(client.recv(1, socket.MSG_PEEK))
    except BlockingIOError:
        return True


def test_limits_evict_the_longest_waiting_connection():
    async def run_scenario():
        registry = ConnectionRegistry(max_connections=3, max_buffered_bytes=2500)
        upload = POST_HEAD + b"Content-Length: 5000\r\n\r\n" + b" " * 1000
        clients = [await open_connection(registry, data) for data in (b"", b"", upload, upload)]
        assert [*map(is_open, clients)] == [False, True, True, True]
        await send_data(clients[-1], b" " * 1000)
        assert [*map(is_open, clients)] == [False, True, False, True]

    asyncio.run(run_scenario())


def test_trickled_request_times_out_before_an_idle_connection(monkeypatch):
    async def run_scenario():
        registry, now = ConnectionRegistry(10, 10**6), time.monotonic()
        monkeypatch.setattr(time, "monotonic", lambda: now)
        upload = POST_HEAD + b"Content-Length: 99999\r\n\r\n"
        clients = [await open_connection(registry, data) for data in (b"", upload, upload)]
        _, trickling_client, steady_client = clients
        for _ in range(int(REQUEST_TIMEOUT_SECONDS) + 1):
            now += 1
            await send_data(trickling_client, b" ")
            await send_data(steady_client, b" " * 1000)
        for elapsed_seconds, expected in (
            (0, [True, False, True]),
            (KEEP_ALIVE_SECONDS, [False] * 3),
        ):
            registry.close_expired(now + elapsed_seconds)
            await run_pending_callbacks()
            assert [*map(is_open, clients)] == expected

    asyncio.run(run_scenario())


def test_unread_response_is_buffered_and_delays_the_next_one():
    async def run_scenario():
        response = b"x" * 2_000_000
        registry = ConnectionRegistry(10, len(response) + 1000)
        client = await open_connection(registry, HEALTH_REQUEST * 3, response)
        received_bytes = 0
        while received_bytes < 3 * len(response):
            data = await asyncio.get_running_loop().sock_recv(client, 1 << 20)
            assert data, "more than one response was buffered"
            received_bytes += len(data)
        await run_pending_callbacks()
        stalled_clients = [await open_connection(registry, HEALTH_REQUEST, response) for _ in "ab"]
        assert len(registry) == len([client, *stalled_clients]) - 1

    asyncio.run(asyncio.wait_for(run_scenario(), 20))

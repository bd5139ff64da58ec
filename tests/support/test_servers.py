"""The test servers produce the faults that other tests rely on."""

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.servers import Valkey, skip_or_fail


def test_shared_broker_responds_to_ping(redis_url):
    assert redis.from_url(redis_url).ping()


def test_broker_pauses_stops_and_restarts_empty():
    with Valkey() as server:
        client = redis.from_url(server.url, socket_timeout=1, retry=Retry(NoBackoff(), 0))
        client.set("task", 1)
        with server.pause(), pytest.raises(redis.TimeoutError):
            client.ping()
        assert client.get("task") == b"1"
        server.stop()
        with pytest.raises(redis.ConnectionError):
            client.ping()
        server.start()
        assert client.get("task") is None


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)])
def test_missing_server_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        skip_or_fail("no server")
    assert raised.type is outcome.Exception

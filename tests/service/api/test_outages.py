"""The API during a store outage."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from itertools import islice

import pytest

from newsstand.settings import Settings
from service.http.concurrency_limiter import THREAD_COUNT
from tests.support.api_client import ApiClient, assert_success, get_article_ids, make_article
from tests.support.deployments import create_cluster_settings
from tests.support.http_proxy import HttpProxy
from tests.support.serving import make_auth_header, run_in_process

CLICK = {"type": "click", "user_id": "ann", "article_id": "a", "event_id": "once"}


class FailingProxy(HttpProxy):
    def __init__(self, target):
        super().__init__(target)
        self.fault, self.request_count, self.recovered = None, 0, threading.Event()

    def forward(self, *request):
        self.request_count += 1
        if self.fault == "stalled":
            self.recovered.wait()
        return (503, b"{}") if self.fault else super().forward(*request)

    def handle_error(self, *_):
        """Ignore clients that disconnect after a timeout."""


@pytest.fixture
def proxy(opensearch_url):
    with FailingProxy(opensearch_url) as proxy:
        yield proxy
        proxy.recovered.set()


@pytest.fixture
def proxied_settings(proxy, opensearch_url, tmp_path):
    with create_cluster_settings(tmp_path, opensearch_url) as settings:
        yield settings.with_overrides({"store": {"url": proxy.url, "timeout_seconds": 1.5}})


@pytest.mark.parametrize("fault", ["down", "stalled"])
@pytest.mark.expect_fallback
@pytest.mark.expect_logged_error
def test_store_outage_keeps_feeds_keys_and_rules_and_rejects_writes(proxy, proxied_settings, fault):
    with run_in_process(proxied_settings) as (container, client):
        api = ApiClient(client, container)
        blocked_id, top_id, *other_ids = api.publish(
            *(make_article(summary="Harbour bridge closure delays ferries") for _ in range(6))
        )
        api.create_rule("block", article_id=blocked_id)
        api.create_rule("top", article_id=top_id)
        key, token = (
            api.create_key("read"),
            make_auth_header(api.post("/v1/tokens", {"user_id": "ann"})["token"]),
        )
        container.cache.update()

        proxy.fault = fault
        assert api.get_feed(user_id="ann")["strategy"] == "fallback"
        request_count = proxy.request_count
        for headers in key, token:
            feed = assert_success(client.get("/v1/feed?user_id=ann", headers=headers))
            assert (feed["strategy"], get_article_ids(feed)[0], set(get_article_ids(feed)[1:])) == (
                "fallback",
                top_id,
                {*other_ids},
            )
        assert len(list(api.get_all_pages(user_id="ann", limit=2))) == 3
        assert (
            api.post("/v1/rank", {"user_id": "ann", "article_ids": other_ids})["strategy"]
            == "fallback"
        )
        assert get_article_ids(api.get("/v1/related", article_id=top_id))
        assert api.get("/readyz")["status"] == "degraded"
        assert "newsstand_store_up 0.0" in client.get("/metrics").text
        response = client.post("/v1/events", json=CLICK)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
        assert proxy.url not in response.text
        assert proxy.request_count == request_count, "only the first request may wait for the store"

        proxy.fault = None
        container.cache.update()
        assert api.post("/v1/events", CLICK)["new"] == 1
        assert api.get_feed(user_id="ann")["strategy"] == "popular"
        stats = container.metrics.get_request_stats()
        assert (stats.feed_count, stats.fallback_fraction, stats.error_count) == (7, 6 / 7, 1)
        assert 0 < stats.feed_seconds[0.5] < 0.5 < stats.feed_seconds[0.99]


@pytest.mark.expect_logged_error
def test_server_is_not_ready_until_the_store_responds(proxy, proxied_settings):
    proxy.fault = "down"
    with run_in_process(proxied_settings) as (container, client):
        assert client.get("/healthz").json()["status"] == "degraded"
        metrics = client.get("/metrics").text
        assert 'newsstand_errors_total{stage="sync_documents"} 1.0' in metrics
        assert client.get("/readyz").status_code == 503
        assert client.get("/v1/feed", headers=make_auth_header("ns_unknown-yet")).status_code == 503
        assert client.get("/v1/feed").status_code == 503
        proxy.fault = None
        container.cache.update()
        assert assert_success(client.get("/readyz"))["status"] == "ok"


@pytest.mark.expect_logged_error("^service.requests: ")
def test_blocked_writes_do_not_exhaust_request_threads(tmp_path):
    settings = Settings(home=str(tmp_path)).with_overrides({"store": {"timeout_seconds": 0.2}})
    with (
        run_in_process(settings) as (container, client),
        ThreadPoolExecutor(THREAD_COUNT) as executor,
    ):
        (id,) = ApiClient(client, container).publish(make_article())
        with closing(sqlite3.connect(tmp_path / "facts.db")) as blocking_connection:
            blocking_connection.execute("BEGIN IMMEDIATE")
            writes = [executor.submit(client.post, "/v1/events", json=CLICK) for _ in range(20)]
            rejected_writes = islice(as_completed(writes), len(writes) - THREAD_COUNT // 2)
            assert {write.result().status_code for write in rejected_writes} == {503}
            assert get_article_ids(
                assert_success(executor.submit(client.get, "/v1/feed?user_id=ann").result())
            ) == [id]
        assert sum(write.result().json().get("new", 0) for write in writes) == 1

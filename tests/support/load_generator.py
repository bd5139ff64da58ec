"""A load generator: it requests feeds, posts clicks and articles, and records the responses.

As the API contract requires, it retries each write until it is acknowledged.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import numpy as np

from indexer.repositories.job_state import CHECKPOINTS
from newsstand.counters.aggregator import CounterAggregator
from newsstand.counters.table import CounterTable, compute_decayed_counts
from tests.support.processes import TIMEOUT_SECONDS
from tests.support.serving import make_auth_header, wait_until
from tests.support.small_dataset import (
    assert_equals_rebuild,
    get_latest_article_ids,
    get_newsroom,
    get_user_ids,
)

_REQUEST_INTERVAL_SECONDS = 0.03
_instance_counter = count()


class LoadGenerator:
    def __init__(self, deployment, seed=0):
        self.deployment = deployment
        self.acknowledged_events = {}
        self.acknowledged_titles = {}
        self.strategy_counts = Counter()
        self.generation_ids = []
        self.rejected_write_count = 0
        """Writes that received 503 with Retry-After."""
        self.connection_error_count = 0
        """Requests whose connection failed."""
        self.max_feed_seconds = 0.0
        self._rng, self._id_prefix = random.Random(seed), f"traffic-{next(_instance_counter)}"
        self._id_counter, self._article_ids = count(), get_latest_article_ids(20)
        self._stop_event, self._abort_event = threading.Event(), threading.Event()

    def __enter__(self):
        self._executor = ThreadPoolExecutor(3)
        steps = self._request_feed, self._post_record, self._post_record
        self._futures = [self._executor.submit(self._run_client, step) for step in steps]
        self.wait_for_requests()
        return self

    def __exit__(self, error, *_):
        self._stop_event.set()
        if error:
            self._abort_event.set()
        self._executor.shutdown()
        for future in self._futures:
            future.result()
        print(
            f"\n{dict(self.strategy_counts)} feeds, the slowest in {self.max_feed_seconds:.2f} s; "
            f"{len(self.acknowledged_events)} events, "
            f"{len(self.acknowledged_titles)} articles; "
            f"{self.rejected_write_count} writes rejected, "
            f"{self.connection_error_count} connection errors"
        )

    def wait_until(self, condition):
        def poll():
            for future in self._futures:
                if future.done():
                    future.result()
            for command in self.deployment.celery_processes.values():
                assert command.process.poll() is None, command.output
            return condition()

        return wait_until(poll, TIMEOUT_SECONDS)

    def wait_for_requests(self, request_count=5):
        """Wait for `request_count` more acknowledged clicks, and as many feed responses."""
        event_count = len(self.acknowledged_events) + request_count
        feed_count = self.strategy_counts.total() + request_count
        self.wait_until(
            lambda: (
                len(self.acknowledged_events) >= event_count
                and self.strategy_counts.total() >= feed_count
            )
        )

    def wait_for_strategy(self, strategy):
        initial_count = self.strategy_counts[strategy]
        self.wait_until(lambda: self.strategy_counts[strategy] > initial_count + 3)

    def wait_for_generation(self, id):
        self.wait_until(lambda: self.generation_ids[-10:] == [id] * 10)

    def wait_until_processed(self):
        """Wait until a change-processing pass that started after this call has finished."""
        context, now = self.deployment.context, time.time()

        def is_caught_up():
            checkpoint = CHECKPOINTS.get(
                context.store, context.model_registry.get_pointer().generation
            )
            return (checkpoint.backlog or checkpoint).caught_up_at > now

        self.wait_until(is_caught_up)

    def assert_uninterrupted(self):
        """Assert that no write was rejected, no connection failed and every feed was personal."""
        assert (self.rejected_write_count, self.connection_error_count) == (0, 0)
        assert set(self.strategy_counts) == {"personal"}

    def assert_nothing_lost(self):
        """Assert that each acknowledged write is stored once and derived data equals a rebuild."""
        context = self.deployment.context
        stored = [
            (event.id, (event.user_id, *event.article_ids))
            for event in context.store.events.scan()
            if self._id_prefix in event.id
        ]
        assert sorted(stored) == sorted(self.acknowledged_events.items())
        articles = context.store.articles.get_many(self.acknowledged_titles)
        assert {id: article.title for id, article in articles.items()} == self.acknowledged_titles
        retry_assertion(lambda: assert_equals_rebuild(context))
        retry_assertion(lambda: _assert_counters_equal_rebuild(context.store))

    def _run_client(self, step):
        api = self.deployment.api
        with httpx.Client(
            base_url=api.url, headers=make_auth_header(api.key), timeout=60
        ) as client:
            while not self._stop_event.wait(_REQUEST_INTERVAL_SECONDS):
                step(client)

    def _request_feed(self, client):
        start_time = time.monotonic()
        query = {"user_id": self._rng.choice(get_user_ids()), "limit": 5}
        if response := self._send_request(client, "GET", "/v1/feed", params=query):
            assert response.status_code == 200, response.text
            assert response.json()["items"]
            self.max_feed_seconds = max(self.max_feed_seconds, time.monotonic() - start_time)
            self.strategy_counts[response.json()["strategy"]] += 1
            self.generation_ids.append(response.json()["generation"])

    def _post_record(self, client):
        id, choose = f"{self._id_prefix}-{next(self._id_counter)}", self._rng.choice
        if self._rng.random() < 0.15:
            article = {"id": id, "title": choose(get_newsroom().articles).title}
            self._article_ids.append(id)  # A click may therefore arrive before its article.
            for title in article["title"], choose(get_newsroom().articles).title:
                if self._post_with_retry(client, "/v1/articles", article | {"title": title}):
                    self.acknowledged_titles[id] = title
        else:
            user_id = f"visitor-{self._rng.randrange(8)}"
            article_id = choose(self._article_ids[-20:])
            event = {"type": "click", "event_id": id, "user_id": user_id, "article_id": article_id}
            event["time"] = time.time() - choose([1, 1, 1, 600])
            if self._post_with_retry(client, "/v1/events", event):
                self.acknowledged_events[id] = user_id, article_id

    def _post_with_retry(self, client, path, record):
        while response := self._send_request(client, "POST", path, json=record):
            if response.is_success:
                return True
            assert response.status_code == 503, response.text
            assert int(response.headers["Retry-After"]) > 0
            self.rejected_write_count += 1
            time.sleep(0.2)
        return False

    def _send_request(self, client, *request, **options):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self._abort_event.is_set():
            try:
                return client.request(*request, **options)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                assert time.monotonic() < deadline
                self.connection_error_count += 1
                time.sleep(_REQUEST_INTERVAL_SECONDS)
        return None


def retry_assertion(assertion):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return assertion()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


def _assert_counters_equal_rebuild(store):
    aggregator, stored, now = CounterAggregator(), CounterTable(), time.time()
    aggregator.add_events(store.events.scan())
    ids = aggregator.article_ids
    stored.load(store.counters.get_many(ids))
    rows = [[counters.get_or_add_row(id) for id in ids] for counters in (stored, aggregator)]
    actual = compute_decayed_counts(stored.array[rows[0]], now)
    expected = compute_decayed_counts(aggregator.array[rows[1]], now)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)

"""Every request to Elasticsearch conforms to Elastic's published schema."""

import json
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest

from indexer.backends.search.generations import SearchGenerationStore
from indexer.factory import open_store
from indexer.store import Fence, SearchScope
from newsstand.data.partitions import ALL_USERS
from newsstand.errors import StoreUnavailableError
from newsstand.models.projection import LowRankProjection
from newsstand.settings.feed import FeedSettings
from newsstand.timestamps import DAY
from tests.support.deployments import create_cluster_settings
from tests.support.elastic_schema import SchemaValidationError, fetch_schema
from tests.support.factories import (
    GENERATION,
    NOW,
    commit_user_state,
    make_article,
    make_encoding,
    make_event,
    make_filters,
    make_served_list,
)
from tests.support.http_proxy import HttpProxy


@pytest.fixture(scope="module", params=["8.19.1", "9.5.0"])
def schema(request):
    return fetch_schema(request.param)


@pytest.fixture(scope="module")
def requests(opensearch_url, tmp_path_factory):
    """Return the requests that every store method sends with the dense_vector backend."""
    sent = []

    class RecordingProxy(HttpProxy):
        def forward(self, method, path, headers, body):
            sent.append((method, path, body))
            return super().forward(method, path, headers, body)

    home = tmp_path_factory.mktemp("home")
    with (
        RecordingProxy(opensearch_url) as relay,
        create_cluster_settings(home, opensearch_url) as settings,
    ):
        store = open_store(
            settings.with_overrides({"store": {"url": relay.url, "vectors": "dense_vector"}})
        )
        exercise_primary_data(store)
        exercise_generations(store)
        exercise_deletions(store)
    return sent


def exercise_primary_data(store):
    store.articles.put_many([make_article(str(n)) for n in range(1001)])
    store.articles.set_withdrawn("0", True)
    store.events.add_many([make_event(str(n), received_at=NOW - n * DAY / 2) for n in range(60)])
    store.served_lists.add_many([make_served_list("r"), make_served_list("s", time=NOW + 1)])
    store.documents.put("generation", GENERATION, b'{"status": "ready"}', "")
    store.counters.put_many({"a": b"1"}, Fence("writer", 1))
    store.partial_counters.put_many({"a": b"1"})
    store.blobs.put("a", 1, b"1")
    assert store.blobs.get("a")
    assert store.events.get_user_changes({ALL_USERS: ""}, 10)[ALL_USERS].items
    for scan in store.articles.scan(NOW), store.events.scan(), store.served_lists.scan(0, "ann"):
        assert list(scan)
    for get_changes in (
        store.articles.get_changes,
        store.events.get_changes,
        store.counters.get_changes,
    ):
        assert get_changes("", 10).items
    assert store.articles.search("harbour", 1)
    assert store.articles.search_by_words({"harbour": 2.0}, make_filters("-tag:t"), NOW, 1)
    assert store.events.get_by_user(["ann"])
    assert store.events.get_time_range()
    assert store.events.get_users_by_article(["a"])
    assert store.documents.get_many("generation")
    assert store.documents.get_kinds()
    assert store.count_records().events


def exercise_generations(store):
    for generation in "older", "untrained":
        store.generations.create(generation, 0)
        store.generations.update_aliases(generation)
    store.generations.put_encodings("untrained", [(make_article("a"), make_encoding(()))])
    assert store.generations.get_encodings("untrained", ["a"])
    commit_user_state(store, generation="untrained")
    projection = LowRankProjection(np.ones((2, 1)), np.ones((2, 1)))
    with suppress(
        StoreUnavailableError
    ):  # OpenSearch has no dense_vector, but the request was made
        store.generations.put_encodings(
            GENERATION, [(make_article("a"), make_encoding())], projection
        )
    feed_settings = FeedSettings(category_lifetime_hours={"sport": 2})
    filters = make_filters("category:c", "tag:t", "source:s", "-author:a", max_age_hours=5)
    scope = SearchScope(GENERATION, NOW, feed_settings, filters)
    store.vector_search.search_by_vector(scope, np.array([1.0, -2.0]), 10)
    with patch.object(SearchGenerationStore, "has_projections", return_value=True):
        vector, cells = np.array([1.0, -2.0]), np.arange(2)
        store.vector_search.search_by_vector(scope, vector, 10, projection, cells)
    for count in 0, 2:
        store.vector_search.search_by_words(scope, np.arange(count), np.ones(count), 10)


def exercise_deletions(store):
    store.served_lists.trim(0, 1)
    store.users.reassign("ann", "bob")
    store.events.delete_expired(NOW)
    store.users.delete("bob")
    store.counters.delete_expired(NOW)
    store.generations.drop("older")


def test_every_request_and_mapping_is_valid(schema, requests):
    endpoints = {schema.check_request(*request) for request in requests}
    assert endpoints >= {"bulk", "mget", "search", "delete_by_query", "indices.update_aliases"}
    bodies = b"".join(body for _, _, body in requests)
    assert b'"embedding":{"type":"dense_vector","dims":2,"index":false}' in bodies
    assert b'"projection":{"type":"dense_vector","dims":1,"index":false}' in bodies
    assert b"dotProduct(params.vector, 'projection')" in bodies


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("PUT", "/i", {"mappings": {"properties": {"v": {"type": "dense_vector", "dim": 2}}}}),
        ("PUT", "/i", {"mappings": {"dynamic": "stern"}}),
        ("POST", "/i/_search", {"query": {"script_score": {"query": {"match_all": {}}}}}),
        ("POST", "/i/_search", {"query": {"bool": {"filter": [{"range": {"t": {"over": 1}}}]}}}),
        ("POST", "/i/_search?partial=false", {}),
        ("POST", "/_bulk", {"delete": {"_id": "a", "version_type": "newest"}}),
    ],
)
def test_schema_check_rejects_invalid_requests(schema, method, path, body):
    with pytest.raises(SchemaValidationError):
        schema.check_request(method, path, json.dumps(body))

"""Inner products in the engine equal NumPy's."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

import es_mappings
from indexer.factory import open_store
from indexer.store import SearchScope
from newsstand.data.requests import Filters
from newsstand.models.projection import CoarseQuantizer, LowRankProjection
from newsstand.settings.feed import FeedSettings
from newsstand.timestamps import HOUR
from tests.support.factories import GENERATION, NOW, make_article, make_encoding, make_filters

SCOPE = SearchScope(GENERATION, NOW, FeedSettings(), Filters())


def create_store(cluster, encodings):
    store = open_store(cluster.with_overrides({"store": {"shards": 2}}))
    store.generations.create(GENERATION, encodings[0].vector.size)
    store.generations.put_encodings(
        GENERATION, [(make_article(str(n)), e) for n, e in enumerate(encodings)]
    )
    return store


def assert_top_k(results, products, limit):
    scores = [score for _, score in results]
    assert len(dict(results)) == limit
    assert scores == pytest.approx(np.sort(products)[::-1][:limit], rel=1e-5, abs=1e-5)
    assert scores == pytest.approx([products[int(id)] for id, _ in results], rel=1e-5, abs=1e-5)


def test_dense_scores_equal_inner_products(cluster):
    rng = np.random.default_rng(1)
    vectors = (rng.normal(size=(700, 64)) * rng.uniform(0, 3, (700, 1))).astype(np.float32)
    vectors[0] = 0
    store = create_store(cluster, [make_encoding(vector) for vector in vectors])
    user_vector = rng.normal(size=64).astype(np.float32)
    for query, limit in (user_vector, 20), (user_vector, 700), (0 * user_vector, 5):
        assert_top_k(
            store.vector_search.search_by_vector(SCOPE, query, limit),
            vectors @ query.astype(float),
            limit,
        )


def make_low_rank_vectors(count):
    """Return vectors whose last 60 dimensions are nearly zero, and a projection on the others."""
    scales = np.r_[np.ones(4), np.full(60, 0.02)]
    vectors = (np.random.default_rng(3).normal(size=(count, 64)) * scales).astype(np.float32)
    basis = np.eye(64, 4, dtype=np.float32)
    return vectors, LowRankProjection(basis, basis)


def put_vectors(store, vectors, rows, projection):
    encoded = [
        (make_article(str(row), category=f"c{row % 10}"), make_encoding(vectors[row]))
        for row in rows
    ]
    store.generations.put_encodings(GENERATION, encoded, projection)


def test_shortlist_is_filtered_first_and_rescored_exactly(cluster):
    (vectors, projection), store = make_low_rank_vectors(600), open_store(cluster)
    query = np.ones(64, np.float32)
    # Both are the best matches, and have the worst projections.
    vectors[:2] = np.r_[np.full(4, -9), np.full(60, 9)]
    put_vectors(store, vectors, [0, *range(2, 600)], projection)
    put_vectors(store, vectors, [1], None)  # As an earlier version does during an upgrade.
    products, search = vectors @ query.astype(float), store.vector_search.search_by_vector
    assert_top_k(search(SCOPE, query, 20), products, 20)
    products[0] = -np.inf
    assert_top_k(search(SCOPE, query, 20, projection), products, 20)
    products[np.arange(600) % 10 != 3] = -np.inf
    scope = SCOPE._replace(filters=make_filters("category:c3"))
    assert_top_k(search(scope, query, 60, projection), products, 60)


def test_shortlist_is_drawn_from_the_probed_cells(cluster):
    (vectors, projection), store = make_low_rank_vectors(300), open_store(cluster)
    quantizer = CoarseQuantizer(np.array([[1, 0, 0, 0], [-1, 0, 0, 0]], np.float32), 1, 1)
    projection, query = replace(projection, quantizer=quantizer), np.ones(64, np.float32)
    put_vectors(store, vectors, range(300), projection)
    results = store.vector_search.search_by_vector(SCOPE, query, 20, projection, np.array([1]))
    assert_top_k(results, np.where(vectors[:, 0] < 0, vectors @ query, -np.inf), 20)


def test_index_created_without_projections_is_written_and_searched_in_full(cluster):
    (vectors, projection), store = make_low_rank_vectors(400), open_store(cluster)
    put_vectors(store, vectors, range(390), None)
    put_vectors(store, vectors, range(390, 400), projection)
    results = store.vector_search.search_by_vector(SCOPE, vectors[399], 20, projection)
    assert_top_k(results, vectors @ vectors[399].astype(float), 20)


def test_sparse_scores_equal_inner_products_for_5000_signed_weights(cluster):
    rng = np.random.default_rng(2)
    bags = [np.sort(rng.choice(20_000, n % 60, replace=False)) for n in range(300)]
    store = create_store(cluster, [make_encoding((), bag) for bag in bags])
    words, weights = rng.choice(20_000, 5000, replace=False), rng.normal(size=5000)
    user_vector = np.zeros(20_000)
    user_vector[words] = weights
    products = np.array([user_vector[bag].sum() for bag in bags])
    for limit in 10, 300:
        assert_top_k(
            store.vector_search.search_by_words(SCOPE, words, weights, limit), products, limit
        )
    assert_top_k(
        store.vector_search.search_by_words(SCOPE, words[:0], weights[:0], 3), np.zeros(300), 3
    )


def test_search_returns_only_live_articles_that_pass_filters(cluster):
    def make_aged_article(id, hours, **fields):
        return make_article(id, published_at=NOW - hours * HOUR, **fields)

    articles = [
        make_aged_article("now", 0, category="news", tags=("x", "y"), source="wire"),
        make_aged_article("yesterday", 47, category="news", tags=("y",)),
        make_aged_article("stale", 48),
        make_aged_article("embargoed", -1),
        make_aged_article("withdrawn", 1, withdrawn=True),
        make_aged_article("expired", 1, expires_at=NOW),
        make_aged_article("lasting", 500, expires_at=NOW + 1, attributes={"og": 2}),
        make_aged_article("short", 3, category="sport"),
        make_aged_article(
            "long", 99, category="essay", attributes={"og.by": ("Ng, 李*",), "paywall": True}
        ),
    ]
    store = open_store(cluster)
    store.generations.put_encodings(
        GENERATION, [(candidate, make_encoding()) for candidate in articles]
    )
    feed_settings = FeedSettings(category_lifetime_hours={"sport": 2, "essay": 100})
    for filters, expected in {
        Filters(): {"now", "yesterday", "lasting", "long"},
        make_filters("category:news,sport"): {"now", "yesterday"},
        make_filters("tag:x,z"): {"now"},
        make_filters("tag:y", "source:wire"): {"now"},
        make_filters("-category:news"): {"lasting", "long"},
        make_filters("og.by:Ng, 李*", "paywall:true"): {"long"},
        make_filters("og.by:*"): set(),
        make_filters("-paywall:true", "-og:2"): {"now", "yesterday"},
        Filters(max_age_hours=50): {"now", "yesterday"},
    }.items():
        scope = SearchScope(GENERATION, NOW, feed_settings, filters)
        assert set(dict(store.vector_search.search_by_vector(scope, np.ones(2), 20))) == expected
        for word in 3, 4:
            assert (
                set(
                    dict(
                        store.vector_search.search_by_words(scope, np.array([word]), np.ones(1), 20)
                    )
                )
                == expected
            )
    assert (
        store.vector_search.search_by_vector(SCOPE._replace(generation="absent"), np.ones(2), 20)
        == []
    )


def test_index_of_an_earlier_version_gets_the_attribute_field(cluster, monkeypatch):
    store, load_template = open_store(cluster), es_mappings.load_template
    old_templates = {"encodings": deepcopy(load_template("encodings"))}
    del old_templates["encodings"]["mappings"]["properties"]["attribute_terms"]
    with monkeypatch.context() as patch:
        patch.setattr(
            es_mappings,
            "load_template",
            lambda name: old_templates.get(name) or load_template(name),
        )
        store.generations.put_encodings(GENERATION, [(make_article("old"), make_encoding())])
    article = make_article("new", attributes={"paywall": True})
    store.generations.put_encodings(GENERATION, [(article, make_encoding())])
    for selector, expected_id in ("paywall:true", "new"), ("-paywall:true", "old"):
        scope = SCOPE._replace(filters=make_filters(selector))
        assert list(dict(store.vector_search.search_by_vector(scope, np.ones(2), 5))) == [
            expected_id
        ]


@pytest.mark.parametrize("cluster", ["opensearch"], indirect=True)
def test_category_filter_matches_other_categories(cluster):
    store = create_store(cluster, [make_encoding()])
    article = make_article("derby", category="sport", attributes={"other_categories": ("local",)})
    store.generations.put_encodings(GENERATION, [(article, make_encoding())])
    for selector, expected_id in ("category:local", "derby"), ("-category:local", "0"):
        scope = SCOPE._replace(filters=make_filters(selector))
        results = store.vector_search.search_by_vector(scope, np.ones(2, np.float32), 5)
        assert [id for id, _ in results] == [expected_id]

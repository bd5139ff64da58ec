from dataclasses import replace

import numpy as np
import pytest

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.table import CounterTable
from newsstand.models.projection import SHORTLIST_FACTOR
from newsstand.models.serialization import dump_models, load_models
from newsstand.retrieval.vector_search import search_in_memory, select_cells
from newsstand.settings.feed import FeedSettings
from newsstand.training.projection import fit_projection
from tests.support.catalogues import (
    NOW,
    get_most_active_users,
    load_trained_user,
    make_article,
)
from tests.support.factories import make_filters
from tests.support.trained_dataset import get_training_result


@pytest.mark.parametrize("model", ["gru", "bow"])
def test_vector_search_equals_brute_force(trained_pool, model):
    vector, catalogue = (
        load_trained_user(get_most_active_users(1)[0]).get_user_vector(model),
        trained_pool.catalogue,
    )
    encodings = {
        row: get_training_result().encodings[catalogue.articles[row].id]
        for row in trained_pool.rows.tolist()
    }
    scores = {
        row: vector[encoding.word_indices].sum() if model == "bow" else encoding.vector @ vector
        for row, encoding in encodings.items()
    }
    actual = [scores[row] for row in search_in_memory(trained_pool, model, vector, 25)]
    np.testing.assert_allclose(actual, sorted(scores.values())[:-26:-1], atol=1e-5)


def test_projection_retains_the_exact_top_k_or_is_not_fitted():
    rng = np.random.default_rng(0)
    articles = rng.normal(size=(5000, 96)).astype("f4")
    users = (rng.normal(size=(700, 12)) @ rng.normal(size=(12, 96))).astype("f4")
    projection = fit_projection(users[:600], articles)
    for user in users[600:]:
        shortlist = np.argsort(
            articles @ projection.article_basis @ (user @ projection.user_basis)
        )[-SHORTLIST_FACTOR * 100 :]
        assert np.isin(np.argsort(articles @ user)[-100:], shortlist).all()
    assert fit_projection(rng.normal(size=(600, 96)), articles) is None


def test_probing_a_stored_quantizer_retains_the_top_k_with_and_without_a_filter(monkeypatch):
    monkeypatch.setattr("newsstand.retrieval.vector_search._MIN_ELEMENTS_FOR_SHORTLIST", 0)
    rng, generation = np.random.default_rng(0), get_training_result().generation
    dimensions, topics = generation.dimensions, rng.integers(40, size=4000)
    centres = rng.normal(size=(40, dimensions)) * (np.arange(dimensions) < 8)
    vectors = (centres[topics] + 0.1 * rng.normal(size=(4000, dimensions))).astype("f4")
    users = (rng.normal(size=(500, 40)) @ centres).astype("f4")
    generation = replace(generation, projection=fit_projection(users[:400], vectors))
    catalogue = Catalogue(load_models(dump_models(generation)), FeedSettings(), CounterTable())
    encoding = generation.make_placeholder_encoding(make_article("a"))
    catalogue.add(
        [
            (make_article(str(row), category=f"c{topic % 4}"), replace(encoding, vector=vector))
            for row, (topic, vector) in enumerate(zip(topics, vectors, strict=True))
        ]
    )
    pool = CandidatePool.from_catalogue(catalogue, NOW)
    assert pool.cell_sizes[select_cells(pool, users[-1], 100)].sum() < len(pool) / 4
    for part in pool, pool.filter(make_filters("category:c1")):
        is_retrieved = [
            np.isin(
                part.rows[np.argsort(vectors[part.rows] @ user)[-100:]],
                search_in_memory(part, generation.serving_model, user, 100),
            )
            for user in users[400:]
        ]
        assert np.mean(is_retrieved) > 0.99


def test_quantizer_is_not_fitted_to_articles_without_clusters():
    rng = np.random.default_rng(0)
    users = (rng.normal(size=(600, 16)) @ np.eye(16, 64)).astype("f4")
    assert fit_projection(users, rng.normal(size=(1500, 64)).astype("f4")).quantizer is None

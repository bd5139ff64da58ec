from dataclasses import replace

import numpy as np

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.table import CounterTable
from newsstand.models.topics import TopicModel, normalize_rows
from newsstand.retrieval.similar_articles import search_similar_rows
from newsstand.settings.feed import FeedSettings
from tests.support.catalogues import NOW, make_article
from tests.support.trained_dataset import get_training_result


def test_shortlist_of_a_large_pool_retains_the_nearest_articles():
    rng, generation = np.random.default_rng(0), get_training_result().generation
    centroids = normalize_rows(rng.normal(size=(60, generation.dimensions))).astype("f4")
    noise = 0.1 * rng.normal(size=(8000, generation.dimensions))
    vectors = (centroids[rng.integers(60, size=8000)] + noise).astype("f4")
    topic_model = TopicModel(vectors.mean(axis=0), np.zeros(0), centroids, np.full(60, 1 / 60))
    catalogue = Catalogue(
        replace(generation, topic_model=topic_model), FeedSettings(), CounterTable()
    )
    encoding = generation.make_placeholder_encoding(make_article("a"))
    articles = [
        (make_article(str(row)), replace(encoding, vector=vector))
        for row, vector in enumerate(vectors)
    ]
    catalogue.add(articles)
    pool, unit_vectors = CandidatePool.from_catalogue(catalogue, NOW), normalize_rows(vectors)
    is_retrieved = [
        np.isin(
            np.argsort(unit_vectors @ vectors[row])[-20:],
            search_similar_rows(pool, None, articles[row], 20),
        )
        for row in range(50)
    ]
    assert np.mean(is_retrieved) > 0.99

"""Fitting the topic model: spherical k-means on the latest articles."""

from collections import Counter
from dataclasses import replace

import numpy as np
from more_itertools import sliced
from scipy import sparse

from newsstand.catalogue import EncodingTable
from newsstand.data.interaction_log import InteractionLog
from newsstand.models.topics import (
    TOPIC_BATCH_SIZE,
    TopicModel,
    hash_category,
    normalize_rows,
    sum_topic_weights,
)

_MIN_ARTICLES, _MAX_ARTICLES = 64, 24_000
_MIN_TOPICS, _MAX_TOPICS = 32, 1000
_ARTICLES_PER_TOPIC = 12
_MAX_CATEGORIES = 64
_ITERATIONS = 8
# Keeps a rare topic's lift finite. In units of the mean topic's probability.
_PRIOR_SMOOTHING = 0.2


def fit_topic_model(
    log: InteractionLog, encodings: EncodingTable, rng: np.random.Generator
) -> TopicModel | None:
    """Return the topics of `log`, or None if it has too few articles to cluster."""
    articles = log.articles[-_MAX_ARTICLES:]
    if len(articles) < _MIN_ARTICLES:
        return None
    vectors = encodings.get_vectors(articles)
    categories = [article.category for article in articles]
    frequent_categories = Counter(filter(None, categories)).most_common(_MAX_CATEGORIES)
    model = TopicModel(
        vectors.mean(axis=0),
        np.array([hash_category(name) for name, _ in frequent_categories], np.int64),
        np.empty(0),
        np.empty(0),
    )

    features = model.compute_features(vectors, categories)
    topic_count = int(np.clip(len(articles) // _ARTICLES_PER_TOPIC, _MIN_TOPICS, _MAX_TOPICS))
    centroids = features[rng.permutation(len(articles))[:topic_count]]
    for _ in range(_ITERATIONS):
        topics = np.concatenate(
            [(batch @ centroids.T).argmax(axis=1) for batch in sliced(features, TOPIC_BATCH_SIZE)]
        )
        membership = sparse.eye_array(topic_count, dtype=np.float32, format="csr")[topics]
        centroids = normalize_rows(membership.T @ features)
    model = replace(model, centroids=centroids)

    # The average user's reads, smoothed toward what is published: a new site has no reads.
    read_counts = Counter(
        event.article_ids[0]
        for events in log.events_by_user.values()
        for event in events
        if event.is_read
    )
    weights = np.array([read_counts[article.id] for article in articles], float)
    weights += max(weights.mean(), 1)
    totals = sum_topic_weights(model.assign_topics(vectors, categories), weights, topic_count)
    totals += _PRIOR_SMOOTHING * totals.mean()
    return replace(model, prior=totals / totals.sum())

"""Fine-grained topics: a soft clustering of articles by vector and category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh32_intdigest

from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile

TOPICS_PER_ARTICLE = 12
TOPIC_CODE_DTYPE = np.dtype(
    [("topics", "<u2", (TOPICS_PER_ARTICLE,)), ("weights", "u1", (TOPICS_PER_ARTICLE,))]
)
"""p(topic | article) for the likeliest topics, in descending order and in 255ths."""

TOPIC_BATCH_SIZE = 2000
"""Articles per batch, which bounds the matrix of their cosines with the centroids."""

_WEIGHT_SCALE = 255
_CATEGORY_WEIGHT = 0.45
_TEMPERATURE = 0.15


@dataclass(frozen=True)
class TopicModel:
    """Spherical k-means centroids, and how often the site's average user reads each topic."""

    mean_vector: FloatArray
    """Shape (dimensions,)."""
    category_hashes: IntArray
    """Shape (category_count,). Any other category has no feature."""
    centroids: FloatArray
    """Shape (topic_count, dimensions + category_count)."""
    prior: FloatArray
    """p(topic) for the average user, shape (topic_count,)."""

    @cached_property
    def _category_columns(self) -> dict[int, int]:
        return {key: column for column, key in enumerate(self.category_hashes.tolist())}

    def compute_features(self, vectors: FloatArray, categories: Sequence[str]) -> FloatArray:
        """Return the vectors that are clustered, shape (article_count, centroid width)."""
        centred = vectors - self.mean_vector
        one_hot = np.zeros((len(vectors), len(self.category_hashes)), np.float32)
        for row, category in enumerate(categories):
            if (column := self._category_columns.get(hash_category(category))) is not None:
                one_hot[row, column] = _CATEGORY_WEIGHT
        return normalize_rows(np.hstack([normalize_rows(centred), one_hot]))

    def compute_cosines(self, vectors: FloatArray, categories: Sequence[str]) -> FloatArray:
        """Return the cosines with the centroids, shape (article_count, topic_count)."""
        return np.asarray(self.compute_features(vectors, categories) @ self.centroids.T)

    def assign_topics(self, vectors: FloatArray, categories: Sequence[str]) -> StructuredArray:
        """Return `TOPIC_CODE_DTYPE` codes, shape (article_count,). A zero vector has no weights."""
        codes = np.zeros(len(vectors), TOPIC_CODE_DTYPE)
        _fill_codes(codes, self.compute_cosines(vectors, categories))
        codes["weights"][~vectors.any(axis=1)] = 0
        return codes


def hash_category(category: str) -> int:
    """Return the 32-bit hash by which a model file names `category`."""
    return xxh32_intdigest(category.encode())


def normalize_rows(matrix: FloatArray) -> FloatArray:
    """Return `matrix` with unit-length rows. A zero row stays zero."""
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(min=1e-9))


@jit_compile()
def sum_topic_weights(codes: StructuredArray, weights: FloatArray, topic_count: int) -> FloatArray:
    """Return Σᵢ weightsᵢ p(topic | articleᵢ), shape (topic_count,)."""
    totals = np.zeros(topic_count)
    for index, code in enumerate(codes):
        for rank in range(TOPICS_PER_ARTICLE):
            totals[code.topics[rank]] += weights[index] * code.weights[rank] / _WEIGHT_SCALE
    return totals


@jit_compile(inline="always")
def compute_expectation(code: StructuredArray, topic_values: FloatArray) -> float:
    """Return Σₜ p(t | article) topic_valuesₜ for one article's `code`."""
    total = 0.0
    for rank in range(TOPICS_PER_ARTICLE):
        total += code["weights"][rank] * topic_values[code["topics"][rank]]
    return total / _WEIGHT_SCALE


@jit_compile()
def compute_expectations(codes: StructuredArray, topic_values: FloatArray) -> FloatArray:
    """Return `compute_expectation` for each of `codes`, shape (article_count,)."""
    expectations = np.empty(len(codes))
    for index, code in enumerate(codes):
        expectations[index] = compute_expectation(code, topic_values)
    return expectations


@jit_compile()
def compute_article_lifts(
    codes: StructuredArray, read_codes: StructuredArray, weights: FloatArray, prior: FloatArray
) -> FloatArray:
    """Return how many times likelier than average a reader of `read_codes` is to read `codes`."""
    lifts, total_weight = sum_topic_weights(read_codes, weights, len(prior)), weights.sum()
    for topic in range(len(prior)):  # One read of the average user smooths a short history.
        lifts[topic] = (lifts[topic] / prior[topic] + 1) / (total_weight + 1)
    return compute_expectations(codes, lifts)


@jit_compile(fastmath=True)
def compute_pairwise_lifts(
    codes: StructuredArray, other_codes: StructuredArray, prior: FloatArray
) -> FloatArray:
    """Return Σₜ p(t | a) p(t | b) / p(t), shape (len(codes), len(other_codes)).

    It is how many times likelier a reader of b is to read a than the average user is.
    """
    ratios = np.zeros((len(prior), len(other_codes)), np.float32)
    for column, code in enumerate(other_codes):
        for rank, topic in enumerate(code.topics):
            ratios[topic, column] = code.weights[rank] / prior[topic] / _WEIGHT_SCALE**2
    lifts = np.zeros((len(codes), len(other_codes)), np.float32)
    for row, code in enumerate(codes):
        for rank, topic in enumerate(code.topics):
            weight = np.float32(code.weights[rank])
            for column in range(len(other_codes)):
                lifts[row, column] += weight * ratios[topic, column]
    return lifts


@jit_compile(nogil=True)
def _fill_codes(codes: StructuredArray, cosines: FloatArray) -> None:
    """Write the softmax over each row's top cosines, which an insertion sort selects."""
    top_cosines, odds = np.empty(TOPICS_PER_ARTICLE), np.empty(TOPICS_PER_ARTICLE)
    for row, code in enumerate(codes):
        top_cosines[:] = -np.inf
        for topic, cosine in enumerate(cosines[row]):
            rank = TOPICS_PER_ARTICLE - 1
            if cosine > top_cosines[rank]:
                while rank and cosine > top_cosines[rank - 1]:
                    top_cosines[rank] = top_cosines[rank - 1]
                    code.topics[rank] = code.topics[rank - 1]
                    rank -= 1
                top_cosines[rank], code.topics[rank] = cosine, topic
        for rank, cosine in enumerate(top_cosines):
            odds[rank] = np.exp((cosine - top_cosines[0]) / _TEMPERATURE)
        total_odds = odds.sum()
        for rank in range(TOPICS_PER_ARTICLE):
            code.weights[rank] = np.rint(_WEIGHT_SCALE * odds[rank] / total_odds)

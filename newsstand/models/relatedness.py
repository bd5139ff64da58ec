"""How related two articles are, on a scale that holds across encoders, languages and sites.

It is a weighted mean of the lexical cosine and the embedding cosine. Both are relative to a sample
of the site's own articles, so that they also mean something before any training.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newsstand.data.records import Article
from newsstand.models.encoders.autoencoder import Autoencoder
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.generation import Generation
from newsstand.models.topics import normalize_rows
from newsstand.numeric.arrays import BoolArray, FloatArray
from newsstand.text.hashed_tfidf import (
    LEXICAL_VECTOR_DTYPE,
    HashedTfidfVectorizer,
    hash_stems,
)
from newsstand.text.search_terms import extract_lead, split_search_words
from newsstand.text.term_weights import fit_term_weights

EncodedArticle = tuple[Article, ArticleEncoding]

SAMPLE_SIZE = 1000

# The sample sizes at which embeddings get half of their weight.
_AUTOENCODER_HALF_WEIGHT_SIZE, _PRETRAINED_HALF_WEIGHT_SIZE = 150, 10
_FULL_WEIGHT_DIMENSIONS = 128  # Unrelated vectors with fewer dimensions have larger cosines.

# A larger site has more chance matches. At the upper threshold, about one in 500 pairs of articles
# from different categories passes, in English, Danish and Japanese alike.
_THRESHOLD_SAMPLE_SIZES, _THRESHOLDS = (30, SAMPLE_SIZE), (0.12, 0.19)
_SHARED_LABEL_BONUS = 0.03
_MIN_LEXICAL_COSINE, _SUFFICIENT_LEXICAL_COSINE = 0.03, 0.25

_MAX_SEARCH_WORDS = 12


@dataclass(frozen=True)
class RelatednessModel:
    """A site's term frequencies and mean vector, under one generation."""

    generation: Generation
    term_weights: HashedTfidfVectorizer
    mean_vector: FloatArray
    sample_size: int

    @classmethod
    def fit(
        cls, generation: Generation, articles: Sequence[Article], vectors: Sequence[FloatArray]
    ) -> "RelatednessModel":
        """Return the model of a sample: `articles`, and the `vectors` of some of them."""
        term_weights = fit_term_weights(articles)
        vectors = [vector for vector in vectors if vector.any()] or [
            np.zeros(generation.dimensions)
        ]
        return cls(generation, term_weights, np.mean(vectors, 0, np.float32), len(articles))

    def score_candidates(
        self, source: EncodedArticle, candidates: Sequence[EncodedArticle]
    ) -> tuple[FloatArray, BoolArray]:
        """Return each candidate's similarity to `source`, and whether it counts as related."""
        article, encoding = source
        encodings = [other for _, other in candidates]
        lexical_cosines = self.compute_lexical_cosines(
            encoding.lexical_vector, b"".join(other.lexical_vector for other in encodings)
        )
        vectors = np.array([encoding.vector, *(other.vector for other in encodings)])
        has_vector = np.count_nonzero(vectors, axis=1) > 0
        units = normalize_rows(vectors - self.mean_vector)
        weights = self._get_semantic_weight() * (has_vector[0] & has_vector[1:])
        scores = (lexical_cosines + weights * (units[1:] @ units[0])) / (1 + weights)

        shares_label = np.array([_shares_label(article, other) for other, _ in candidates], bool)
        threshold = np.interp(
            math.log1p(self.sample_size), np.log1p(_THRESHOLD_SAMPLE_SIZES), _THRESHOLDS
        )
        # Embeddings alone are no evidence: articles that are unlike the sample resemble each other.
        is_related = (scores + _SHARED_LABEL_BONUS * shares_label >= threshold) & (
            shares_label | (lexical_cosines >= _MIN_LEXICAL_COSINE)
        )
        return scores, is_related | (lexical_cosines >= _SUFFICIENT_LEXICAL_COSINE)

    def compute_lexical_cosines(self, lexical_vector: bytes, other_vectors: bytes) -> FloatArray:
        """Return the cosine with each of the concatenated `other_vectors`, by the sample's IDF."""
        vectors = np.frombuffer(lexical_vector + other_vectors, LEXICAL_VECTOR_DTYPE)
        terms, weights = vectors["terms"], vectors["weights"]
        trained_idf = self.generation.lexical_vectorizer.get_idf(terms).astype(np.float32)
        weights = normalize_rows(weights / trained_idf * self.term_weights.get_idf(terms))
        order = terms[0].argsort()
        indices = order[terms[0, order].searchsorted(terms[1:]).clip(max=len(order) - 1)]
        products = (terms[0, indices] == terms[1:]) * weights[0, indices] * weights[1:]
        return np.asarray(products.sum(axis=1))

    def select_search_words(self, article: Article) -> dict[str, float]:
        """Return the words that best identify the topic of `article`, one a stem, with weights."""
        words = split_search_words(f"{article.title} {article.title} {extract_lead(article)}")
        terms = hash_stems(words)
        counts, words_by_term = Counter(terms), dict(zip(terms[::-1], words[::-1], strict=True))
        idf = self.term_weights.get_idf(np.array([*counts], np.uint32)).tolist()
        weights = Counter(
            {
                words_by_term[term]: math.sqrt(count) * term_idf
                for (term, count), term_idf in zip(counts.items(), idf, strict=True)
            }
        )
        return dict(weights.most_common(_MAX_SEARCH_WORDS))

    def _get_semantic_weight(self) -> float:
        """The weight of the embedding cosine, where that of the lexical cosine is 1."""
        is_pretrained = type(self.generation.encoder) is not Autoencoder
        size = _PRETRAINED_HALF_WEIGHT_SIZE if is_pretrained else _AUTOENCODER_HALF_WEIGHT_SIZE
        dimension_factor = min(self.generation.dimensions / _FULL_WEIGHT_DIMENSIONS, 1) ** 0.5
        return float(dimension_factor * self.sample_size / (self.sample_size + size))


def _shares_label(article: Article, other: Article) -> bool:
    has_same_category = bool(article.category) and article.category == other.category
    return has_same_category or not set(article.tags).isdisjoint(other.tags)

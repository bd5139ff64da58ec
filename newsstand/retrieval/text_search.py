"""Retrieval for a free-text interest such as "golf", with any encoder or none.

The seeds are the articles that have the text as a label, have its words, or are close to its
embedding. Pseudo-relevance feedback (Rocchio 1971) orders them, and adds those that resemble them.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.data.selectors import Selector
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, StructuredArray, top_k_indices
from newsstand.numeric.jit import jit_compile
from newsstand.text.hashed_tfidf import STEM_LENGTH, hash_stems
from newsstand.text.tokenization import tokenize

_MAX_WORDS = 10
_MAX_CACHED_TEXTS = 500
_MAX_UNSEARCHED_FRACTION = 1 / 5000
"""Two minutes of a week's articles. A large site would otherwise scan them all for each request."""
_MAX_MATCHES = 5000
_SPELLINGS = (str.lower, str.upper, str.title, str.capitalize, lambda text: text.replace(" ", "-"))

_MIN_WORD_COVERAGE = 0.7
"""The fraction of the text's squared IDF that an article's words must cover."""
_MIN_COSINE, _MIN_COSINE_WITH_WORDS = 0.3, 0.1

_MIN_CENTROID_SEEDS, _MAX_CENTROID_SEEDS = 3, 200
_SAMPLE_SIZE = 256
# Any other article must be as typical as this quantile of the seeds, and stand out from a sample.
_SEED_QUANTILE, _MIN_SAMPLE_DEVIATIONS = 0.25, 3.0
_SEED_SCORE_WEIGHT = 0.5


class TextMatches(NamedTuple):
    """Catalogue rows, and how well each matches. Both have shape (match_count,)."""

    rows: IntArray
    scores: FloatArray


_CACHES = WeakKeyDictionary[Catalogue, dict[str, tuple[int, TextMatches]]]()


def search_by_text(catalogue: Catalogue, text: str) -> TextMatches:
    """Return the matches of `text`, which are cached until the catalogue has grown."""
    cache, row_count = _CACHES.setdefault(catalogue, {}), len(catalogue)
    searched_count, matches = cache.get(text, (0, None))
    if matches is None or row_count > searched_count * (1 + _MAX_UNSEARCHED_FRACTION):
        if len(cache) >= _MAX_CACHED_TEXTS:
            cache.clear()
        is_usable = catalogue.columns["usable_until"][:row_count] > -np.inf
        rows, scores = _expand_seeds(catalogue, _score_seeds(catalogue, text, is_usable))
        matches = TextMatches(rows[-_MAX_MATCHES:].copy(), scores[-_MAX_MATCHES:].copy())
        cache[text] = row_count, matches
    return matches


def warm_up_text_search(catalogue: Catalogue) -> None:
    """Compile or load the JIT kernel. The encoder's tokenizer is loaded only on first use."""
    _score_words(catalogue, "a", np.zeros(0, bool))


def _score_seeds(catalogue: Catalogue, text: str, is_usable: BoolArray) -> FloatArray:
    """Return a positive score for each seed and 0 for other rows, shape (row_count,)."""
    scores, encoder = _score_words(catalogue, text, is_usable), catalogue.generation.encoder
    if encoder and (query := encoder.encode_query(text)) is not None:
        rows = np.flatnonzero(is_usable & (catalogue.columns["inverse_norm"][: len(scores)] > 0))
        cosines = catalogue.compute_inner_products(rows, query)
        is_seed = cosines > np.where(scores[rows] > 0, _MIN_COSINE_WITH_WORDS, _MIN_COSINE)
        scores[rows] = is_seed * (scores[rows] + cosines / _MIN_COSINE)
    return scores + (_match_labels(catalogue, text, len(scores)) & is_usable)


def _match_labels(catalogue: Catalogue, text: str, row_count: int) -> BoolArray:
    """Return which rows have `text` as their category or a tag, in one of its usual spellings."""
    forms = _get_word_forms(text.strip().lower())
    spellings = (text, *{spell(form) for form in forms for spell in _SPELLINGS})
    category_mask, tag_mask = (
        catalogue.label_index.compute_mask(Selector(name, spellings), row_count)
        for name in ("category", "tag")
    )
    return category_mask | tag_mask


def _score_words(catalogue: Catalogue, text: str, is_usable: BoolArray) -> FloatArray:
    """Return the lexical cosine of the rows that cover `text`, else 0, shape (row_count,)."""
    row_count, vectorizer = len(is_usable), catalogue.generation.lexical_vectorizer
    scores, coverage, total = np.zeros(row_count), np.zeros(row_count), 1e-9
    for word in list(dict.fromkeys(tokenize(text)))[:_MAX_WORDS]:
        terms = np.array(hash_stems(_get_word_forms(word)), np.uint32)
        weights = _sum_term_weights(catalogue.lexical_vectors[:row_count], *terms) * is_usable
        if len(word) > STEM_LENGTH:
            weights[_find_false_matches(catalogue, word, np.flatnonzero(weights))] = 0
        idf = float(vectorizer.get_idf(terms)[0])
        scores += idf * weights
        coverage += idf**2 * (weights > 0)
        total += idf**2
    return np.asarray(scores * (coverage > _MIN_WORD_COVERAGE * total) / np.sqrt(total))


def _get_word_forms(word: str) -> list[str]:
    """Return `word`, and its singular or plural."""
    return [word, word[:-1] if word.endswith("s") and len(word) > 3 else word + "s"]


def _find_false_matches(catalogue: Catalogue, word: str, rows: IntArray) -> list[int]:
    """Return the `rows` that share only the stem of `word`, as "election" does with "electric"."""
    prefix = word.removesuffix("s")[: max(STEM_LENGTH + 1, len(word) - 3)]
    # The catalogue holds no bodies, but their words are in the bags of words.
    indices = set(catalogue.generation.vocabulary.get_indices(_get_word_forms(word)).tolist())
    return [
        row
        for row in rows.tolist()
        if prefix not in catalogue.articles[row].title.casefold()
        and prefix not in catalogue.articles[row].summary.casefold()
        and indices.isdisjoint(catalogue.get_word_indices(row).tolist())
    ]


def _expand_seeds(catalogue: Catalogue, scores: FloatArray) -> TextMatches:
    """Return the seeds, whose `scores` are positive, and the rows that are as typical of them."""
    seeds, inverse_norms = np.flatnonzero(scores), catalogue.columns["inverse_norm"][: len(scores)]
    best_seeds = seeds[top_k_indices(scores[seeds], _MAX_CENTROID_SEEDS)]
    best_seeds = best_seeds[inverse_norms[best_seeds] > 0]
    if len(best_seeds) < _MIN_CENTROID_SEEDS:
        return TextMatches(seeds, scores[seeds])

    sample = catalogue.get_unit_vectors(np.arange(0, len(scores), len(scores) // _SAMPLE_SIZE + 1))
    mean_vector = sample.mean(axis=0)
    vectors = catalogue.get_unit_vectors(best_seeds) - mean_vector
    centroid = vectors.mean(axis=0)
    # Each seed is compared with the centroid of the others, as any other row is.
    other_centroids = (len(vectors) * centroid - vectors) / (len(vectors) - 1)
    threshold = max(
        float(np.quantile((vectors * other_centroids).sum(axis=1), _SEED_QUANTILE)),
        _MIN_SAMPLE_DEVIATIONS * float((sample @ centroid).std()),
        1e-6,
    )
    rows = seeds if len(seeds) > _MAX_CENTROID_SEEDS else np.arange(len(scores))
    products = catalogue.compute_inner_products(rows, centroid) * inverse_norms[rows]
    typicality = (products - mean_vector @ centroid) / threshold
    is_match = (scores[rows] > 0) | (typicality > 1)
    return TextMatches(rows[is_match], (typicality + _SEED_SCORE_WEIGHT * scores[rows])[is_match])


@jit_compile(nogil=True)
def _sum_term_weights(vectors: StructuredArray, term: int, other_term: int) -> FloatArray:
    """Return each lexical vector's weight of the two terms, shape (len(vectors),)."""
    weights = np.zeros(len(vectors))
    for row in range(len(vectors)):
        terms = vectors[row].terms
        for index in range(len(terms)):
            if terms[index] == term or terms[index] == other_term:
                weights[row] += vectors[row].weights[index]
    return weights

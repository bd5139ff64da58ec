"""Term weights from a sample of articles that may be too small to reveal the function words."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from newsstand.data.records import Article
from newsstand.text.hashed_tfidf import HashedTfidfVectorizer, hash_stems, stem_tokens
from newsstand.text.search_terms import extract_lead
from newsstand.text.tokenization import tokenize

# In most languages, the shorter a word, the likelier it is a function word.
_PRIOR_WEIGHTS_BY_LENGTH = {1: 0.05, 2: 0.1, 3: 0.35, 4: 0.65}
_ENGLISH_FUNCTION_WORDS = """
    about after again against all also and any are around back been before being between both but
    can could did does down during each every first for from had has have her here him his how into
    its just last like made make many may more most much new next not now off once one only other
    our out over said says she should since some still such than that the their them then there
    these they this those three through too two under until very was were what when where which
    while who why will with without would year you your
"""
_FUNCTION_STEMS = frozenset(stem_tokens(_ENGLISH_FUNCTION_WORDS.split()))
_HIRAGANA_START, _HIRAGANA_END = "\u3040", "\u30a0"

_PRIOR_HALF_LIFE_ARTICLES = 100
# Keeps the main topic of a small site from counting as common.
_SMOOTHING_ARTICLE_COUNT = 200


def fit_term_weights(articles: Sequence[Article]) -> HashedTfidfVectorizer:
    """Return the IDF of `articles`, times a prior by word form that fades as their number grows."""
    counts = Counter(
        stem
        for article in articles
        for stem in set(stem_tokens(tokenize(f"{article.title} {extract_lead(article)}")))
    )
    vectorizer, terms = HashedTfidfVectorizer(), np.array(hash_stems(counts), np.uint32)
    # The two articles that are compared do not count against a term that they share.
    other_counts = np.maximum(np.array([*counts.values()]) - 2, 1)
    idf = np.log((len(articles) + _SMOOTHING_ARTICLE_COUNT) / other_counts)
    priors = np.array([*map(_get_prior_weight, counts)])
    exponent = _PRIOR_HALF_LIFE_ARTICLES / (len(articles) + _PRIOR_HALF_LIFE_ARTICLES)
    vectorizer.lower_idf(terms, np.minimum(idf, vectorizer.get_idf(terms)) * priors**exponent)
    return vectorizer


def _get_prior_weight(stem: str) -> float:
    if stem in _FUNCTION_STEMS or _HIRAGANA_START <= stem < _HIRAGANA_END:
        return _PRIOR_WEIGHTS_BY_LENGTH[1]
    # One ideograph or Hangul syllable says as much as about three letters.
    length = len(stem) * (3 if stem >= _HIRAGANA_END else 1)
    return _PRIOR_WEIGHTS_BY_LENGTH.get(length, 1.0)

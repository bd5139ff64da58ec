"""The lexical part of the de-duplication vector: an article's top word stems by TF-IDF.

Stems are hashed instead of looked up, so that a name first seen after training still counts.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh32_intdigest

from newsstand.numeric.arrays import FloatArray, IntArray

LEXICAL_TERM_COUNT = 32
LEXICAL_VECTOR_DTYPE = np.dtype(
    [("terms", "<u4", (LEXICAL_TERM_COUNT,)), ("weights", "<f4", (LEXICAL_TERM_COUNT,))]
)
"""A sparse unit vector. Unused entries have term 0 and weight 0."""

_BUCKET_COUNT = 2**18
STEM_LENGTH = 5
_MAX_IDF = 5.0
_MAX_LEAD_TOKENS = 100  # Excludes footers, which all articles of a source share.


class HashedTfidfVectorizer:
    """TF-IDF over hashed word stems."""

    def __init__(self, idf: FloatArray | None = None) -> None:
        self.idf = np.full(_BUCKET_COUNT, _MAX_IDF, np.float16) if idf is None else idf
        """IDF by hash bucket. It is capped, because a major story makes its names frequent."""

    @classmethod
    def fit(cls, documents: Sequence[Sequence[str]]) -> "HashedTfidfVectorizer":
        """Return a vectorizer with the IDF of the tokenized `documents`."""
        counts = np.zeros(_BUCKET_COUNT)
        for tokens in documents:
            counts[
                list({term % _BUCKET_COUNT for term in hash_stems(tokens[:_MAX_LEAD_TOKENS])})
            ] += 1
        idf = np.log((len(documents) + 1) / np.maximum(counts, 0.01))
        return cls(np.minimum(idf, _MAX_IDF).astype(np.float16))

    def get_idf(self, terms: IntArray) -> FloatArray:
        """Return the IDF of each of `terms`."""
        return self.idf[terms % _BUCKET_COUNT]

    def lower_idf(self, terms: IntArray, idf: FloatArray) -> None:
        """Set the IDF of each of `terms` to its value in `idf`, where that is lower."""
        np.minimum.at(self.idf, terms % _BUCKET_COUNT, idf.astype(self.idf.dtype))

    def vectorize(self, title: Sequence[str], body: Sequence[str]) -> bytes:
        """Return the `LEXICAL_VECTOR_DTYPE` bytes of the tokens. `title` counts twice."""
        counts = Counter(hash_stems([*title, *title, *body[:_MAX_LEAD_TOKENS]]))
        terms = np.array(list(counts), np.uint32)
        weights = np.sqrt(list(counts.values())) * self.get_idf(terms)
        top_indices = np.argsort(-weights, kind="stable")[:LEXICAL_TERM_COUNT]
        vector = np.zeros((), LEXICAL_VECTOR_DTYPE)
        vector["terms"][: len(top_indices)] = terms[top_indices]
        vector["weights"][: len(top_indices)] = weights[top_indices] / (
            np.linalg.norm(weights[top_indices]) or 1
        )
        return vector.tobytes()


def hash_stems(tokens: Iterable[str]) -> list[int]:
    """Return the term of each token."""
    return [xxh32_intdigest(stem.encode()) for stem in stem_tokens(tokens)]


def stem_tokens(tokens: Iterable[str]) -> list[str]:
    """Return the stem of each token."""
    # Numbers are not stemmed: two with the same prefix are unrelated.
    return [token if token[-1].isdigit() else token[:STEM_LENGTH] for token in tokens]

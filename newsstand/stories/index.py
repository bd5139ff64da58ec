"""An inverted index of the latest signatures, whose search cost does not depend on its size."""

from typing import Any, NamedTuple

import numpy as np
from more_itertools import first

from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray, top_k_sorted
from newsstand.numeric.jit import jit_compile
from newsstand.stories.signatures import (
    BUCKET_COUNT,
    CAPITALIZED,
    MAX_TERMS,
    NAME,
    TERM_DTYPE,
    TERM_KINDS,
    WORD,
)

CAPACITY = 200_000
"""The number of signatures held. Each new one overwrites the oldest."""

_POSTINGS_PER_TERM = 16
_MAX_MATCHES, _MIN_SIMILARITY = 16, 0.15
_MIN_NAME_AGREEMENT = 0.3
_KIND_COUNT = len(TERM_KINDS)


class Match(NamedTuple):
    """An indexed signature that resembles the query."""

    slot: int
    similarity: float
    """From 0 to 1: the mean of the title's cosine and the text's, at most twice the title's."""
    name_agreement: float
    """From 0, if both titles have names and share none, to 1, if one has no name of its own."""
    has_leads: bool
    """Whether both articles have text beyond the title."""
    added: list[int]
    """By kind, the number of the query's title terms that the other article lacks."""
    removed: list[int]
    """By kind, the number of the other article's title terms that the query lacks."""

    @property
    def is_minimal_edit(self) -> bool:
        """Whether one word replaces another, as in "notice issued" and "notice lifted"."""
        return sum(self.added) == sum(self.removed) == 1

    @property
    def differs_only_in_names(self) -> bool:
        """Whether the titles are one template with different names, as those of a series are."""
        has_other_words = self.added[WORD] or self.removed[WORD]
        has_other_names = self.is_minimal_edit or self.name_agreement < _MIN_NAME_AGREEMENT
        return not has_other_words and has_other_names and self.is_substituted(NAME, CAPITALIZED)

    def is_substituted(self, *kinds: int) -> bool:
        """Return whether each title has a term of one of `kinds` that the other article lacks."""
        return all(any(counts[kind] for kind in kinds) for counts in (self.added, self.removed))


class SignatureIndex:
    """A ring buffer of signatures, with the latest `_POSTINGS_PER_TERM` slots of each term."""

    def __init__(self) -> None:
        self._signatures = np.zeros((CAPACITY, MAX_TERMS), TERM_DTYPE)
        self._postings = np.zeros((BUCKET_COUNT, _POSTINGS_PER_TERM), np.int32)
        self._posting_counts = np.zeros(BUCKET_COUNT, np.int64)
        self._query_indices = np.zeros(BUCKET_COUNT, np.int8)
        self._count = 0

    def add(self, signature: StructuredArray) -> int:
        """Insert `signature`, and return its slot."""
        slot, self._count = self._count % CAPACITY, self._count + 1
        self.remove(slot)
        self._signatures[slot, : len(signature)] = signature
        buckets = signature["bucket"]
        counts = self._posting_counts.take(buckets)
        self._postings[buckets, counts % _POSTINGS_PER_TERM] = slot
        self._posting_counts[buckets] = counts + 1
        return slot

    def remove(self, slot: int) -> None:
        """Make the signature in `slot` match nothing."""
        self._signatures["idf"][slot] = 0

    def search(self, signature: StructuredArray) -> list[Match]:
        """Return the signatures most similar to `signature`, the best first."""
        slots = np.unique(self._postings.take(signature["bucket"], axis=0))
        return _find_matches(signature, self._signatures, slots, self._query_indices)


def match_signatures(signature: StructuredArray, other: StructuredArray) -> Match | None:
    """Return how `other` matches `signature` without an index, or None if they are dissimilar."""
    slots, query_indices = np.zeros(1, np.int32), np.zeros(BUCKET_COUNT, np.int8)
    return first(_find_matches(signature, other[None], slots, query_indices), None)


def warm_up_matching() -> None:
    """Compile or load the kernel of `match_signatures`."""
    match_signatures(np.zeros(1, TERM_DTYPE), np.zeros(1, TERM_DTYPE))


def _find_matches(
    query: StructuredArray, signatures: StructuredArray, slots: IntArray, query_indices: IntArray
) -> list[Match]:
    scores, differences = np.zeros((3, len(slots))), np.zeros((2, len(slots), _KIND_COUNT), int)
    _compare(query, signatures, slots, query_indices, scores, differences)
    best = np.flatnonzero(scores[0] >= _MIN_SIMILARITY)
    best = best[top_k_sorted(scores[0, best], _MAX_MATCHES)]
    columns = slots[best].tolist(), *scores[:, best].tolist(), *differences[:, best].tolist()
    return list(map(Match, *columns))


@jit_compile(nogil=True)
def _compare(
    query: StructuredArray,
    signatures: StructuredArray,
    slots: IntArray,
    query_indices: IntArray,
    scores: FloatArray,
    differences: IntArray,
) -> None:
    """Write each slot's `Match` fields to `scores` and `differences`, whose second axis is `slots`.

    `query_indices` is zeroed scratch space: by bucket, 1 + the index of the query's term.
    """
    query_text_norm, query_title_norm, query_name_norm = _compute_squared_norms(query)
    for index, term in enumerate(query):
        query_indices[term.bucket] = index + 1
        for i in range(len(slots)):
            differences[0, i, term.kind] += term.is_in_title

    for i, slot in enumerate(slots):
        text_product = title_product = shared_names = 0.0
        text_norm, title_norm, added_names, removed_names = 0.0, 0.0, query_name_norm, 0.0
        for other in signatures[slot]:
            if not other.idf:
                break
            text_norm += other.idf**2
            title_norm += other.idf**2 * other.is_in_title
            index = query_indices[other.bucket]
            term = query[index - 1]
            if index and _is_same_word(term, other):
                product = term.idf * other.idf
                text_product += product
                title_product += product * (term.is_in_title and other.is_in_title)
                shared_names += np.exp(min(term.idf, other.idf)) * (
                    _is_name(term) or _is_name(other)
                )
                added_names -= np.exp(term.idf) * _is_name(term)
                differences[0, i, term.kind] -= term.is_in_title
            else:
                removed_names += np.exp(other.idf) * _is_name(other)
                differences[1, i, other.kind] += other.is_in_title
        if title_product:
            title_cosine = title_product / (query_title_norm * title_norm) ** 0.5
            text_cosine = text_product / (query_text_norm * text_norm) ** 0.5
            # The cap keeps articles apart whose text, but not whose title, follows one template.
            scores[0, i] = min((title_cosine + text_cosine) / 2, 2 * title_cosine)
            scores[2, i] = text_norm > title_norm and query_text_norm > query_title_norm
            conflicting_names = min(added_names, removed_names)
            scores[1, i] = (shared_names + 0.01) / (shared_names + 0.01 + conflicting_names)

    for term in query:
        query_indices[term.bucket] = 0


@jit_compile()
def _compute_squared_norms(signature: StructuredArray) -> tuple[float, float, float]:
    """Return the sums of squared weights over all terms, the title's terms, and its names."""
    text_norm = title_norm = name_norm = 0.0
    for term in signature:
        text_norm += term.idf**2
        title_norm += term.idf**2 * term.is_in_title
        name_norm += np.exp(term.idf) * _is_name(term)
    return text_norm, title_norm, name_norm


@jit_compile()
def _is_name(term: Any) -> bool:
    return term.kind in (NAME, CAPITALIZED)


@jit_compile()
def _is_same_word(first: Any, second: Any) -> bool:
    """Of two words with one stem, Syria and Syrian are the same name; Austria and Australia not."""
    if not (_is_name(first) and _is_name(second) and first.suffix and second.suffix):
        return True
    compared_bits = 0xFFFF if first.suffix % 256 and second.suffix % 256 else 0xFF00
    return not (first.suffix ^ second.suffix) & compared_bits

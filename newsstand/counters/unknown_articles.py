"""A bound on the counter rows of ids that are not stored articles, which any client can send."""

from collections.abc import Callable, Collection, Iterable

import numpy as np
from more_itertools import chunked

from newsstand.data.records import hash_article_id
from newsstand.numeric.arrays import IntArray

MAX_UNKNOWN_ARTICLES = 10_000
_FILTER_SIZE = 2**23
_LOOKUP_BATCH_SIZE = 1000

ArticleLookup = Callable[[Collection[str]], Collection[str]]
"""Returns those of the given ids that are stored articles."""


class UnknownArticleLimiter:
    """Admits every stored article, and the first `MAX_UNKNOWN_ARTICLES` other ids.

    An event may precede its article, so the rejected ids are kept in a fixed-size Bloom filter.
    """

    def __init__(self, find_stored_ids: ArticleLookup) -> None:
        self.has_rejected = False
        self._find_stored_ids = find_stored_ids
        self._unknown_ids: list[str] = []
        self._unchecked_ids: list[str] = []
        """Admitted without a lookup, which is needed only once the limit could be exceeded."""
        self._rejected_filter = np.zeros(_FILTER_SIZE, bool)

    def admit_ids(self, new_ids: Collection[str]) -> list[str]:
        """Return those of the distinct `new_ids` that may get a row."""
        if len(self._unknown_ids) + len(self._unchecked_ids) + len(new_ids) <= MAX_UNKNOWN_ARTICLES:
            self._unchecked_ids += new_ids
            return list(new_ids)
        stored_ids, unknown_ids = self._partition_ids(new_ids)
        self._unknown_ids += self._partition_ids(self._unchecked_ids)[1]
        self._unchecked_ids = []
        admitted_ids = unknown_ids[: MAX_UNKNOWN_ARTICLES - len(self._unknown_ids)]
        self._unknown_ids += admitted_ids
        if rejected_ids := unknown_ids[len(admitted_ids) :]:
            self._rejected_filter[_compute_filter_indices(rejected_ids)] = self.has_rejected = True
        return [*stored_ids, *admitted_ids]

    def may_have_rejected(self, article_ids: Iterable[str]) -> bool:
        """Return whether any of `article_ids` was rejected. False positives are possible."""
        return bool(self._rejected_filter[_compute_filter_indices(article_ids)].any())

    def pack(self, retained_ids: Collection[str]) -> tuple[list[str], bytes]:
        """Return the `retained_ids` that may be unknown, and any filter of rejected ids."""
        return (
            [id for id in self._unknown_ids + self._unchecked_ids if id in retained_ids],
            np.packbits(self._rejected_filter).tobytes() if self.has_rejected else b"",
        )

    def load(self, unknown_ids: list[str], rejected_filter: bytes) -> None:
        """Initialize a new limiter from the result of `pack`."""
        self._unchecked_ids = list(unknown_ids)  # Some may have been stored since.
        if rejected_filter:
            bits = np.unpackbits(np.frombuffer(rejected_filter, np.uint8))
            self._rejected_filter, self.has_rejected = bits.view(bool), True

    def _partition_ids(self, ids: Collection[str]) -> tuple[list[str], list[str]]:
        """Return the stored ids and the unknown ids."""
        batches = chunked(ids, _LOOKUP_BATCH_SIZE)
        stored_ids = {id: None for batch in batches for id in self._find_stored_ids(batch)}
        return list(stored_ids), [id for id in ids if id not in stored_ids]


def _compute_filter_indices(article_ids: Iterable[str]) -> IntArray:
    return np.fromiter(map(hash_article_id, article_ids), np.int64) % _FILTER_SIZE

"""The interface of de-duplication, and the greedy cosine rule of Okura et al."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.reranking.similarity import compute_similarities, make_duplicate_index

SkipReason = Literal["duplicate", "superseded", "same_story", "similar"]


class SkippedItem(NamedTuple):
    """A catalogue row that was left off a page because of `other_row`."""

    row: int
    other_row: int
    reason: SkipReason


class Deduplicator(ABC):
    """Tracks what a user has been shown, and checks candidate rows against it."""

    @abstractmethod
    def add(self, row: int) -> None:
        """Record that `row` is shown."""

    @abstractmethod
    def find_conflict(self, row: int) -> SkippedItem | None:
        """Return the reason to skip `row`, if any.

        A duplicate is never shown. For any other reason, it waits until no other story is left.
        """

    def filter_updates(self, rows: list[int]) -> list[int]:
        """Return the `rows` that are developments of an article that the user read."""
        return []

    def find_developments(self, row: int, pool: CandidatePool) -> list[int]:
        """Return the rows of `pool` that are developments of `row`, newest first."""
        return []


class CosineDeduplicator(Deduplicator):
    """A duplicate has a cosine above `threshold` with a shown row. It knows no stories."""

    def __init__(self, catalogue: Catalogue, threshold: float, shown_rows: Iterable[int]) -> None:
        self._threshold, self._shown_rows = float(threshold), list(shown_rows)
        self._index = make_duplicate_index(catalogue)

    def add(self, row: int) -> None:
        self._shown_rows.append(row)

    def find_conflict(self, row: int) -> SkippedItem | None:
        # Rounding can take the cosine of two identical articles above 1.
        if not self._shown_rows or self._threshold >= 1:
            return None
        (cosines,) = compute_similarities(
            self._index, np.array([row]), np.array(self._shown_rows), self._threshold
        )
        best = cosines.argmax()
        is_duplicate = cosines[best] > self._threshold
        return SkippedItem(row, self._shown_rows[best], "duplicate") if is_duplicate else None

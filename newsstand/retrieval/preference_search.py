"""The articles that match what a user follows, and the interests that they stated."""

from typing import NamedTuple

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.data.preferences import Preferences
from newsstand.data.selectors import parse_selectors
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, top_k_sorted
from newsstand.retrieval.text_search import search_by_text
from newsstand.timestamps import DAY

_AGE_WEIGHT = 0.25


class PreferenceMatches(NamedTuple):
    """The articles that match one followed selector or one interest."""

    reason: str
    rows: IntArray
    """Catalogue rows in ascending order, at least one."""
    scores: FloatArray
    """How well each row matches, shape (len(rows),). All rows match a selector equally."""

    def find_rows(self, rows: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the indices of those of `rows` that match, and their scores."""
        positions = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        indices = np.flatnonzero(self.rows[positions] == rows)
        return indices, self.scores[positions[indices]]

    def get_best_rows(self, catalogue: Catalogue, now: float, count: int) -> list[int]:
        """Return `count` rows by descending score, less a penalty for age."""
        ages = (now - catalogue.columns["published_at"][self.rows]).clip(min=0)
        priorities = self.scores - _AGE_WEIGHT * np.log1p(ages / DAY)
        return list(self.rows[top_k_sorted(priorities, count)].tolist())


def match_preferences(
    catalogue: Catalogue, is_eligible: BoolArray, preferences: Preferences
) -> list[PreferenceMatches]:
    """Return the matches of each preference that has any. `is_eligible` is by catalogue row."""
    if not (preferences.follow or preferences.interests):
        return []
    row_count, matches = len(is_eligible), []
    selectors = parse_selectors(preferences.follow, "follow")
    for text, selector in zip(preferences.follow, selectors, strict=True):
        found: IntArray = np.flatnonzero(
            catalogue.label_index.compute_mask(selector, row_count) & is_eligible
        )
        matches.append(PreferenceMatches(f"You follow {text}", found, np.zeros(len(found))))
    for text in preferences.interests:
        found, scores = search_by_text(catalogue, text)
        mask = is_eligible.take(found, mode="clip") & (found < row_count)  # It may have grown.
        matches.append(
            PreferenceMatches(f"You are interested in {text}", found[mask], scores[mask])
        )
    return [match for match in matches if len(match.rows)]

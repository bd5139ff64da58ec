"""Latent factors of users and articles, which let the trees generalize across similar ones."""

from dataclasses import dataclass

import numpy as np

from newsstand.numeric.arrays import FloatArray

FACTOR_COUNT = 20


@dataclass(frozen=True)
class LatentFactorMap:
    """Linear maps to 20 factors and a bias, from an article's h and from a user's mean h.

    They are regressed on the factors that a collaborative model assigned to the training articles
    and users. New ones therefore get factors too, and the maps hold no per-user data.
    """

    article_map: FloatArray
    article_offset: FloatArray
    user_map: FloatArray
    user_offset: FloatArray

    def project_articles(self, vectors: FloatArray) -> FloatArray:
        """Return the factors and bias, shape (article_count, FACTOR_COUNT + 1)."""
        return vectors @ self.article_map + self.article_offset

    def project_user(self, hidden_state: FloatArray) -> FloatArray:
        """Return the factors and bias for an `average` hidden state, shape (FACTOR_COUNT + 1,)."""
        return summarize_average_states(hidden_state) @ self.user_map + self.user_offset


def summarize_average_states(hidden_states: FloatArray) -> FloatArray:
    """Return each `average` state's mean h and log1p(read count), shape (..., dimensions + 1)."""
    sums, counts = hidden_states[..., :-1], hidden_states[..., -1:]
    return np.concatenate([sums / np.maximum(counts, 1), np.log1p(counts)], axis=-1)

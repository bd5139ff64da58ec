"""A low-rank projection that approximately preserves inner products, for shortlisting."""

from dataclasses import dataclass

import numpy as np

from newsstand.numeric.arrays import FloatArray, IntArray

SHORTLIST_FACTOR = 3
"""For a top-k query, this many times k candidates are rescored exactly."""
RECALL_TOP_K = 100
"""The k for which the rank and the probe size are calibrated."""

_MIN_SHORTLIST_SIZE = 200


@dataclass(frozen=True)
class CoarseQuantizer:
    """K-means cells of projected articles. A search probes only some, as in an inverted file."""

    centroids: FloatArray
    """Shape (cell_count, rank)."""
    probe_size: int
    """How many of `sample_size` articles must be probed to find a user's `RECALL_TOP_K` best."""
    sample_size: int

    def assign_cells(self, projected: FloatArray) -> IntArray:
        """Return the nearest centroid of each row of `projected`, shape (row_count,)."""
        scores = projected @ self.centroids.T
        scores -= (self.centroids**2).sum(axis=1) / 2
        return np.asarray(scores.argmax(axis=1))

    def get_probe_size(self, article_count: int, count: int) -> int:
        """Return how many of `article_count` articles to probe for the top `count`."""
        return int(self.probe_size * max(article_count / self.sample_size, count / RECALL_TOP_K, 1))

    def select_cells(self, projected: FloatArray, cell_sizes: IntArray, size: int) -> IntArray:
        """Return the best cells for the user vector `projected`, with `size` articles in total."""
        cells = (self.centroids @ -projected).argsort()
        cells = cells[cell_sizes[cells] > 0]
        return cells[: cell_sizes[cells].cumsum().searchsorted(size) + 1]


@dataclass(frozen=True)
class LowRankProjection:
    """u·a ≈ (u @ user_basis)·(a @ article_basis), up to a term that is equal for all articles."""

    user_basis: FloatArray
    article_basis: FloatArray
    quantizer: CoarseQuantizer | None = None

    @property
    def rank(self) -> int:
        """Return the length of a projected vector."""
        return int(self.article_basis.shape[1])


def get_shortlist_size(count: int) -> int:
    """Return how many candidates to rescore exactly for a user's top `count`."""
    return max(SHORTLIST_FACTOR * count, _MIN_SHORTLIST_SIZE)

"""Fitting the shortlist's projection and cells, calibrated for recall on held-out users."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans

from newsstand.models.projection import (
    RECALL_TOP_K,
    SHORTLIST_FACTOR,
    CoarseQuantizer,
    LowRankProjection,
)
from newsstand.numeric.arrays import FloatArray, IntArray, top_k_sorted

_RANKS = (16, 24, 32, 48, 64, 96, 128)
_MIN_RECALL = 0.997
_MAX_CELLS, _MIN_ARTICLES_PER_CELL = 1024, 8
_ITERATIONS = 15
_MAX_PROBE_FRACTION = 0.5
"""Above it, probing saves too little to be worth its loss of recall."""


def fit_projection(users: FloatArray, articles: FloatArray) -> LowRankProjection | None:
    """Return the lowest-rank projection that reaches `_MIN_RECALL` on held-out users, or None.

    `users` and `articles` hold one vector per row, the articles oldest first.
    """
    train_users, validation_users = users[::2].astype(np.float64), users[1::2][:200]
    if len(validation_users) < 50 or len(articles) < 10 * RECALL_TOP_K:
        return None
    # PCA of the articles, with each axis scaled by the root mean square of the user vectors.
    variances, axes = np.linalg.eigh(train_users.T @ train_users / len(train_users))
    scales = np.sqrt(variances.clip(min=0) + 1e-4 * variances.mean() + 1e-12)
    _, components = np.linalg.eigh(np.atleast_2d(np.cov(articles @ (axes * scales), rowvar=False)))
    exact_top_k = np.array(
        [top_k_sorted(scores, RECALL_TOP_K) for scores in validation_users @ articles.T]
    )
    for rank in (rank for rank in _RANKS if 2 * rank <= articles.shape[1]):
        top_components = components[:, -rank:]
        projection = LowRankProjection(
            (axes / scales @ top_components).astype(np.float32),
            (axes * scales @ top_components).astype(np.float32),
        )
        queries = validation_users @ projection.user_basis
        projected = articles @ projection.article_basis
        hits = [
            np.isin(top_k, top_k_sorted(scores, SHORTLIST_FACTOR * RECALL_TOP_K))
            for top_k, scores in zip(exact_top_k, queries @ projected.T, strict=True)
        ]
        if np.mean(hits) >= _MIN_RECALL:
            return replace(projection, quantizer=_fit_quantizer(queries, projected, exact_top_k))
    return None


def _fit_quantizer(
    queries: FloatArray, articles: FloatArray, exact_top_k: IntArray
) -> CoarseQuantizer | None:
    """Cluster the older half of `articles`, and calibrate on the newer half, as serving sees it."""
    older_count = len(articles) // 2
    cell_count = min(older_count // _MIN_ARTICLES_PER_CELL, _MAX_CELLS)
    kmeans = KMeans(cell_count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # KMeans warns if it finds fewer clusters.
        centroids = kmeans.fit(articles[:older_count]).cluster_centers_.astype(np.float32)
    quantizer = CoarseQuantizer(centroids, len(articles), len(articles))
    cells = quantizer.assign_cells(articles)
    sizes, required_sizes = np.bincount(cells, minlength=cell_count), list[int]()
    for query, top_k in zip(queries, exact_top_k, strict=True):
        order = (centroids @ -query).argsort()
        probed_sizes = sizes[order].cumsum()[order.argsort()]
        required_sizes.extend(probed_sizes[cells[top_k[top_k >= older_count]]])
    if len(required_sizes) < exact_top_k.size // 10:  # Too few to calibrate on.
        return None
    probe_size = int(np.quantile(required_sizes, _MIN_RECALL))
    is_useful = probe_size <= _MAX_PROBE_FRACTION * len(articles)
    return replace(quantizer, probe_size=probe_size) if is_useful else None

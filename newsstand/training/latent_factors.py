"""Training of the user and item latent factors of Koren 2009: matrix factorization and an RBM."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.extmath import randomized_svd

from newsstand.models.latent_factors import FACTOR_COUNT, LatentFactorMap, summarize_average_states
from newsstand.numeric.arrays import ArrayLike, FloatArray
from newsstand.training.pairwise_data import PairwiseDataset

_MAX_USERS, _MAX_ARTICLES = 5000, 3000


def fit_latent_factor_maps(
    groups: list[str], article_vectors: FloatArray, dataset: PairwiseDataset, seed: int
) -> dict[str, LatentFactorMap]:
    """Return a map for each of `groups` that is in `LATENT_FACTOR_MODELS`.

    The result is empty if there are too few users or articles.
    """
    names = [group for group in groups if group in LATENT_FACTOR_MODELS]
    users = np.repeat(np.arange(len(dataset.lengths)), dataset.lengths)
    read_counts = sparse.csr_array(
        (np.ones(len(users), np.float32), (users, dataset.rows)),
        shape=(len(dataset.lengths), len(article_vectors)),
    )
    read_counts = read_counts[np.flatnonzero(dataset.lengths)[:_MAX_USERS]]
    support = (read_counts > 0).sum(axis=0)
    rows = np.argsort(-support, kind="stable")[: min(_MAX_ARTICLES, np.count_nonzero(support))]
    interactions = (read_counts[:, rows] > 0).astype(np.float32).toarray()
    if not names or min(interactions.shape) <= 2 * FACTOR_COUNT:
        return {}
    user_features = summarize_average_states(
        np.c_[read_counts @ article_vectors, read_counts.sum(axis=1)]
    )
    factor_maps = {}
    for name in names:
        user_factors, article_factors = LATENT_FACTOR_MODELS[name](interactions, seed)
        factor_maps[name] = LatentFactorMap(
            *_fit_linear_map(article_vectors[rows], article_factors),
            *_fit_linear_map(user_features, user_factors),
        )
    return factor_maps


def _factorize_matrix(interactions: FloatArray, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the user and article factors of r ≈ μ + bᵤ + bᵢ + pᵤ·qᵢ, each with its bias last."""
    mean = interactions.mean()
    user_bias, article_bias = interactions.mean(axis=1) - mean, interactions.mean(axis=0) - mean
    residual = interactions - mean - user_bias[:, None] - article_bias
    p, singular_values, q = randomized_svd(residual, FACTOR_COUNT, random_state=seed)
    return (
        np.c_[p * np.sqrt(singular_values), user_bias],
        np.c_[q.T * np.sqrt(singular_values), article_bias],
    )


def _fit_rbm(interactions: FloatArray, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the users' hidden activations and the articles' weights, each with a bias last."""
    rbm = BernoulliRBM(FACTOR_COUNT, learning_rate=0.02, batch_size=32, n_iter=5, random_state=seed)
    activations = rbm.fit_transform(interactions)
    return (
        np.c_[activations, interactions.mean(axis=1)],
        np.c_[rbm.components_.T, rbm.intercept_visible_],
    )


def _fit_linear_map(inputs: ArrayLike, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    ridge = Ridge(alpha=1.0).fit(inputs.astype(np.float64), targets)
    return ridge.coef_.T.astype(np.float32), ridge.intercept_.astype(np.float32)


# By feature group name.
LATENT_FACTOR_MODELS = {"factors": _factorize_matrix, "rbm": _fit_rbm}

"""Giving each frequent tag a direction of its own in the article vectors.

To the autoencoder a tag is one word among hundreds, though one such as "premium" decides clicks.
"""

import numpy as np

from newsstand.models.encoders.autoencoder import Autoencoder
from newsstand.numeric.arrays import ArrayLike
from newsstand.text.tokenization import TAG_PREFIX
from newsstand.text.vocabulary import Vocabulary

_MIN_TAG_FRACTION, _MIN_TAG_ARTICLES = 0.005, 20
_TAG_NORM = 0.7
"""The length of a tag's vector, relative to the standard deviation of h."""


def add_tag_vectors(
    autoencoder: Autoencoder, vocabulary: Vocabulary, bow_matrix: ArrayLike
) -> Autoencoder:
    """Return `autoencoder` with orthogonal tag vectors, along the axes on which h varies least.

    `bow_matrix` is a sample of the articles, shape (article_count, vocabulary_size).
    """
    counts = bow_matrix.sum(axis=0)
    min_count = max(_MIN_TAG_FRACTION * bow_matrix.shape[0], _MIN_TAG_ARTICLES)
    tag_indices = [
        index
        for index in np.argsort(-counts, kind="stable")
        if counts[index] >= min_count and vocabulary.words[index].startswith(TAG_PREFIX)
    ][: autoencoder.dimensions // 4]
    if not tag_indices:
        return autoencoder
    variances, axes = np.linalg.eigh(np.cov(autoencoder.encode([], bow_matrix).T))
    # With many tags an article, the scale is lowered, so that tags never outweigh the text.
    tag_variance = bow_matrix[:, tag_indices].toarray().var(axis=0).sum()
    scale = np.sqrt(variances.sum() / max(tag_variance, _TAG_NORM**-2))
    weights = {
        "tag_indices": np.array(tag_indices),
        "tag_vectors": (scale * axes[:, : len(tag_indices)].T).astype(np.float32),
    }
    return Autoencoder(autoencoder.settings, autoencoder.weights | weights)

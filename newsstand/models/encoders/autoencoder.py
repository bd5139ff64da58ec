"""The denoising autoencoder of Okura et al., section 3."""

from collections.abc import Sequence

import numpy as np

from newsstand.data.records import Article
from newsstand.models.encoders.base import Encoder
from newsstand.numeric.array_backend import NUMPY, ArrayBackend, Weights
from newsstand.numeric.arrays import ArrayLike, FloatArray


def compute_hidden_layer(
    weights: Weights, inputs: ArrayLike, backend: ArrayBackend = NUMPY
) -> ArrayLike:
    """Return h = σ(W x̃ + b) − σ(b), shape (article_count, dimensions); 0 for an empty article."""
    bias = weights["bias"]
    return backend.sigmoid(
        backend.sparse_matmul(inputs, weights["words"]) + bias
    ) - backend.sigmoid(bias)


class Autoencoder(Encoder):
    """Encodes a bag of words as the autoencoder's hidden layer."""

    @property
    def dimensions(self) -> int:
        """Return the size of the hidden layer."""
        return len(self.weights["bias"])

    def encode(self, articles: Sequence[Article], bow_matrix: ArrayLike) -> FloatArray:
        """Return h plus any tag vectors, shape (article_count, dimensions)."""
        expected_input = bow_matrix * np.float32(1 - self.settings.noise)
        vectors = compute_hidden_layer(self.weights, expected_input)
        if "tag_indices" in self.weights:
            vectors += bow_matrix[:, self.weights["tag_indices"]] @ self.weights["tag_vectors"]
        return np.asarray(vectors, np.float32)

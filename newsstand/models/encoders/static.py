"""The autoencoder joined with static pretrained token embeddings, which need no torch."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from newsstand.data.records import Article
from newsstand.models.encoders.autoencoder import Autoencoder
from newsstand.numeric.arrays import ArrayLike, FloatArray
from newsstand.text.tokenization import extract_plain_text

if TYPE_CHECKING:
    from model2vec import StaticModel


class JoinedEncoder(Autoencoder):
    """The token embeddings and the tokenizer are among its weights, so it needs no network."""

    @property
    def dimensions(self) -> int:
        """Return the size of the hidden layer plus that of the static embedding."""
        return super().dimensions + len(self.weights["static_centre"])

    def encode(self, articles: Sequence[Article], bow_matrix: ArrayLike) -> FloatArray:
        """Return h and then the centred static embedding, shape (article_count, dimensions)."""
        embeddings = embed_statically(self._static_model, articles)
        # An article with no known token keeps a zero vector, as it does in the autoencoder.
        centred = embeddings - self.weights["static_centre"] * embeddings.any(axis=1, keepdims=True)
        return np.hstack(
            [super().encode(articles, bow_matrix), centred * self.weights["static_scale"]]
        )

    def encode_query(self, text: str) -> FloatArray | None:
        """Return the static embedding alone: a few words are too sparse for the autoencoder."""
        (embedding,) = self._static_model.encode([text], normalize=True)
        vector = np.zeros(self.dimensions, np.float32)
        vector[-len(embedding) :] = embedding / self.weights["static_scale"]
        return vector if embedding.any() else None

    @cached_property
    def _static_model(self) -> "StaticModel":
        from model2vec import StaticModel
        from tokenizers import Tokenizer

        return StaticModel(
            self.weights["static_tokens"].astype(np.float32),
            Tokenizer.from_buffer(self.weights["static_tokenizer"].tobytes()),
        )


def embed_statically(model: "StaticModel", articles: Sequence[Article]) -> FloatArray:
    """Return each article's mean token embedding at unit length, shape (article_count, width)."""
    texts = [extract_plain_text(article) for article in articles]
    return np.asarray(model.encode(texts, normalize=True), np.float32)

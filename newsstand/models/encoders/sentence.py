"""A pretrained sentence encoder, from the Hugging Face Hub or a local directory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from newsstand.data.records import Article
from newsstand.errors import InvalidInputError
from newsstand.models.encoders.base import Encoder
from newsstand.numeric.arrays import ArrayLike, FloatArray
from newsstand.text.tokenization import extract_plain_text


class SentenceEncoder(Encoder):
    """The pretrained unit vector, centred on the mean of the publisher's articles and scaled."""

    @property
    def dimensions(self) -> int:
        """Return the pretrained model's embedding size."""
        return len(self.weights["centre"])

    def encode(self, articles: Sequence[Article], bow_matrix: ArrayLike) -> FloatArray:
        """Return the centred and scaled embeddings, shape (article_count, dimensions)."""
        centred = embed_articles(self.settings.pretrained, articles) - self.weights["centre"]
        return np.asarray(centred * self.weights["scale"], np.float32)


def embed_articles(model_name: str, articles: Sequence[Article]) -> FloatArray:
    """Return the pretrained model's unit vectors, shape (article_count, dimensions)."""
    texts = [extract_plain_text(article) for article in articles]
    return np.asarray(
        _load_model(model_name).encode(texts, normalize_embeddings=True, show_progress_bar=False)
    )


@lru_cache(maxsize=2)
def _load_model(model_name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InvalidInputError(
            'encoder.pretrained needs an extra: run pip install ".[sentence]" in the checkout'
        ) from error
    try:
        return SentenceTransformer(model_name)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InvalidInputError(
            f"encoder.pretrained: cannot load {model_name!r}: {cause}"
        ) from error

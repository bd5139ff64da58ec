"""Joining pretrained static embeddings to a fitted autoencoder."""

from collections.abc import Sequence

import numpy as np
from model2vec import StaticModel

from newsstand.data.records import Article
from newsstand.errors import NewsstandError
from newsstand.models.encoders.autoencoder import Autoencoder
from newsstand.models.encoders.static import JoinedEncoder, embed_statically
from newsstand.numeric.arrays import ArrayLike, FloatArray
from newsstand.settings.training import ENGLISH_STATIC_MODEL
from newsstand.text.tokenization import tokenize

# The English tokenizer splits English headlines into about 1.1 tokens a word, and Danish into 2.
_MAX_TOKENS_PER_WORD = 1.6
_MAX_TOTAL_DIMENSIONS = 4096  # Elasticsearch's limit.


class StaticEmbeddingsError(NewsstandError):
    """The static embeddings cannot be loaded, or do not suit the articles."""


def join_static_embeddings(
    autoencoder: Autoencoder, articles: Sequence[Article], bow_matrix: ArrayLike
) -> JoinedEncoder:
    """Return `autoencoder` joined with `encoder.static`, reduced to half its dimensions.

    The principal axes, centre and scale come from `articles`, whose bags are `bow_matrix`.
    """
    settings = autoencoder.settings
    width = min(settings.dimensions // 2, _MAX_TOTAL_DIMENSIONS - settings.dimensions)
    if not width:
        raise StaticEmbeddingsError(f"would exceed {_MAX_TOTAL_DIMENSIONS} dimensions")
    try:
        model = StaticModel.from_pretrained(settings.static, force_download=False)
    except (OSError, ValueError) as error:
        raise StaticEmbeddingsError(f"cannot be loaded ({type(error).__name__})") from error
    if settings.static == ENGLISH_STATIC_MODEL and not _is_english(model, articles):
        raise StaticEmbeddingsError("is for English, and these articles are not in English")

    embeddings = embed_statically(model, articles)
    centred = embeddings - embeddings.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -width:]
    token_vectors = model.embedding @ axes
    if model.token_mapping is not None:
        token_vectors = token_vectors[model.token_mapping]
    if model.weights is not None:
        token_vectors = token_vectors * model.weights[:, None]
    embeddings = embed_statically(StaticModel(token_vectors, model.tokenizer), articles)
    # Both parts get the same total variance.
    scale = _compute_spread(autoencoder.encode(articles, bow_matrix)) / _compute_spread(embeddings)
    static_weights = {
        "static_tokens": token_vectors.astype(np.float16),
        "static_tokenizer": np.frombuffer(model.tokenizer.to_str().encode(), np.uint8),
        "static_centre": embeddings.mean(axis=0),
        "static_scale": np.array([scale], np.float32),
    }
    return JoinedEncoder(settings, autoencoder.weights | static_weights)


def _is_english(model: StaticModel, articles: Sequence[Article]) -> bool:
    words = [word for article in articles for word in tokenize(article.title) if word.isalpha()]
    token_counts = [len(tokens) or 2 for tokens in model.tokenize(words)]  # 0 is an unknown word.
    return sum(token_counts) < _MAX_TOKENS_PER_WORD * len(words)


def _compute_spread(vectors: FloatArray) -> float:
    return float(np.sqrt(vectors.var(axis=0).sum())) or 1.0

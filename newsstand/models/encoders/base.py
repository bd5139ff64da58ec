"""The interface of an article encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from newsstand.data.records import Article
from newsstand.numeric.array_backend import Weights
from newsstand.numeric.arrays import ArrayLike, FloatArray
from newsstand.settings.training import EncoderSettings


class Encoder(ABC):
    """Maps articles to dense vectors."""

    def __init__(self, settings: EncoderSettings, weights: Weights) -> None:
        self.settings = settings
        self.weights = weights

    @property
    @abstractmethod
    def dimensions(self) -> int:
        """Return the length of an article vector."""

    @abstractmethod
    def encode(self, articles: Sequence[Article], bow_matrix: ArrayLike) -> FloatArray:
        """Return float32 vectors, shape (article_count, dimensions).

        `bow_matrix` holds the articles' binary bags of words.
        """

    def encode_query(self, text: str) -> FloatArray | None:
        """Return a vector to search article vectors with, or None if `text` cannot be encoded.

        An inner product with it is the article's cosine with `text`, less the average article's.
        Serving processes call this, so it must not need torch.
        """
        return None

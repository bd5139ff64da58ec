"""Articles of any age, which a serving process reads from the store for one request."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from more_itertools import first
from msgspec import structs

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.data.records import Article
from newsstand.errors import StoreUnavailableError
from newsstand.models.encoders.sentence import SentenceEncoder
from newsstand.models.encoding import is_encoding_current
from newsstand.models.generation import Generation
from newsstand.models.relatedness import SAMPLE_SIZE, EncodedArticle, RelatednessModel
from service.cache.serving_cache import ServingCache

_MAX_ENCODED_BODY_CHARACTERS = 3000
_SAMPLE_VECTOR_COUNT = 200
_MODEL_TTL_SECONDS = 600.0
_REFIT_MARGIN_SECONDS = 5.0
_MIN_BACKGROUND_SAMPLE_SIZE = 200  # A request can fit a smaller sample in about 20 ms.

logger = logging.getLogger(__name__)


class Archive:
    """While the store is unavailable, it has only the cached articles."""

    def __init__(self, cache: ServingCache) -> None:
        self._cache = cache
        self._model: RelatednessModel | None = None
        self._model_expires_at = -math.inf
        cache.register_step("fit_relatedness", self.fit_model_before_expiry)

    def load_article(self, catalogue: Catalogue, article_id: str) -> EncodedArticle | None:
        """Return the article from `catalogue` or else the store, or None if it is unknown."""
        if (row := catalogue.find_row(article_id)) is not None:
            return catalogue.articles[row], catalogue.get_row_encoding(row)
        with self._suppress_store_errors():
            if self._cache.store_is_up:
                articles = [*self._cache.store.articles.get_many([article_id]).values()]
                return first(self._encode(catalogue.generation, articles), None)
        return None

    def search(
        self, pool: CandidatePool, model: RelatednessModel, article: Article, count: int
    ) -> list[EncodedArticle]:
        """Return the public articles that pass the pool's filters and share the rarest words."""
        articles = self._cache.store.articles
        with self._suppress_store_errors():
            if self._cache.store_is_up:
                article = articles.get_many([article.id]).get(article.id, article)  # For its body.
                matches = articles.search_by_words(
                    model.select_search_words(article), pool.filters, time.time(), count
                )
                return self._encode(pool.catalogue.generation, matches)
        return []

    def fit_model_before_expiry(self) -> None:
        """Fit the model if it is missing or about to expire, so that no request has to."""
        if self._cache.is_ready:
            is_small = self._model and self._model.sample_size < _MIN_BACKGROUND_SAMPLE_SIZE
            self.get_relatedness_model(
                self._cache.snapshot.catalogue, -math.inf if is_small else _REFIT_MARGIN_SECONDS
            )

    def get_relatedness_model(
        self, catalogue: Catalogue, margin_seconds: float = 0.0
    ) -> RelatednessModel:
        """Return the newest articles' model, refitted if it expires within `margin_seconds`."""
        model = self._model
        if (
            not model
            or model.generation.id != catalogue.generation.id
            or time.monotonic() + margin_seconds > self._model_expires_at
        ):
            self._model_expires_at = time.monotonic() + _MODEL_TTL_SECONDS  # One thread refits.
            model = self._model = self._fit_model(catalogue)
            # A small sample is outdated sooner, and is quicker to fit.
            ttl_seconds = _MODEL_TTL_SECONDS * (model.sample_size / SAMPLE_SIZE) ** 2
            self._model_expires_at = time.monotonic() + ttl_seconds
        return model

    def _fit_model(self, catalogue: Catalogue) -> RelatednessModel:
        generation = catalogue.generation
        with self._suppress_store_errors():
            if self._cache.store_is_up:
                articles = self._cache.store.articles.search("", SAMPLE_SIZE)
                stride = len(articles) // _SAMPLE_VECTOR_COUNT or 1
                encoded = self._encode(generation, articles[::stride]) if generation.encoder else []
                vectors = [encoding.vector for _, encoding in encoded]
                return RelatednessModel.fit(generation, articles, vectors)
        rows = range(len(catalogue))[-SAMPLE_SIZE:]
        return RelatednessModel.fit(
            generation,
            [catalogue.articles[row] for row in rows],
            [catalogue.get_row_encoding(row).vector for row in rows],
        )

    def _encode(self, generation: Generation, articles: Sequence[Article]) -> list[EncodedArticle]:
        """Use the stored encodings, and compute the rest: a generation stores no old article's."""
        encodings = self._cache.store.generations.get_encodings(
            generation.id, [article.id for article in articles]
        )
        missing = [
            structs.replace(article, body=article.body[:_MAX_ENCODED_BODY_CHARACTERS])
            for article in articles
            if not is_encoding_current(encodings.get(article.id), article)
        ]
        computed = (
            map(generation.make_placeholder_encoding, missing)  # Serving does not load torch.
            if isinstance(generation.encoder, SentenceEncoder)
            else generation.encode_articles(missing)
        )
        encodings |= zip([article.id for article in missing], computed, strict=True)
        return [(article, encodings[article.id]) for article in articles]

    @contextmanager
    def _suppress_store_errors(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailableError as error:
            logger.warning("Serving related articles without the archive: %s", error)

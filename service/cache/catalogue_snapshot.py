"""One generation's catalogue, updated incrementally from the store."""

import logging
import math
import os
import random
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from more_itertools import chunked

from indexer.store import SearchScope, Store
from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.catalogue.vector_table import SharedVectorTable, VectorTable
from newsstand.counters.table import CounterTable
from newsstand.data.lifecycle import is_recent
from newsstand.data.records import Article, hash_article_id
from newsstand.errors import StoreUnavailableError
from newsstand.models.blend import RANK_TASK
from newsstand.models.encoding import is_encoding_current
from newsstand.models.generation import Generation
from newsstand.numeric.arrays import FloatArray
from newsstand.retrieval.vector_search import search_in_memory, select_cells, select_projection
from newsstand.settings import Settings
from newsstand.timestamps import HOUR

_BATCH_SIZE = 1000
_MAX_ENGINE_RESULTS = 2000
_EPOCH_SECONDS = 6 * HOUR
"""A catalogue is append-only, so each epoch rebuilds it without the expired articles."""
_MAX_RELOAD_DELAY_SECONDS = HOUR
"""Until all processes of a host have reloaded, it holds the shared tables of two epochs."""
_ENGINE_BACKOFF_SECONDS = 5.0

logger = logging.getLogger(__name__)


def _get_epoch(timestamp: float) -> int:
    return int(timestamp // _EPOCH_SECONDS)


def get_fingerprint(key: int) -> int:
    """Return the low 32 bits of an article key, which identify the article in a cursor."""
    return key & 0xFFFF_FFFF


class CatalogueSnapshot:
    """Empty until `load`. With `shared_directory`, all processes map the same vector tables.

    `on_error` is called with "match" and the error when the search engine fails.
    """

    def __init__(
        self,
        store: Store,
        generation: Generation,
        settings: Settings,
        shared_directory: Path | None = None,
        on_error: Callable[[str, Exception], None] = lambda stage, error: None,
    ) -> None:
        self.epoch = _get_epoch(time.time())
        self.name = f"{generation.id}-{self.epoch}"
        self.is_loaded = False
        self.is_stale = False
        """Whether the store was repaired since `load`, so that it may have lost articles."""
        self._store, self._settings = store, settings
        self._vector_search = store.vector_search if settings.store.matcher == "store" else None
        self.retrieves_in_memory = self._vector_search is None
        self._unencoded_articles: dict[str, Article] = {}
        self._cursors = {"articles": "", "counters": ""}
        self._keys_by_fingerprint: dict[int, tuple[int, ...]] = {}
        self._engine_failed_at, self._on_error = -math.inf, on_error

        def make_table(width: int) -> VectorTable:
            return (
                SharedVectorTable(width, shared_directory / f"{self.name}-vectors")
                if shared_directory
                else VectorTable(width)
            )

        self.catalogue = Catalogue(generation, settings.feed, CounterTable(), make_table)
        self.pool = CandidatePool.from_catalogue(self.catalogue, time.time())

    @property
    def generation(self) -> Generation:
        """The generation that the catalogue uses."""
        return self.catalogue.generation

    def is_expired(self) -> bool:
        """Return whether its epoch has ended, after a delay that differs between processes."""
        process_rng, now = random.Random(f"{socket.gethostname()}/{os.getpid()}"), time.time()
        delay = process_rng.uniform(0, _MAX_RELOAD_DELAY_SECONDS)
        return not _get_epoch(now - delay) <= self.epoch <= _get_epoch(now)

    def load(self) -> "CatalogueSnapshot":
        """Load all servable articles from the store, and return this snapshot."""
        self._cursors = {
            "articles": self._store.articles.get_latest_cursor(),
            "counters": self._store.counters.get_latest_cursor(),
        }
        for batch in chunked(self._store.articles.scan(self._get_cutoff_time()), _BATCH_SIZE):
            self.add_articles(batch)
        self.pool = CandidatePool.from_catalogue(self.catalogue, time.time())
        self.is_loaded = True
        return self

    def refresh(self) -> None:
        """Apply the store's changes. The pool's time advances even if the store is unavailable."""
        try:
            if self.is_loaded:
                self._apply_article_changes()
                self._apply_counter_changes()
        finally:
            self.pool = self.pool.renew(time.time())

    def add_articles(self, articles: Sequence[Article]) -> None:
        """Add or update `articles`, with their counters and the encodings that are available."""
        ids = [article.id for article in articles]
        encodings = self._store.generations.get_encodings(self.generation.id, ids)
        self.catalogue.counters.load(self._store.counters.get_many(ids))
        for key in map(hash_article_id, ids):
            self._keys_by_fingerprint[get_fingerprint(key)] = tuple(
                {*self._keys_by_fingerprint.get(get_fingerprint(key), ()), key}
            )
        self.catalogue.add(
            [
                (
                    article,
                    encodings.get(article.id) or self.generation.make_placeholder_encoding(article),
                )
                for article in articles
            ]
        )
        for article in articles:
            self._unencoded_articles.pop(article.id, None)
            if self.generation.encoder and not is_encoding_current(
                encodings.get(article.id), article
            ):
                self._unencoded_articles[article.id] = article

    def get_keys_by_fingerprint(self, fingerprints: Iterable[int]) -> list[int]:
        """Return the keys of all articles with one of `fingerprints`.

        A rare collision hides an article, but never repeats one.
        """
        return [
            key
            for fingerprint in fingerprints
            for key in self._keys_by_fingerprint.get(fingerprint, ())
        ]

    def get_catalogue_with(self, article_ids: Sequence[str], keys: Sequence[int] = ()) -> Catalogue:
        """Return a catalogue with `article_ids`, of any age, and the cached articles in `keys`."""
        catalogue = self.catalogue
        self._track_impression_samples(article_ids)
        missing_ids = [id for id in article_ids if catalogue.find_row(id) is None]
        loaded_articles = self._store.articles.get_many(missing_ids) if missing_ids else {}
        if not loaded_articles:
            return catalogue
        rows = [*map(catalogue.find_row, article_ids), *map(catalogue.row_by_key.get, keys)]
        cached_articles = self._store.articles.get_many(
            {catalogue.articles[row].id for row in rows if row is not None}
        )
        temporary_snapshot = CatalogueSnapshot(self._store, self.generation, self._settings)
        temporary_snapshot.add_articles([*cached_articles.values(), *loaded_articles.values()])
        temporary_snapshot._track_impression_samples(article_ids)
        return temporary_snapshot.catalogue

    def retrieve(
        self, pool: CandidatePool, model: str, vector: FloatArray, count: int
    ) -> list[int]:
        """Return the rows of the top `count` articles for `vector`, searched by `store.matcher`.

        If the search engine fails, the search runs in memory.
        """
        vector_search, catalogue = self._vector_search, pool.catalogue
        is_backing_off = time.monotonic() - self._engine_failed_at < _ENGINE_BACKOFF_SECONDS
        if (
            vector_search is None
            or is_backing_off
            or not pool.is_live
            or count > _MAX_ENGINE_RESULTS
        ):
            return search_in_memory(pool, model, vector, count)
        scope = SearchScope(self.generation.id, pool.now, catalogue.settings, pool.filters)
        try:
            if self.generation.user_models[model].uses_bag_of_words:
                (word_indices,) = vector.nonzero()
                results = vector_search.search_by_words(
                    scope, word_indices, vector[word_indices], count
                )
            else:
                projection = select_projection(pool, model)
                cells = select_cells(pool, vector, count) if projection else None
                results = vector_search.search_by_vector(scope, vector, count, projection, cells)
        except StoreUnavailableError as error:
            self._engine_failed_at = time.monotonic()
            logger.warning("Matching in memory for %.0f s: %s", _ENGINE_BACKOFF_SECONDS, error)
            self._on_error("match", error)
            return search_in_memory(pool, model, vector, count)
        # The engine's index may hold an outdated revision of an article; the pool is current.
        return pool.intersect_rows([catalogue.find_row(id) for id, _ in results])

    def _track_impression_samples(self, article_ids: Sequence[str]) -> None:
        """Load the impression samples that ranking `article_ids` needs."""
        blend = self.generation.blends.by_task.get(RANK_TASK)
        if blend and "similar-lists" in blend.groups:
            self.catalogue.counters.track_impression_samples(
                article_ids, self._store.counters.get_many
            )

    def _apply_article_changes(self) -> None:
        has_more = True
        while has_more:
            changes = self._store.articles.get_changes(self._cursors["articles"], _BATCH_SIZE)
            self.is_stale |= changes.is_restart
            if new_revisions := [
                article for article in changes.items if self._is_new_revision(article)
            ]:
                self.add_articles(new_revisions)
            self._cursors["articles"], has_more = changes.cursor, changes.has_more
        if pending_articles := dict(
            islice(reversed(self._unencoded_articles.items()), _BATCH_SIZE)
        ):
            encodings = self._store.generations.get_encodings(self.generation.id, pending_articles)
            if encoded_articles := [
                article
                for id, article in pending_articles.items()
                if is_encoding_current(encodings.get(id), article)
            ]:
                self.add_articles(encoded_articles)

    def _apply_counter_changes(self) -> None:
        changes = self._store.counters.get_changes(self._cursors["counters"], 5 * _BATCH_SIZE)
        # `add_articles` loads the counters of an article that joins the catalogue later.
        counters = self.catalogue.counters
        counters.load({id: row for id, row in changes.items if id in counters})
        self._cursors["counters"] = changes.cursor

    def _is_new_revision(self, article: Article) -> bool:
        row = self.catalogue.find_row(article.id)
        if row is not None:
            return article.revision > self.catalogue.articles[row].revision
        return is_recent(article, self._get_cutoff_time())

    def _get_cutoff_time(self) -> float:
        return time.time() - self.catalogue.settings.max_servable_age

"""A serving process's in-memory copy of the store's data, refreshed in the background."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from indexer.repositories.model_registry import ModelRegistry
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.catalogue.vector_table import remove_tables
from newsstand.errors import NewsstandError, StoreUnavailableError
from newsstand.models.generation import Generation
from newsstand.pipeline.warm_up import warm_up_kernels
from newsstand.settings import Settings
from newsstand.stories.index import warm_up_matching
from service.cache.catalogue_snapshot import CatalogueSnapshot

T = TypeVar("T")

_INTERVAL_SECONDS_BY_STAGE = {
    "sync_documents": 0.5,
    "refresh_catalogue": 0.25,
    "load_generation": 0.5,
    "fit_relatedness": 0.25,
}

logger = logging.getLogger(__name__)


class ServingCache:
    """A request reads `snapshot` once, and therefore uses a single generation.

    `on_error` is called with the stage name and the error of each step that fails.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        shared_directory: Path | None = None,
        on_error: Callable[[str, Exception], None] = lambda stage, error: None,
    ) -> None:
        self.store = store
        self.model_registry = ModelRegistry(store, settings)
        self.snapshot = CatalogueSnapshot(store, Generation(), settings)
        self.store_is_up = True
        self.errors_by_step: dict[str, str] = {}
        """The error message of each refresh step that is currently failing."""
        self._settings, self._shared_directory, self._on_error = (
            settings,
            shared_directory,
            on_error,
        )
        self._documents: dict[DocumentCollection[Any], dict[str, Any]] = {}
        self._is_synced = False
        self._refresh_lock, self._reload_lock = threading.Lock(), threading.Lock()
        self._stop_event = threading.Event()
        self._steps: dict[str, Callable[[], None]] = {
            "sync_documents": self._sync_documents,
            "refresh_catalogue": self._refresh_catalogue,
            "load_generation": self._load_generation,
        }

    @property
    def is_ready(self) -> bool:
        """Whether the store has been read at least once."""
        return self._is_synced and self.snapshot.is_loaded

    def require_ready(self) -> None:
        """Raise `StoreUnavailableError` unless `is_ready`."""
        if not self.is_ready:
            causes = "; ".join(self.errors_by_step.copy().values()) or "still loading"
            raise StoreUnavailableError(f"This process has not read the store yet: {causes}")

    def get_documents(self, collection: DocumentCollection[T]) -> dict[str, T]:
        """Return the cached documents by id. A change replaces the dictionary, never mutates it."""
        if collection not in self._documents:
            self._documents[collection] = collection.get_many(self.store)
        return self._documents[collection]

    def register_collection(self, *collections: DocumentCollection[Any]) -> None:
        """Cache `collections` from the next sync on, so that they survive a store outage."""
        self._documents.update({collection: {} for collection in collections})

    def register_step(self, stage: str, step: Callable[[], None]) -> None:
        """Run `step` periodically after `start`. `update` does not run it."""
        self._steps[stage] = step

    def reload_collection(self, collection: DocumentCollection[Any]) -> None:
        """Reload `collection` now. A process calls this after writing to it."""
        with self._reload_lock:
            if (documents := collection.get_many(self.store)) != self._documents.get(collection):
                self._documents[collection] = documents

    def update(self) -> None:
        """Run each refresh step once. Failures are recorded, not raised."""
        self._run_step("sync_documents")
        if self.store_is_up:
            self._run_step("load_generation")
            self._run_step("refresh_catalogue")

    def start(self) -> None:
        """Start the background threads."""
        # One thread per step, so that blocks and withdrawals still apply while a generation loads.
        for stage in self._steps:
            threading.Thread(target=self._run_loop, args=(stage,), daemon=True).start()

    def stop(self) -> None:
        """Stop the background threads."""
        self._stop_event.set()

    def _run_loop(self, stage: str) -> None:
        while not self._stop_event.wait(_INTERVAL_SECONDS_BY_STAGE[stage]):
            self._run_step(stage)

    def _run_step(self, stage: str) -> None:
        """Run one step. Every failure is counted, but a repeated message is logged only once."""
        try:
            self._steps[stage]()
            self.errors_by_step.pop(stage, None)
        except Exception as error:
            self._on_error(stage, error)
            if self.errors_by_step.get(stage) != str(error):
                logger.error("%s", error, exc_info=not isinstance(error, NewsstandError))
            self.errors_by_step[stage] = str(error)

    def _sync_documents(self) -> None:
        try:
            # A lookup by id first, because it has the shortest timeout on a stalled store.
            self.model_registry.get_pointer()
            for collection in list(self._documents):
                self.reload_collection(collection)
        except StoreUnavailableError:
            self.store_is_up = False
            raise
        self.store_is_up = self._is_synced = True
        if self.store.files:  # Reads may still succeed, but the process is degraded.
            self.store.files.require_undamaged()

    def _refresh_catalogue(self) -> None:
        with self._refresh_lock:
            self.snapshot.refresh()

    def _load_generation(self) -> None:
        try:
            generation = self.model_registry.load_active()
        except NewsstandError:
            # Keep the current generation. If none was ever loaded, feeds are by popularity.
            self._serve_generation(self.snapshot.generation)
            raise
        self._serve_generation(generation)

    def _serve_generation(self, generation: Generation) -> None:
        old_snapshot = self.snapshot
        is_valid = old_snapshot.is_loaded and not old_snapshot.is_stale
        if (
            is_valid
            and old_snapshot.generation.id == generation.id
            and not old_snapshot.is_expired()
        ):
            if generation.blends.version != old_snapshot.generation.blends.version:
                warm_up_kernels(generation, old_snapshot.pool)
            old_snapshot.catalogue.generation = generation
            return
        new_snapshot = CatalogueSnapshot(
            self.store, generation, self._settings, self._shared_directory, self._on_error
        ).load()
        warm_up_kernels(generation, new_snapshot.pool)
        warm_up_matching()
        with self._refresh_lock:
            new_snapshot.refresh()
            self.snapshot = new_snapshot
        if self._shared_directory and old_snapshot.name != new_snapshot.name:
            remove_tables(self._shared_directory, old_snapshot.name)

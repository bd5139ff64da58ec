"""The dependencies shared by background jobs."""

from indexer.factory import open_store
from indexer.repositories.model_registry import ModelRegistry
from indexer.store import Store
from newsstand.settings import Settings


class AppContext:
    """The settings, store and model registry of one deployment."""

    def __init__(self, settings: Settings, store: Store | None = None) -> None:
        self.settings = settings
        self.store = store or open_store(settings)
        self.model_registry = ModelRegistry(self.store, settings)

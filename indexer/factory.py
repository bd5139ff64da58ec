"""Backend selection."""

from pathlib import Path

from indexer.backends.search import open_search_store
from indexer.backends.sqlite import open_sqlite_store
from indexer.store import Store
from newsstand.settings import Settings


def open_store(settings: Settings) -> Store:
    """Return the search engine store if `store.url` is set, and otherwise the SQLite store."""
    return (
        open_search_store(settings.store)
        if settings.store.url
        else open_sqlite_store(settings.home_directory)
    )


def open_store_if_exists(settings: Settings, fallback_directory: Path) -> Store:
    """Return the configured store, or one in `fallback_directory` rather than create its files."""
    if settings.store.url or (settings.home_directory / "facts.db").exists():
        return open_store(settings)
    return open_sqlite_store(fallback_directory)

"""The embedded backend: three SQLite files in the home directory."""

import sqlite3
from pathlib import Path

from indexer.backends.sqlite.articles import SqliteArticleStore
from indexer.backends.sqlite.blobs import SqliteBlobStore
from indexer.backends.sqlite.counters import SqliteCounterStore
from indexer.backends.sqlite.database import Database
from indexer.backends.sqlite.documents import SqliteDocumentStore
from indexer.backends.sqlite.events import SqliteEventStore
from indexer.backends.sqlite.files import SqliteFiles
from indexer.backends.sqlite.generations import SqliteGenerationStore
from indexer.backends.sqlite.served_lists import SqliteServedListStore
from indexer.backends.sqlite.users import SqliteUserStore
from indexer.store import Store
from newsstand.errors import StoreUnavailableError


def open_sqlite_store(directory: Path) -> Store:
    """Return a store on the database files in `directory`, creating them if necessary."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreUnavailableError(
            f"{error}; set NEWSSTAND_HOME to a writable directory"
        ) from error
    has_derived_data = (directory / "derived.db").exists()
    primary_db, derived_db = Database(directory, "facts"), Database(directory, "derived")
    served_db = Database(directory, "served", durable=False)
    if primary_db.is_new and has_derived_data:
        primary_db.mark_damaged("it was deleted or emptied")
    articles = SqliteArticleStore(primary_db, derived_db)
    served_lists = SqliteServedListStore(served_db, "served")
    sends = SqliteServedListStore(served_db, "sends")
    return Store(
        articles=articles,
        events=SqliteEventStore(primary_db, derived_db, articles),
        users=SqliteUserStore(primary_db, derived_db, [served_lists, sends]),
        served_lists=served_lists,
        sends=sends,
        documents=SqliteDocumentStore(primary_db),
        counters=SqliteCounterStore(derived_db, "counters", "article_id"),
        partial_counters=SqliteCounterStore(derived_db, "partial_counters"),
        counter_removals=SqliteCounterStore(derived_db, "counter_removals"),
        blobs=SqliteBlobStore(derived_db),
        generations=SqliteGenerationStore(derived_db),
        vector_search=None,
        get_server_version=lambda: f"SQLite {sqlite3.sqlite_version}",
        files=SqliteFiles(primary_db, derived_db, served_db),
    )

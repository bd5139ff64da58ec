"""Online backup of all source data and model files. Derived data is excluded."""

import importlib
import pkgutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Raw, Struct

from indexer import repositories
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.records import Article
from newsstand.errors import CorruptDataError, NotFoundError, UnsupportedFormatError
from workers.backup import archive
from workers.backup.archive import Manifest, SavedGeneration
from workers.context import AppContext


class SavedDocument(Struct):
    """A stored document with its undecoded JSON body."""

    kind: str
    id: str
    body: Raw


def create_backup(
    context: AppContext, path: Path, on_warning: Callable[[str], None] = print
) -> Manifest:
    """Write a backup to `path` and return its manifest.

    It has every write acknowledged before the call, and possibly some later ones.
    """
    store = context.store
    # Otherwise a misconfigured job would overwrite a valid backup with an empty one.
    if not (any(store.count_records()) or store.documents.get_kinds()):
        raise NotFoundError("This store is empty; check NEWSSTAND_HOME and NEWSSTAND_STORE_URL")
    with archive.open_for_write(path, time.time(), context.model_registry.get_pointer()) as backup:
        for record in context.model_registry.list_ready_records():
            try:
                generation = context.model_registry.load(record.id)
            except UnsupportedFormatError:
                raise
            except (CorruptDataError, NotFoundError) as error:
                on_warning(f"Generation {record.id} is skipped: {error}")
                continue
            saved = SavedGeneration(
                record.id, generation.blends.version, record.created_at, record.report
            )
            backup.write_generation(generation, saved)

        cursor = store.articles.get_latest_cursor()
        backup.write_records("articles", store.articles.scan())
        backup.write_records("events", store.events.scan())
        backup.write_records("served", store.served_lists.scan())
        backup.write_records("sends", store.sends.scan())
        # Written last, so that the backup includes concurrent withdrawals and erasures.
        backup.write_records("revisions", _get_revised_articles(store, cursor))
        backup.write_records("documents", _iter_documents(store))
    return backup.manifest


def _get_revised_articles(store: Store, cursor: str) -> list[Article]:
    revised: dict[str, Article] = {}
    has_more = True
    while has_more:
        changes = store.articles.get_changes(cursor, 1000)
        revised |= {article.id: article for article in changes.items}
        cursor, has_more = changes.cursor, changes.has_more
    return list(revised.values())


def _iter_documents(store: Store) -> Iterator[SavedDocument]:
    """Yield the documents of every kind, known or not, unless it is excluded from backups."""
    # Import every repository, so that all `is_backed_up` declarations have been executed.
    for module in pkgutil.iter_modules(repositories.__path__, f"{repositories.__name__}."):
        importlib.import_module(module.name)
    for kind in sorted(store.documents.get_kinds() - DocumentCollection.kinds_excluded_from_backup):
        for id, document in store.documents.get_many(kind).items():
            yield SavedDocument(kind, id, Raw(document.body))

"""Idempotent restore that merges a backup into a store without overwriting its data.

Withdrawals, erasures and revocations from either side are preserved.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from more_itertools import chunked
from msgspec import structs

from indexer.repositories.api_keys import API_KEYS, ApiKey
from indexer.repositories.experiments import (
    ENDED_EXPERIMENTS,
    EXPERIMENTS,
    RUNNING_EXPERIMENT_ID,
    get_running_experiment,
)
from indexer.repositories.identities import (
    IDENTITIES,
    Identity,
    delete_user_data,
    get_identities,
    ingest_events,
    ingest_sends,
    ingest_served_lists,
    reassign_user_data,
)
from indexer.repositories.leases import Lease
from indexer.repositories.purges import run_pending_purge
from indexer.store import ServedListStore, Store
from indexer.store.collection import DocumentCollection
from newsstand.data.records import Article, Event, ServedList
from newsstand.models.generation import Generation
from workers.backup import archive
from workers.backup.archive import Archive, Manifest
from workers.backup.create import SavedDocument
from workers.context import AppContext
from workers.jobs.activate import activate_generation
from workers.jobs.process_changes import catch_up
from workers.jobs.update_counters import CounterUpdater
from workers.jobs.update_users import update_users
from workers.scheduling import TRAINING_LEASE


@dataclass(frozen=True)
class RestoreResult:
    """The outcome of `restore_backup`."""

    manifest: Manifest
    article_count: int
    event_count: int
    """The numbers of articles and events that were new to the store."""
    active_generation_id: str


def restore_backup(
    context: AppContext, path: Path, on_progress: Callable[[str], None] = lambda _: None
) -> RestoreResult:
    """Merge the backup at `path` into the store, rebuild derived data, and return the result."""
    store = context.store
    with archive.open_for_read(path) as backup, ExitStack() as stack:
        _repair_files(store, on_progress)
        stack.enter_context(Lease(store, TRAINING_LEASE))
        manifest = backup.manifest
        generations = [backup.read_generation(saved) for saved in manifest.generations]
        active_generation = context.model_registry.load_if_valid(
            context.model_registry.get_pointer().generation
        )

        on_progress("Restoring keys, rules, merges and erasures")
        for documents in backup.read_records("documents", SavedDocument):
            _add_documents(store, documents)
        on_progress(f"Restoring {manifest.counts['articles']:,} articles")
        # The first version of an article to be added is retained, so revisions are read first.
        batches_by_member = (
            backup.read_records(name, Article) for name in ("revisions", "articles")
        )
        article_count = sum(_add_articles(store, batch) for batch in chain(*batches_by_member))
        on_progress(f"Restoring {manifest.counts['events']:,} events")
        event_count = sum(
            ingest_events(store, batch) for batch in backup.read_records("events", Event)
        )
        _add_lists(store, backup, "served", store.served_lists, ingest_served_lists)
        if "sends" in manifest.counts:
            _add_lists(store, backup, "sends", store.sends, ingest_sends)
        erased_user_ids = _apply_identities(
            store, chain(store.events.scan(), store.served_lists.scan(), store.sends.scan())
        )

        on_progress("Rebuilding vectors, user states and counters")
        _add_generations(
            context,
            manifest,
            generations,
            should_activate=not (active_generation and active_generation.encoder),
        )
        generation = context.model_registry.load_active()
        catch_up(store, generation)
        update_users(store, generation, erased_user_ids)
        CounterUpdater(store).refresh()
    run_pending_purge(store)
    return RestoreResult(manifest, article_count, event_count, generation.id)


def repair_store(context: AppContext, on_progress: Callable[[str], None]) -> bool:
    """Repair damaged files without a backup, and return whether there were any."""
    if not _repair_files(context.store, on_progress):
        return False
    registry = context.model_registry
    if generation := registry.load_if_valid(registry.get_pointer().generation):
        on_progress("Rebuilding vectors, user states and counters")
        catch_up(context.store, generation)
        CounterUpdater(context.store).refresh()
    return True


def _repair_files(store: Store, on_progress: Callable[[str], None]) -> bool:
    if not (store.files and store.files.find_damage()):
        return False
    on_progress("The store is damaged; keeping what is readable")
    for path, tables in store.files.repair(include_source_data=True):
        losses = f"; unreadable rows were dropped from: {', '.join(tables)}" if tables else ""
        on_progress(f"Repaired {path}{losses}")
        if "documents" in tables:
            on_progress("Check the keys, rules and erasures that are newer than your last backup")
    return True


def _add_documents(store: Store, documents: Sequence[SavedDocument]) -> None:
    for kind, group in groupby(documents, lambda document: document.kind):
        bodies = {document.id: bytes(document.body) for document in group}
        if kind in _MERGE_FUNCTIONS:
            collection, merge = _MERGE_FUNCTIONS[kind]
            for id, stored in collection.get_many(store, bodies).items():
                if (saved := collection.decode(bodies[id])) != stored:
                    collection.update(store, id, partial(merge, saved))
        store.documents.add_many(kind, bodies)
    running = get_running_experiment(store)
    # The backup's running experiment may have been stopped in this store since.
    if running and ENDED_EXPERIMENTS.get(store, running.name):
        EXPERIMENTS.delete(store, RUNNING_EXPERIMENT_ID)


def _merge_identities(saved: Identity, stored: Identity) -> Identity:
    """An erasure cancels earlier merges, so the identity with the later `erased_at` wins."""
    if saved.erased_at != stored.erased_at:
        return max(saved, stored, key=lambda identity: identity.erased_at)
    aliases = tuple(dict.fromkeys((*stored.aliases, *saved.aliases)))
    # An account is never merged into another.
    merged_into = stored.merged_into or ("" if stored.aliases else saved.merged_into)
    identity = Identity(stored.erased_at, merged_into, aliases)
    latest = max(stored, saved, key=lambda identity: identity.preferences_set_at)
    # The preferences of a merged id have moved to its account.
    if merged_into:
        return identity
    return identity.with_preferences(latest.preferences, latest.preferences_set_at)


def _merge_keys(saved: ApiKey, stored: ApiKey) -> ApiKey:
    return structs.replace(stored, revoked_at=stored.revoked_at or saved.revoked_at)


_MERGE_FUNCTIONS: dict[str, tuple[DocumentCollection[Any], Callable[[Any, Any], Any]]] = {
    IDENTITIES.kind: (IDENTITIES, _merge_identities),
    API_KEYS.kind: (API_KEYS, _merge_keys),
}
"""For other kinds, the stored document takes precedence over the saved one."""


def _add_articles(store: Store, articles: Sequence[Article]) -> int:
    stored = store.articles.get_many([article.id for article in articles])
    for article in articles:
        if article.withdrawn and article.id in stored:
            store.articles.set_withdrawn(article.id, True)
    return store.articles.put_many([article for article in articles if article.id not in stored])


def _add_lists(
    store: Store,
    backup: Archive,
    member: str,
    log: ServedListStore,
    ingest: Callable[[Store, list[ServedList]], None],
) -> None:
    """Ingest the lists of the backup's `member` that `log` lacks."""
    stored_keys = {hash((served.request_id, served.time)) for served in log.scan()}
    for batch in backup.read_records(member, ServedList):
        ingest(
            store,
            [
                served
                for served in batch
                if hash((served.request_id, served.time)) not in stored_keys
            ],
        )


def _apply_identities(store: Store, records: Iterable[Event | ServedList]) -> list[str]:
    """Apply merges and erasures to the stored `records`. Return the ids of the erased users."""
    first_times: dict[str, float] = {}
    for record in records:
        first_times[record.user_id] = min(record.time, first_times.get(record.user_id, record.time))
    erased_user_ids = []
    for batch in chunked(first_times, 10_000):
        for user_id, identity in get_identities(store, batch).items():
            if identity.erased_at and first_times[user_id] <= identity.erased_at:
                delete_user_data(store, user_id, until=identity.erased_at)
                erased_user_ids.append(user_id)
            if identity.merged_into:
                reassign_user_data(store, user_id, identity.merged_into)
    return erased_user_ids


def _add_generations(
    context: AppContext, manifest: Manifest, generations: list[Generation], *, should_activate: bool
) -> None:
    registry = context.model_registry
    ready_ids = {record.id for record in registry.list_ready_records()}
    for saved, generation in zip(manifest.generations, generations, strict=True):
        if saved.id not in ready_ids or not registry.load_if_valid(saved.id):
            registry.add(generation, saved.report, saved.created_at)
            registry.mark_ready(saved.id)
    pointer, saved_ids = manifest.pointer, {saved.id for saved in manifest.generations}
    ids_by_recency = [
        id for id in (pointer.generation, *pointer.previous_generations) if id in saved_ids
    ]
    if should_activate and ids_by_recency:
        activate_generation(context, ids_by_recency[0])
        registry.update_pointer(
            lambda stored: structs.replace(stored, previous_generations=tuple(ids_by_recency[1:]))
        )

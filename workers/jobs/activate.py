"""Publishing, activating, rolling back and pruning generations.

A generation is built alongside the active one, and activated by one atomic pointer update.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from more_itertools import chunked, partition

from indexer.repositories.audit_log import SYSTEM_ACTOR, AuditAction, record_action
from indexer.repositories.experiments import validate_required_models
from indexer.repositories.job_state import CHECKPOINTS, STATE_BUILDS, Checkpoint
from indexer.repositories.leases import Lease
from indexer.repositories.model_registry import ActiveGenerationPointer, make_generation_id
from indexer.repositories.partition_leases import get_worker_leases
from newsstand.errors import ConflictError
from newsstand.models.encoding import ArticleEncoding, is_encoding_current
from newsstand.models.generation import UNTRAINED_GENERATION_ID, Generation
from workers.context import AppContext
from workers.jobs.build_states import build_states
from workers.jobs.encodings import encode_batch
from workers.jobs.link_stories import StoryLinker
from workers.jobs.process_changes import catch_up
from workers.jobs.update_counters import CounterUpdater
from workers.scheduling import REFIT, RETRAIN, TRAINING_LEASE, record_run

if TYPE_CHECKING:  # Importing it at run time would load torch in every worker.
    from newsstand.training.run import TrainingResult

_ARTICLE_BATCH_SIZE = 1000


def publish_generation(
    context: AppContext,
    training_result: "TrainingResult",
    *,
    generation_id: str | None = None,
    lease: Lease | None = None,
    refresh_counters: bool = True,
    on_progress: Callable[[str], None] = lambda _: None,
) -> str:
    """Register, build and activate a trained generation, and record the run. Return its id.

    `generation_id` defaults to a new id. `lease` is renewed just before activation. If the caller
    keeps no reference to `training_result`, each part of it is freed after its last use.
    `refresh_counters` also updates counters and story links, unless workers are doing so.
    """
    generation = replace(training_result.generation, id=generation_id or make_generation_id())
    report, encodings = training_result.report, training_result.encodings
    del training_result
    context.model_registry.add(generation, report)
    build_derived_data(context, generation, encodings, on_progress)
    del encodings
    if refresh_counters and not get_worker_leases(context.store):
        CounterUpdater(context.store).refresh()
        StoryLinker(context.store, context.settings.feed).refresh()
    if lease:
        lease.renew()
    activate_generation(context, generation.id)
    record_run(context.store, RETRAIN, REFIT)
    return generation.id


def build_derived_data(
    context: AppContext,
    generation: Generation,
    encodings: Mapping[str, ArticleEncoding],
    on_progress: Callable[[str], None] = lambda _: None,
) -> None:
    """Store recent articles' encodings, reusing current `encodings`, and build user states."""
    store = context.store
    store.generations.create(generation.id, generation.dimensions, generation.projection)
    checkpoint = Checkpoint(store.articles.get_latest_cursor(), store.events.get_latest_cursor())
    on_progress("Storing article vectors")
    articles = store.articles.scan(
        generation.history_start - context.settings.feed.max_servable_age
    )
    for batch in chunked(articles, _ARTICLE_BATCH_SIZE):
        stale, current = partition(
            lambda article: is_encoding_current(encodings.get(article.id), article), batch
        )
        reused = [(article, encodings[article.id]) for article in current]
        store.generations.put_encodings(
            generation.id, reused + encode_batch(store, generation, stale), generation.projection
        )
    build_states(store, generation, on_progress)
    CHECKPOINTS.put(store, generation.id, checkpoint)
    context.model_registry.mark_ready(generation.id)


def activate_generation(
    context: AppContext, id: str, actor: str = SYSTEM_ACTOR, *, is_rollback: bool = False
) -> None:
    """Process all changes since the generation's checkpoint, and make it active. Idempotent."""
    _require_ready(context, id)
    generation = context.model_registry.load(id)
    validate_required_models(context.store, generation.user_models)
    if CHECKPOINTS.get(context.store, id) is None:  # A backup restores no derived data.
        context.store.generations.drop(id)
        build_derived_data(context, generation, {})
    catch_up(context.store, generation)

    def make_pointer(pointer: ActiveGenerationPointer) -> ActiveGenerationPointer:
        _require_ready(context, id)  # It may have been pruned during `catch_up`.
        if pointer.generation == id:
            return pointer
        action: AuditAction = "roll_back_generation" if is_rollback else "activate_generation"
        record_action(
            context.store, actor, action, generation=id, previous_generation=pointer.generation
        )
        previous_ids = (
            pointer.previous_generations
            if is_rollback
            else (pointer.generation, *pointer.previous_generations)
        )
        return ActiveGenerationPointer(
            id,
            tuple(
                other_id
                for other_id in previous_ids
                if other_id not in (id, UNTRAINED_GENERATION_ID)
            )[:100],
            rolled_back_from=pointer.generation if is_rollback else "",
        )

    context.model_registry.update_pointer(make_pointer)
    context.store.generations.update_aliases(id)
    catch_up(context.store, generation)


def _require_ready(context: AppContext, id: str) -> None:
    if context.model_registry.get_record(id).status != "ready":
        raise ConflictError(f"Generation {id} was never finished; train a new one")


def roll_back_generation(
    context: AppContext, target_id: str | None = None, actor: str = SYSTEM_ACTOR
) -> str:
    """Activate `target_id`, by default the previously active generation, and return its id.

    Unlike after `activate_generation`, the replaced generation is no target of a later rollback.
    """
    if not (target_id := target_id or context.model_registry.get_rollback_target()):
        raise ConflictError("No earlier generation is retained; see `newsstand generations list`")
    activate_generation(context, target_id, actor, is_rollback=True)
    return target_id


def prune_under_lease(context: AppContext, keep_count: int | None = None) -> list[str]:
    """Run `prune_generations` under the training lease, and return the dropped ids."""
    with Lease(context.store, TRAINING_LEASE):
        return prune_generations(context, keep_count)


def prune_generations(context: AppContext, keep_count: int | None = None) -> list[str]:
    """Drop incomplete builds and all but the `keep_count` most recently used generations.

    Return the dropped ids. The caller must hold the training lease.
    """
    registry = context.model_registry
    pointer, records = registry.get_pointer(), registry.list_records()
    ready_ids = [record.id for record in records if record.status == "ready"]
    ids_by_recency = dict.fromkeys((pointer.generation, *pointer.previous_generations, *ready_ids))
    retained_ids = [id for id in ids_by_recency if id in ready_ids][
        : keep_count or context.settings.retention.generations
    ]
    dropped_ids = []
    for record in records:
        if record.id not in retained_ids and registry.retire(record.id):
            STATE_BUILDS.delete(context.store, record.id)
            CHECKPOINTS.delete(context.store, record.id)
            registry.drop(record.id)
            dropped_ids.append(record.id)
    return dropped_ids

"""Deletion of data past its retention period. Articles expire at query time and need no job."""

import logging
from contextlib import suppress

from indexer.repositories.clock_history import update_clock_history
from indexer.repositories.job_state import CHECKPOINTS, DEAD_LETTERS
from indexer.repositories.leases import Lease
from indexer.repositories.preferences import delete_expired_preferences
from newsstand.counters.table import COUNTER_WINDOW_SECONDS
from newsstand.errors import ConflictError
from newsstand.models.generation import UNTRAINED_GENERATION_ID
from newsstand.timestamps import DAY, format_time
from workers.context import AppContext
from workers.jobs.activate import prune_under_lease
from workers.jobs.partition_counters import delete_unused_checkpoints
from workers.scheduling import TRAINING_LEASE

logger = logging.getLogger(__name__)


def apply_retention(context: AppContext) -> None:
    """Delete expired events, lists, preferences, counters, dead letters and abandoned builds."""
    store, retention = context.store, context.settings.retention
    get_cutoff_time = update_clock_history(
        store, retention.max_age_seconds, _log_clock_jump
    ).get_cutoff_time
    store.events.delete_expired(received_before=get_cutoff_time(retention.event_days * DAY))
    store.served_lists.trim(get_cutoff_time(retention.served_days * DAY), retention.served_lists)
    store.sends.trim(get_cutoff_time(retention.send_days * DAY), retention.served_lists)
    delete_expired_preferences(store, get_cutoff_time(retention.event_days * DAY))
    for rows in store.counters, store.partial_counters, store.counter_removals:
        rows.delete_expired(written_before=get_cutoff_time(2 * COUNTER_WINDOW_SECONDS))
    delete_unused_checkpoints(store)
    for id, dead_letter in DEAD_LETTERS.get_many(store).items():
        if dead_letter.time < get_cutoff_time(7 * DAY):
            DEAD_LETTERS.delete(store, id)

    store.articles.update_search_index()
    active_id = context.model_registry.get_pointer().generation
    # An activation may have been killed between updating the pointer and the aliases.
    store.generations.update_aliases(active_id)
    if active_id != UNTRAINED_GENERATION_ID and CHECKPOINTS.get(store, UNTRAINED_GENERATION_ID):
        store.generations.drop(UNTRAINED_GENERATION_ID)
        CHECKPOINTS.delete(store, UNTRAINED_GENERATION_ID)
    has_incomplete_builds = any(
        record.status == "building" for record in context.model_registry.list_records()
    )
    if has_incomplete_builds and not Lease(store, TRAINING_LEASE).is_held():
        with suppress(ConflictError):
            prune_under_lease(context)


def _log_clock_jump(previous_time: float, now: float) -> None:
    logger.warning(
        "The clock moved from %s to %s between two retention runs, which does not count toward "
        "retention periods; check the clock, and run `newsstand doctor`",
        format_time(int(previous_time)),
        format_time(int(now)),
    )

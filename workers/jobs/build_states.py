"""Building a new generation's user states, a partition at a time, with the help of any workers.

Claims only avoid duplicate work: `update_users` is safe to repeat.
"""

import time
from collections.abc import Callable

from indexer.repositories.job_state import STATE_BUILDS
from indexer.repositories.model_registry import ModelRegistry
from indexer.store import Store
from newsstand.data.partitions import Partition
from newsstand.models.generation import Generation
from workers.context import AppContext
from workers.jobs.update_users import update_users

_USERS_PER_CLAIM = 10_000
_CLAIM_SECONDS = 60.0
_POLL_SECONDS = 0.25


def build_states(store: Store, generation: Generation, on_progress: Callable[[str], None]) -> None:
    """Return once every active user has a state. It needs no worker."""
    STATE_BUILDS.put(store, generation.id, dict.fromkeys(map(str, store.partitions), 0.0))
    try:
        while STATE_BUILDS.get(store, generation.id):
            if not _build_next_partition(store, generation, on_progress):
                time.sleep(_POLL_SECONDS)
    finally:
        STATE_BUILDS.delete(store, generation.id)


def assist_state_builds(context: AppContext) -> None:
    """Build the unclaimed partitions of the generations that other processes are building."""
    for id, claims in STATE_BUILDS.get_many(context.store).items():
        if _find_unclaimed(context.store, claims):
            # A separate registry, because one caches only the generation that it loaded last.
            generation = ModelRegistry(context.store, context.settings).load(id)
            while _build_next_partition(context.store, generation, lambda _: None):
                pass


def _build_next_partition(
    store: Store, generation: Generation, on_progress: Callable[[str], None]
) -> bool:
    """Return whether any partition was unclaimed."""
    if (partition := _claim_partition(store, generation.id)) is None:
        return False
    name = str(partition)
    user_ids = store.events.get_active_users(generation.history_start, partition)
    scope = f" of partition {partition.number + 1} of {partition.total}" * (partition.total > 1)
    for start in range(0, len(user_ids), _USERS_PER_CLAIM):
        if start and not _claim_partition(store, generation.id, renewed=partition):
            return True
        on_progress(f"Replaying histories: {start:,} of {len(user_ids):,} users{scope}")
        update_users(store, generation, user_ids[start : start + _USERS_PER_CLAIM])
    STATE_BUILDS.update(
        store,
        generation.id,
        lambda claims: {key: expiry for key, expiry in (claims or {}).items() if key != name},
    )
    return True


def _claim_partition(
    store: Store, generation_id: str, renewed: Partition | None = None
) -> Partition | None:
    """Claim `renewed` unless it is built or its generation dropped; by default, any unclaimed."""
    partition = None

    def add_claim(stored: dict[str, float] | None) -> dict[str, float]:
        nonlocal partition
        claims = stored or {}
        partition = renewed or _find_unclaimed(store, claims)
        if str(partition) in claims:
            claims[str(partition)] = time.time() + _CLAIM_SECONDS
        else:
            partition = None
        return claims

    STATE_BUILDS.update(store, generation_id, add_claim)
    return partition


def _find_unclaimed(store: Store, claims: dict[str, float]) -> Partition | None:
    for partition in store.partitions:
        expiry = claims.get(str(partition))
        # An expiry beyond any claim is from a wrong clock.
        if expiry is not None and not 0 < expiry - time.time() <= 2 * _CLAIM_SECONDS:
            return partition
    return None

"""Serving from a command, when no worker may be running."""

from indexer.repositories.job_state import get_processing_lag
from service.cli.options import load_configured_settings
from service.container import ServiceContainer
from workers.jobs.update_counters import CounterUpdater

_MAX_PROCESSING_LAG_SECONDS = 10  # Above this lag, assume that no worker is running.


def open_loaded_container() -> ServiceContainer:
    """Return a container whose cache is loaded, after refreshing the counters if they are stale."""
    container = ServiceContainer(load_configured_settings())
    lag = get_processing_lag(container.store, container.cache.model_registry.load_active().id)
    if (
        lag is None
        or lag > _MAX_PROCESSING_LAG_SECONDS
        or not container.store.counters.get_changes("", 1).items
    ):
        CounterUpdater(container.store).refresh()
    container.cache.update()
    container.cache.require_ready()
    return container

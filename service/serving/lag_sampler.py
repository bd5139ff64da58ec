"""Recording the processing lag in a cluster's store, for Kibana."""

import time
from contextlib import suppress

from indexer.repositories.job_state import LAG_SAMPLES, get_processing_lag
from newsstand.errors import StoreUnavailableError
from newsstand.timestamps import DAY, MINUTE
from service.cache.serving_cache import ServingCache
from service.serving.periodic_flusher import PeriodicFlusher

_HISTORY_SECONDS = 7 * DAY


class LagSampler(PeriodicFlusher):
    """Runs in the serving processes, so that it keeps sampling while the workers are down."""

    def __init__(self, cache: ServingCache) -> None:
        super().__init__(MINUTE)
        self._cache = cache

    def flush(self) -> None:
        """Store the current lag, overwriting the sample of `_HISTORY_SECONDS` ago."""
        if not self._cache.store_is_up:
            return
        with suppress(StoreUnavailableError):
            store, slot = self._cache.store, int(time.time() % _HISTORY_SECONDS // MINUTE)
            lag_seconds = get_processing_lag(store, self._cache.snapshot.generation.id)
            if lag_seconds is not None:
                LAG_SAMPLES.put(store, str(slot), lag_seconds)

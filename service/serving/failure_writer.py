"""Storing a serving process's latest errors, for `newsstand doctor`."""

import time
from contextlib import suppress

from indexer.repositories.job_state import FAILURES, Failure
from indexer.store import Store
from newsstand.errors import StoreUnavailableError
from service.serving.periodic_flusher import PeriodicFlusher

_INTERVAL_SECONDS = 5.0


class FailureWriter(PeriodicFlusher):
    """Writes off the request path, and retries, since the store is often the cause."""

    def __init__(self, store: Store) -> None:
        super().__init__(_INTERVAL_SECONDS)
        self._store = store
        self._pending: dict[str, Failure] = {}

    def add(self, stage: str, cause: str) -> None:
        """Replace the pending failure of `stage`."""
        self._pending[stage] = Failure(time.time(), cause)

    def flush(self) -> None:
        """Store the pending failures, or keep them if the store is unavailable."""
        with suppress(StoreUnavailableError):
            for stage, failure in self._pending.copy().items():
                FAILURES.put(self._store, stage, failure)
                if self._pending.get(stage) is failure:
                    self._pending.pop(stage, None)

"""Limits the threads that wait for the store, so that feed requests always find a free one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from newsstand.errors import StoreUnavailableError
from service.cache.serving_cache import ServingCache

THREAD_COUNT = 6
"""The number of request threads in each serving process."""


class ConcurrencyLimiter:
    """Lets at most half of a process's threads run routes that need the store."""

    def __init__(self, cache: ServingCache, timeout_seconds: float) -> None:
        self._cache, self._timeout_seconds = cache, timeout_seconds
        self._semaphore = threading.Semaphore(THREAD_COUNT // 2)
        self._is_saturated = False

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Hold a slot. Raise `StoreUnavailableError` if the store is down or the wait times out."""
        if not self._cache.store_is_up:
            raise StoreUnavailableError("The store is down")
        # After one timeout, requests fail without waiting until a slot is released.
        if not self._semaphore.acquire(timeout=0 if self._is_saturated else self._timeout_seconds):
            self._is_saturated = True
            raise StoreUnavailableError("The store is overloaded: no request slot is free")
        try:
            yield
        finally:
            self._is_saturated = False
            self._semaphore.release()

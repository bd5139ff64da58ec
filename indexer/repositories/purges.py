"""Requests to remove the bytes of erased data from the embedded store's files."""

import secrets
import time

from indexer.store import Store
from indexer.store.collection import DocumentCollection

PURGE_REQUESTS = DocumentCollection("purge-request", float, is_backed_up=False)
"""The time of each pending request, under a random id."""


def request_purge(store: Store) -> None:
    """Have the next `run_pending_purge` cover everything deleted so far."""
    if store.files:
        PURGE_REQUESTS.put(store, secrets.token_hex(8), time.time())


def run_pending_purge(store: Store) -> None:
    """Purge the files if that was requested. The requests stay if a long read prevents it."""
    if store.files and (requests := PURGE_REQUESTS.get_many(store)) and store.files.purge_deleted():
        for id in requests:
            PURGE_REQUESTS.delete(store, id)


def get_purge_delay(store: Store) -> float:
    """Return the age in seconds of the oldest pending request, or 0 if there is none."""
    request_times = PURGE_REQUESTS.get_many(store).values() if store.files else ()
    return max((abs(time.time() - request_time) for request_time in request_times), default=0.0)

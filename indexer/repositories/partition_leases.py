"""The assignment of partitions to workers: one document, which each worker updates atomically.

A lease only avoids duplicate work. Writes are fenced in the store, so they stay correct when a
paused worker resumes after its lease has expired.
"""

import math
import secrets
import threading
import time

from msgspec import Struct

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.partitions import Partition

TTL_SECONDS = 10.0
RENEWAL_INTERVAL_SECONDS = 2.0
_DOCUMENT_ID = "workers"


class WorkerLease(Struct, frozen=True):
    """One worker's partitions."""

    name: str
    expires_at: float
    partitions: tuple[Partition, ...]

    def is_current(self) -> bool:
        """Return whether it is unexpired. An expiry beyond any renewal is from a wrong clock."""
        return 0 < self.expires_at - time.time() <= 2 * TTL_SECONDS


_Leases = dict[str, WorkerLease]
"""By a random holder id, in the order in which the workers joined."""

_PARTITION_LEASES = DocumentCollection("partition-leases", _Leases, is_backed_up=False)


def get_worker_leases(store: Store) -> list[WorkerLease]:
    """Return the leases of the live workers."""
    leases = _PARTITION_LEASES.get(store, _DOCUMENT_ID) or {}
    return [lease for lease in leases.values() if lease.is_current()]


class PartitionLeases:
    """One worker's equal share of the partitions. It is thread-safe.

    The first renewal revokes any lease under `name`, so a restarted worker need not wait for its
    predecessor's to expire. If that holder is alive, it joins again as a new worker.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._holder = store, name, secrets.token_hex(8)
        self._partitions: tuple[Partition, ...] = ()
        self._renewed_at, self._lock = -math.inf, threading.Lock()

    def get_partitions(self) -> tuple[Partition, ...]:
        """Return the leased partitions, after renewing the lease if that is due."""
        with self._lock:
            if (now := time.monotonic()) - self._renewed_at >= RENEWAL_INTERVAL_SECONDS:
                leases = _PARTITION_LEASES.update(self._store, _DOCUMENT_ID, self._renew)
                self._partitions, self._renewed_at = leases[self._holder].partitions, now
            return self._partitions

    def release(self) -> None:
        """Give up the partitions permanently, so that other workers take them over at once."""
        with self._lock:
            self._partitions, self._renewed_at = (), math.inf
            _PARTITION_LEASES.update(
                self._store,
                _DOCUMENT_ID,
                lambda leases: {
                    id: lease for id, lease in (leases or {}).items() if id != self._holder
                },
            )

    def _renew(self, stored: _Leases | None) -> _Leases:
        """Remove expired leases, and release or acquire partitions to reach this worker's share."""
        is_first_renewal, all_partitions = self._renewed_at == -math.inf, self._store.partitions
        leases = {
            holder: lease
            for holder, lease in (stored or {}).items()
            if holder == self._holder
            or (lease.is_current() and not (is_first_renewal and lease.name == self._name))
        }
        own = leases.setdefault(self._holder, WorkerLease(self._name, 0, ())).partitions
        leased = {partition for lease in leases.values() for partition in lease.partitions}
        free = [partition for partition in all_partitions if partition not in leased]
        share = len(all_partitions[list(leases).index(self._holder) :: len(leases)])
        partitions = tuple(sorted([*own, *free][:share]))
        leases[self._holder] = WorkerLease(self._name, time.time() + TTL_SECONDS, partitions)
        return leases

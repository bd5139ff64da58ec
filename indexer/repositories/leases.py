"""Mutual exclusion across hosts. A lease expires when its holder stops renewing it."""

import secrets
import threading
import time
from contextlib import suppress

from msgspec import Struct, field

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.errors import ConflictError, StoreUnavailableError

_TTL_SECONDS = 20.0
_RENEWAL_INTERVAL_SECONDS = 2.0


class LeaseRecord(Struct, frozen=True):
    """The stored holder and expiry time of a lease."""

    holder: str = ""
    expires_at: float = field(name="until", default=0.0)
    """0 once it is released."""

    @property
    def renewed_at(self) -> float:
        """The time of the last renewal."""
        return self.expires_at - _TTL_SECONDS

    def is_current(self) -> bool:
        """Return whether it is unexpired. An expiry beyond any renewal is from a wrong clock."""
        return 0 < self.expires_at - time.time() <= 2 * _TTL_SECONDS


LEASES = DocumentCollection("lease", LeaseRecord, is_backed_up=False)


class Lease:
    """A context manager that holds the lease on `job` and renews it in a background thread."""

    def __init__(self, store: Store, job: str) -> None:
        self._store, self._job = store, job
        self._holder = secrets.token_hex(8)
        self._was_held = False
        self._stop_event = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_periodically, daemon=True)

    def is_held(self) -> bool:
        """Return whether any process holds the lease."""
        return self._get_record().is_current()

    def __enter__(self) -> "Lease":
        """Wait for a dead holder's lease to expire; raise `ConflictError` if it is renewed."""
        initial_record = self._get_record()
        while self.is_held() and self._get_record() == initial_record:
            time.sleep(0.25)
        self.renew()
        self._renewal_thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._renewal_thread.join()
        with suppress(ConflictError, StoreUnavailableError):
            self._set_expiry(expires_at=0)

    def renew(self) -> None:
        """Extend the lease; raise `ConflictError` if another process has acquired it."""
        self._set_expiry(time.time() + _TTL_SECONDS)

    def _renew_periodically(self) -> None:
        while not self._stop_event.wait(_RENEWAL_INTERVAL_SECONDS):
            with suppress(ConflictError, StoreUnavailableError):
                self.renew()

    def _get_record(self) -> LeaseRecord:
        return LEASES.get(self._store, self._job) or LeaseRecord()

    def _set_expiry(self, expires_at: float) -> None:
        def claim(stored: LeaseRecord | None) -> LeaseRecord:
            # A lost lease is never reacquired: the other holder may have deleted this one's work.
            if stored and stored.holder != self._holder and (self._was_held or stored.is_current()):
                raise ConflictError(
                    f"Another process is busy with {self._job}; try again when it ends"
                )
            return LeaseRecord(self._holder, expires_at)

        LEASES.update(self._store, self._job, claim)
        self._was_held = True

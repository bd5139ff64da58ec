"""Repairing and purging the embedded store's files. A search engine maintains its own."""

import logging

from indexer.repositories.job_state import record_job_failure
from indexer.repositories.purges import get_purge_delay, run_pending_purge
from indexer.store import Store
from newsstand.errors import StoreUnavailableError
from newsstand.timestamps import MINUTE
from workers.scheduling import REPAIR

MAX_PURGE_DELAY_SECONDS = MINUTE
PURGE_OVERDUE_MESSAGE = (
    "erased data is still in the store's files after a minute; "
    "check that the background jobs run, and close other programs that read the files"
)

logger = logging.getLogger(__name__)


def repair_files(store: Store) -> None:
    """Rebuild the damaged files that hold no source data."""
    for path, _ in store.files.repair() if store.files else ():
        logger.warning("%s was damaged, and has been rebuilt", path)
        record_job_failure(store, REPAIR, f"{path} was damaged, and has been rebuilt")


def purge_files(store: Store) -> None:
    """Remove the bytes of erased data. Raise `StoreUnavailableError` if that is overdue."""
    run_pending_purge(store)
    if get_purge_delay(store) > MAX_PURGE_DELAY_SECONDS:
        raise StoreUnavailableError(PURGE_OVERDUE_MESSAGE)

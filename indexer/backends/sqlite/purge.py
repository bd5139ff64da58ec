"""Removing the bytes of deleted rows from a database's files, while other processes use it.

`secure_delete` zeroes a deleted row, but two kinds of copies remain: old frames in the write-ahead
log, and cells that rebalancing left in the unallocated space of a page. VACUUM would remove the
latter, but blocks writers for as long as it takes to rewrite the file.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

from more_itertools import chunked

from indexer.backends.sqlite import pages
from indexer.backends.sqlite.database import Database
from indexer.store import FORMAT_VERSION

_PAGES_PER_TRANSACTION = 5000
_READER_TIMEOUT_SECONDS = 0.25
"""Writers are blocked while a checkpoint waits for readers, so it waits only briefly."""


def purge_database(database: Database) -> bool:
    """Purge the rows deleted so far. Return False if a long read prevented it."""
    with database.open_connection() as connection:
        connection.execute(f"PRAGMA busy_timeout = {1000 * _READER_TIMEOUT_SECONDS:.0f}")
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        if not _truncate_log(connection):
            return False
        page_offsets = pages.find_pages_with_residue(database.path, page_size)
        for batch in chunked(page_offsets, _PAGES_PER_TRANSACTION):
            with _lock_file(database, connection) as is_locked:
                if not is_locked:
                    return False
                pages.zero_residue(database.path, page_size, batch)
        os.fsync(pages.get_descriptor(database.path))
        # Writes during the search may have copied residue into the log.
        return not page_offsets or _truncate_log(connection)


def _truncate_log(connection: sqlite3.Connection) -> bool:
    _checkpoint(connection)  # This does most of the work, and blocks no writer.
    deadline = time.monotonic() + _READER_TIMEOUT_SECONDS
    # The busy timeout does not apply to a concurrent checkpoint.
    while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _checkpoint(connection: sqlite3.Connection) -> bool:
    """Copy frames from the log to the database file. Return whether none is left to copy."""
    is_busy, frame_count, copied_count = connection.execute("PRAGMA wal_checkpoint").fetchone()
    return bool(not is_busy and frame_count == copied_count)


@contextmanager
def _lock_file(database: Database, checkpoint_connection: sqlite3.Connection) -> Iterator[bool]:
    """Yield whether the database file is current, and nothing else can write to it."""
    with database.transaction() as connection:
        deadline = time.monotonic() + _READER_TIMEOUT_SECONDS
        while not (is_current := _checkpoint(checkpoint_connection)):
            if time.monotonic() > deadline:
                break
            time.sleep(0.005)
        yield is_current
        # A commit makes other connections drop their cached pages, which still have the residue.
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

"""Finding damage in a database file, and replacing its content with the rows that are readable."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec

from indexer.backends.sqlite import pages
from indexer.backends.sqlite.database import Database, Row
from newsstand.errors import StoreDamagedError

_LINEAR_PROBE_COUNT = 100_000
"""After this many consecutive unreadable `seq` values, the distance between probes doubles."""


class Table(NamedTuple):
    """A table whose rows cannot be rebuilt from others."""

    name: str
    key_columns: tuple[str, ...]
    """The primary key, which is also the table's first columns."""
    decode: Callable[[Row], object]
    """Raises for a damaged row: SQLite has no checksums."""


def check_database(database: Database, tables: Sequence[Table]) -> None:
    """Read the whole file, and raise `StoreDamagedError` if it is damaged."""
    database.require_undamaged()
    ((result,),) = database.select("PRAGMA quick_check(1)")
    if result != "ok":
        raise database.mark_damaged(result.splitlines()[-1])
    for table in tables:
        for row in database.stream_rows(table.name, "*", table.key_columns):
            if not _is_valid(table, row):
                raise database.mark_damaged(f"a row of the table {table.name} is invalid")


def rebuild_database(database: Database, tables: Sequence[Table]) -> list[str]:
    """Replace the content with the readable rows of `tables`. Return the tables that lost rows.

    The file is overwritten in one transaction, so other processes can keep their connections.
    """
    directory = database.path.with_suffix(".rebuild")
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
    directory.mkdir(mode=0o700)
    replacement = Database(directory, database.path.stem)
    try:
        try:
            with database.open_connection() as connection:
                connection.execute("BEGIN IMMEDIATE")  # Waits for a write that is in progress.
        except StoreDamagedError:
            pages.replace_first_page(database.path, replacement.path)
        # Not `open_connection`, whose options need a readable schema.
        with closing(sqlite3.connect(database.path, timeout=15)) as connection:
            connection.execute("BEGIN")  # Otherwise each query takes and releases a lock.
            incomplete_tables = [
                table.name for table in tables if not _copy_rows(connection, replacement, table)
            ]
            connection.rollback()
            with replacement.open_connection() as replacement_connection:
                replacement_connection.backup(connection)
        return incomplete_tables
    finally:
        replacement.disconnect()
        shutil.rmtree(directory)


def _copy_rows(source: sqlite3.Connection, target: Database, table: Table) -> bool:
    """Copy the valid rows of `table`, and return whether that was all of them."""
    is_complete = True
    with target.transaction(row_count=10_000) as connection:
        for row in _read_rows(source, table):
            if row and _is_valid(table, row):
                placeholders = ",".join("?" * len(row))
                connection.execute(
                    f"INSERT OR IGNORE INTO {table.name} VALUES ({placeholders})", row
                )
            else:
                is_complete = False
    return is_complete


def _read_rows(connection: sqlite3.Connection, table: Table) -> Iterator[Row | None]:
    """Yield the readable rows, and None for each read that fails.

    Each row takes one query, because a cursor discards the row that precedes an error.
    """
    if table.key_columns == ("seq",):
        query = f"SELECT * FROM {table.name} WHERE seq >= ? ORDER BY seq LIMIT 1"
        sequence, failure_count = 0, 0
        while sequence < 2**63:
            try:
                if not (row := connection.execute(query, (sequence,)).fetchone()):
                    return
                sequence, failure_count = max(sequence, row[0]) + 1, 0
                yield row
            except sqlite3.DatabaseError:
                failure_count += 1
                sequence += 2 ** max(failure_count - _LINEAR_PROBE_COUNT, 0)
                yield None
        return
    # The next text key after a damaged page cannot be guessed, so read from both ends.
    for operator, direction in (">", "ASC"), ("<", "DESC"):
        order = ",".join(f"{column} {direction}" for column in table.key_columns)
        condition, key, visited_keys = "1", (), set()
        try:
            while key not in visited_keys:  # Damage can break the order of the keys.
                visited_keys.add(key)
                query = f"SELECT * FROM {table.name} WHERE {condition} ORDER BY {order} LIMIT 1"
                if not (row := connection.execute(query, key).fetchone()):
                    return
                key = row[: len(table.key_columns)]
                placeholders = ",".join("?" * len(key))
                condition = f"({','.join(table.key_columns)}) {operator} ({placeholders})"
                yield row
        except sqlite3.DatabaseError:
            pass
        yield None


def _is_valid(table: Table, row: Row) -> bool:
    try:
        table.decode(row)
    except (msgspec.DecodeError, ValueError, TypeError):
        return False
    return True

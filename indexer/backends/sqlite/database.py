"""One SQLite file: its connections, transactions, permissions and format version."""

import math
import os
import secrets
import sqlite3
import stat
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib import resources
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any
from weakref import WeakSet

from filelock import FileLock

from indexer.fork_safety import disconnect_before_fork
from indexer.store import FORMAT_VERSION
from newsstand.errors import StoreDamagedError, StoreUnavailableError, UnsupportedFormatError

Row = tuple[Any, ...]

_PARAMETER_BATCH_SIZE = 500  # even, so that no pair is split
_DELETE_BATCH_SIZE = 2000
_MIN_CACHE_PAGES, _MAX_CACHE_PAGES = 2000, 40_000
_FIRST_SCAN_BATCH_SIZE = 500
_DAMAGE_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_REMEDY_BY_NAME = {
    "facts": "run `newsstand restore` with the latest backup, which also keeps what is readable",
    "derived": "`newsstand serve` rebuilds it automatically, as does `newsstand restore`",
    "served": "`newsstand serve` repairs it automatically, as does `newsstand restore`",
}


class _Connection(sqlite3.Connection):
    """Unlike its base class, it supports weak references."""


class Database:
    def __init__(self, directory: Path, name: str, *, durable: bool = True) -> None:
        self.path = directory / f"{name}.db"
        self._synchronous = "FULL" if durable else "NORMAL"
        self._local, self._connections = threading.local(), WeakSet[_Connection]()
        disconnect_before_fork(self)
        self.is_new = False
        """Whether this instance created the schema."""
        self._damage_marker_path = directory / f"{name}.damaged"
        # A damaged file still opens, so that it can be diagnosed and repaired.
        # Enabling the write-ahead log from two processes at once fails instead of blocking.
        with (
            suppress(StoreDamagedError),
            self.translate_errors(),
            FileLock(directory / "setup.lock", mode=0o600),
        ):
            self._restrict_permissions()
            with self.open_connection() as connection:
                self._initialize_schema(connection, name)

    def disconnect(self) -> None:
        """Close the connections of all threads, none of which may be in use."""
        for connection in list(self._connections):
            connection.close()
        self._local = threading.local()

    def select(self, sql: str, *parameters: object) -> list[Row]:
        """Return all rows of a query."""
        try:
            return self._get_connection().execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._make_error(error) from error

    def select_in(self, sql: str, values: Collection[str], *parameters: object) -> list[Row]:
        """Return the rows of a query whose `IN (…)` expands to `values`, after `parameters`."""
        keys, rows = sorted(values), []  # Adjacent keys share index pages.
        # Every request runs this, and slicing is faster than `more_itertools.chunked`.
        for start in range(0, len(keys), _PARAMETER_BATCH_SIZE):
            batch = keys[start : start + _PARAMETER_BATCH_SIZE]
            rows += self.select(sql.replace("…", ",".join("?" * len(batch))), *parameters, *batch)
        return rows

    def select_for_pairs(self, sql: str, pairs: Collection[Row]) -> list[Row]:
        """Return the rows of a query whose `VALUES …` expands to `pairs`."""
        parameters, rows = list(chain.from_iterable(pairs)), []
        for start in range(0, len(parameters), _PARAMETER_BATCH_SIZE):
            batch = parameters[start : start + _PARAMETER_BATCH_SIZE]
            rows += self.select(sql.replace("…", ",".join(["(?,?)"] * (len(batch) // 2))), *batch)
        return rows

    def count_rows(self, table: str) -> int:
        """Return the number of rows in `table`."""
        return int(self.select(f"SELECT count(*) FROM {table}")[0][0])

    def get_content_id(self) -> int:
        """Return a random number that changes when the file is recreated or rebuilt."""
        return int(self.select("PRAGMA application_id")[0][0])

    def stream_rows(
        self,
        table: str,
        columns: str,
        key_columns: Sequence[str],
        condition: str = "1",
        *parameters: object,
        start: float = -math.inf,
        max_batch_size: int = _FIRST_SCAN_BATCH_SIZE,
    ) -> Iterator[Row]:
        """Yield rows sorted by the unique `key_columns`, the first of which is at least `start`.

        Each batch is a separate read. One snapshot would keep deleted rows in the files for as
        long as the consumer takes.
        """
        order, key_length = ",".join(key_columns), len(key_columns)
        bound, batch_size = f"{key_columns[0]} >= ?", _FIRST_SCAN_BATCH_SIZE
        last_key: Row = (start,)
        while True:
            rows = self.select(
                f"SELECT {order}, {columns} FROM {table} WHERE {bound} AND {condition} "
                f"ORDER BY {order} LIMIT {batch_size}",
                *last_key,
                *parameters,
            )
            yield from map(itemgetter(slice(key_length, None)), rows)
            if len(rows) < batch_size:
                return
            bound, last_key = f"({order}) > ({','.join('?' * key_length)})", rows[-1][:key_length]
            batch_size = min(2 * batch_size, max_batch_size)

    @contextmanager
    def transaction(self, row_count: int = 1) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a write transaction, with a cache sized for `row_count` rows."""
        try:
            with self._get_connection() as connection:
                # Every serving thread has a connection, so only a large write gets a large cache.
                # It also checkpoints later, so that the next write can overwrite the same pages.
                pages = min(_MIN_CACHE_PAGES + 4 * row_count, _MAX_CACHE_PAGES)
                connection.execute(f"PRAGMA cache_size = {pages}")
                connection.execute(f"PRAGMA wal_autocheckpoint = {pages}")
                connection.execute("BEGIN IMMEDIATE")
                self.require_undamaged()  # A repair could lose an acknowledged write.
                yield connection
        except sqlite3.Error as error:
            raise self._make_error(error) from error

    def execute(self, sql: str, *parameters: object) -> int:
        """Run one statement in a transaction, and return the number of rows changed."""
        with self.transaction() as connection:
            return connection.execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        """Run a statement for each of `rows`, in one transaction."""
        if rows:
            with self.transaction(len(rows)) as connection:
                connection.executemany(sql, rows)

    def delete_in_batches(self, table: str, condition: str, *parameters: object) -> int:
        """Delete in short transactions, to let other writers run. Return the row count."""
        deleted_count, last_row_id = 0, 0
        while row_ids := self.select(
            f"SELECT rowid FROM {table} NOT INDEXED WHERE rowid > ? AND {condition} "
            f"ORDER BY rowid LIMIT {_DELETE_BATCH_SIZE}",
            last_row_id,
            *parameters,
        ):
            self.execute_many(f"DELETE FROM {table} WHERE rowid = ?", row_ids)
            deleted_count, (last_row_id,) = deleted_count + len(row_ids), row_ids[-1]
        return deleted_count

    @contextmanager
    def open_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield a separate connection, and close it on exit."""
        with self.translate_errors(), closing(self._connect()) as connection:
            yield connection

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise SQLite and I/O errors as `StoreUnavailableError` or its subclass."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._make_error(error) from error

    def mark_damaged(self, cause: str) -> StoreDamagedError:
        """Make every process reject writes until a repair, and return the error to raise."""
        with suppress(OSError):  # On a full disk, the next error marks it.
            self._damage_marker_path.touch(0o600)
        return self._make_damage_error(f" ({cause})")

    def is_damaged(self) -> bool:
        """Return whether any process has called `mark_damaged` since the last repair."""
        return os.access(self._damage_marker_path, os.F_OK)

    def require_undamaged(self) -> None:
        """Raise `StoreDamagedError` if `is_damaged`."""
        if self.is_damaged():
            raise self._make_damage_error()

    def clear_damage_marker(self) -> None:
        """Accept writes again."""
        self._damage_marker_path.unlink(missing_ok=True)

    def _restrict_permissions(self) -> None:
        """Deny other users access, whatever the umask and the mode of the directory."""
        with suppress(FileExistsError):  # SQLite gives its other files the mode of this one.
            self.path.touch(0o600, exist_ok=False)
        for path in (Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm")):
            # Only a file's owner can change its mode; `doctor` reports what remains.
            with suppress(FileNotFoundError, PermissionError):
                if path.stat().st_mode & stat.S_IRWXO:
                    path.chmod(0o600)

    def _get_connection(self) -> sqlite3.Connection:
        thread_state: dict[str, sqlite3.Connection] = self._local.__dict__
        if "connection" not in thread_state:
            thread_state["connection"] = self._connect()
        return thread_state["connection"]

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path,
            timeout=15,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        self._connections.add(connection)
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync does not flush the drive.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA journal_size_limit = 200000000")
        return connection

    def _initialize_schema(self, connection: sqlite3.Connection, name: str) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise UnsupportedFormatError(
                f"{self.path} has format {version}, and this Newsstand reads up to "
                f"{FORMAT_VERSION}; upgrade Newsstand"
            )
        schema = resources.files(__package__).joinpath(f"{name}.sql").read_text("utf-8")
        if version:
            connection.executescript(schema)  # Creates the tables that later versions added.
        else:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(
                f"BEGIN; {schema}; PRAGMA user_version = {FORMAT_VERSION}; "
                f"PRAGMA application_id = {secrets.randbits(31)}; COMMIT"
            )
            self.is_new = True
            self.clear_damage_marker()

    def _make_error(self, error: Exception) -> StoreUnavailableError:
        error_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if error_code in _DAMAGE_ERROR_CODES or str(error).startswith("Could not decode to UTF-8"):
            # The rest of the message may quote stored data.
            return self.mark_damaged(str(error).partition(" with text ")[0])
        return StoreUnavailableError(f"{self.path}: {error}; check the disk and its free space")

    def _make_damage_error(self, detail: str = "") -> StoreDamagedError:
        remedy = _REMEDY_BY_NAME[self.path.stem]
        return StoreDamagedError(f"{self.path} is damaged{detail}; {remedy}")

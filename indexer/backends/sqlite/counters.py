"""Popularity counters, and the other tables of keyed rows that they are computed from."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from indexer.backends.sqlite.change_stream import TableChangeStream
from indexer.backends.sqlite.database import Database
from indexer.store import ChangePage, CounterStore, Fence

_RAISE_FENCE = (
    "INSERT INTO fences VALUES (?1, ?2) ON CONFLICT (writer) DO UPDATE SET token = ?2 "
    "WHERE token <= ?2"
)


class SqliteCounterStore(CounterStore):
    def __init__(self, database: Database, table: str, key_column: str = "key") -> None:
        self._db, self._table, self._key_column = database, table, key_column
        self._changes = TableChangeStream(database, table, database)

    def put_many(self, rows: Mapping[str, bytes], fence: Fence | None = None) -> None:
        now = time.time()
        with self._db.transaction(len(rows)) as connection:
            if fence is None or connection.execute(_RAISE_FENCE, fence).rowcount:
                connection.executemany(
                    f"REPLACE INTO {self._table} VALUES (NULL, ?, ?, ?)",
                    [(key, now, row) for key, row in rows.items()],
                )

    def get_many(self, keys: Collection[str]) -> dict[str, bytes]:
        query = f"SELECT {self._key_column}, row FROM {self._table} WHERE {self._key_column} IN (…)"
        return dict(self._db.select_in(query, keys))

    def get_changes(
        self, cursor: str, limit: int, groups: Collection[str] = ()
    ) -> ChangePage[tuple[str, bytes]]:
        page = self._changes.get_changes(f"{self._key_column}, row", cursor, limit, tuple)
        items = [item for item in page.items if not groups or item[0].partition(" ")[0] in groups]
        return replace(page, items=items)

    def get_latest_cursor(self) -> str:
        return self._changes.get_latest_cursor()

    def delete_expired(self, written_before: float) -> None:
        self._db.execute(f"DELETE FROM {self._table} WHERE written_at < ?", written_before)

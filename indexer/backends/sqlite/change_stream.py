"""Change streams, which are ordered by a table's `seq` column."""

import sys
from collections.abc import Callable
from typing import TypeVar

from indexer.backends.sqlite.database import Database, Row
from indexer.store import ChangePage

T = TypeVar("T")


class TableChangeStream:
    """A cursor says what has been derived, so it is valid only for one content of `derived_db`."""

    def __init__(self, database: Database, table: str, derived_db: Database) -> None:
        self._db, self._table, self._derived_db = database, table, derived_db

    def get_changes(
        self, columns: str, cursor: str, limit: int, parse: Callable[[Row], T], until: str = ""
    ) -> ChangePage[T]:
        """Return the page after `cursor`, or the first page if `cursor` is no longer valid."""
        content_id = self._derived_db.get_content_id()
        sequence_text, _, cursor_content_id = cursor.partition(":")
        is_restart = bool(cursor) and int(cursor_content_id or 0) != content_id
        sequence = 0 if is_restart else int(sequence_text or 0)
        rows = self._db.select(
            f"SELECT seq, {columns} FROM {self._table} WHERE seq > ? AND seq <= ? "
            "ORDER BY seq LIMIT ?",
            sequence,
            int(until.partition(":")[0] or sys.maxsize),
            limit,
        )
        next_cursor = f"{rows[-1][0] if rows else sequence}:{content_id}"
        items = [parse(row[1:]) for row in rows]
        return ChangePage(items, next_cursor, len(rows) == limit, is_restart)

    def get_latest_cursor(self) -> str:
        """Return the cursor at the end of the stream."""
        content_id = self._derived_db.get_content_id()
        ((sequence,),) = self._db.select(f"SELECT coalesce(max(seq), 0) FROM {self._table}")
        return f"{sequence}:{content_id}"

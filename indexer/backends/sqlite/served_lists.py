"""The logs of served lists and of sends."""

import math
from collections.abc import Collection, Iterator, Sequence

import msgspec

from indexer.backends.sqlite.database import Database
from indexer.store import ServedListStore
from newsstand.data.records import ServedList

_decode_served_list = msgspec.msgpack.Decoder(ServedList).decode


class SqliteServedListStore(ServedListStore):
    def __init__(self, database: Database, table: str) -> None:
        self._db, self._table = database, table

    def add_many(self, served_lists: Sequence[ServedList]) -> None:
        rows = [
            (served.user_id, served.time, msgspec.msgpack.encode(served)) for served in served_lists
        ]
        self._db.execute_many(f"INSERT INTO {self._table} VALUES (NULL, ?, ?, ?)", rows)

    def scan(self, since: float = 0, user_id: str | None = None) -> Iterator[ServedList]:
        condition = () if user_id is None else ("user_id = ?", user_id)
        rows = self._db.stream_rows(self._table, "record", ("time", "seq"), *condition, start=since)
        return (_decode_served_list(record) for (record,) in rows)

    def get_by_users(self, user_ids: Collection[str]) -> list[ServedList]:
        rows = self._db.select_in(
            f"SELECT time, seq, record FROM {self._table} WHERE user_id IN (…)", set(user_ids)
        )
        return [_decode_served_list(record) for _, _, record in sorted(rows)]

    def trim(self, before: float, max_count: int) -> None:
        newest_excess = self._db.select(
            f"SELECT time FROM {self._table} ORDER BY time DESC LIMIT 1 OFFSET ?", max_count
        )
        cutoff = newest_excess[0][0] if newest_excess else -math.inf
        self._db.delete_in_batches(self._table, "(time < ? OR time <= ?)", before, cutoff)

    def count(self) -> int:
        return self._db.count_rows(self._table)

    def copy_to_user(self, user_id: str, target_user_id: str) -> None:
        """Append a copy of each of the user's lists under `target_user_id`."""
        self.add_many(
            [
                msgspec.structs.replace(served, user_id=target_user_id)
                for served in self.scan(user_id=user_id)
            ]
        )

    def delete_by_user(self, user_id: str, until: float) -> None:
        """Delete the user's lists with `time <= until`."""
        self._db.execute(
            f"DELETE FROM {self._table} WHERE user_id = ? AND +time <= ?", user_id, until
        )

"""Popularity counters, and the other indices of keyed rows that they are computed from."""

import time
from base64 import b64decode
from collections.abc import Collection, Mapping

from indexer.backends.search import change_stream
from indexer.backends.search.index import BulkOperation, Index
from indexer.backends.search.queries import Json, range_query, terms_query
from indexer.store import ChangePage, CounterStore, Fence


class SearchCounterStore(CounterStore):
    def __init__(self, index: Index, key_field: str = "key") -> None:
        self._index, self._key_field = index, key_field

    def put_many(self, rows: Mapping[str, bytes], fence: Fence | None = None) -> None:
        now, token = time.time(), fence.token if fence else None
        self._index.write(
            [
                BulkOperation(
                    key, self._serialize_key(key) | {"written_at": now, "row": row}, revision=token
                )
                for key, row in rows.items()
            ]
        )

    def get_many(self, keys: Collection[str]) -> dict[str, bytes]:
        return dict(self._parse_row(source) for source, _ in self._index.get_many(keys).values())

    def get_changes(
        self, cursor: str, limit: int, groups: Collection[str] = ()
    ) -> ChangePage[tuple[str, bytes]]:
        conditions = [terms_query("group", groups)] if groups else []
        reader = change_stream.ChangeReader(self._index)
        return reader.get_changes(cursor, limit, self._parse_row, conditions)

    def get_latest_cursor(self) -> str:
        return change_stream.get_latest_cursor(self._index)

    def delete_expired(self, written_before: float) -> None:
        self._index.delete_by_query(range_query("written_at", "lt", written_before))

    def _serialize_key(self, key: str) -> Json:
        """The index `counters` has its own key field, and no groups."""
        group = {"group": key.partition(" ")[0]} if self._key_field == "key" else {}
        return {self._key_field: key, **group}

    def _parse_row(self, source: Json) -> tuple[str, bytes]:
        return source[self._key_field], b64decode(source["row"])

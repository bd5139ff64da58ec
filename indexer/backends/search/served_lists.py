"""The logs of served lists and of sends."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import msgspec
from more_itertools import last

from indexer.backends.search.index import BulkOperation, Index, make_timestamp_field
from indexer.backends.search.queries import Json, all_of, range_query, terms_query
from indexer.store import ServedListStore
from newsstand.data.records import ServedList

_SORT_BY_TIME = ["@timestamp", "time", "entry"]


class SearchServedListStore(ServedListStore):
    def __init__(self, index: Index) -> None:
        self._index = index

    def add_many(self, served_lists: Sequence[ServedList]) -> None:
        sources = [
            {
                **make_timestamp_field(served.time),
                "entry": secrets.token_hex(8),
                **msgspec.to_builtins(served),
            }
            for served in served_lists
        ]
        self._index.write([BulkOperation(source["entry"], source) for source in sources])

    def scan(self, since: float = 0, user_id: str | None = None) -> Iterator[ServedList]:
        user_filter = [] if user_id is None else [terms_query("user_id", [user_id])]
        return self._scan_matches(all_of(range_query("time", "gte", since), *user_filter))

    def get_by_users(self, user_ids: Collection[str]) -> list[ServedList]:
        return list(self._scan_matches(all_of(terms_query("user_id", user_ids))))

    def trim(self, before: float, max_count: int) -> None:
        self._index.delete_by_query(range_query("time", "lt", before))
        excess_count = max(self.count() - max_count, 0)
        excess = islice(self._index.scan(all_of(), _SORT_BY_TIME, fields=["time"]), excess_count)
        if newest := last(excess, None):
            self._index.delete_by_query(range_query("time", "lte", newest["_source"]["time"]))

    def count(self) -> int:
        return self._index.count()

    def _scan_matches(self, query: Json) -> Iterator[ServedList]:
        hits = self._index.scan(query, _SORT_BY_TIME)
        return (msgspec.convert(hit["_source"], ServedList) for hit in hits)

"""Summing the partitions' partial counters into the rows that serving processes read."""

from collections import OrderedDict
from collections.abc import Collection, Mapping

from more_itertools import chunked, map_reduce

from indexer.repositories.counter_state import get_writers
from indexer.store import Fence, Store
from newsstand.counters.partial_counters import sum_partials
from newsstand.counters.table import PackedCounters
from newsstand.data.partitions import Partition
from workers.jobs.partition_counters import PartitionCounters, make_row_key
from workers.jobs.write_throttle import WriteThrottle

_ROW_BATCH_SIZE, _ARTICLE_BATCH_SIZE = 20_000, 1000
_MAX_CACHED_ROWS = 100_000


class CounterSummer:
    """Articles are divided among the partitions by their hash, and each partition sums its own.

    An instance must not outlive a takeover of a partition, which leaves its cache outdated.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.throttle = WriteThrottle(rows_per_second=200, max_pause_seconds=5)
        self._terms_by_id: OrderedDict[str, dict[str, bytes]] = OrderedDict()
        """An LRU cache: by article id, all of the article's partial rows by key."""

    def refresh(
        self, counters: Collection[PartitionCounters], fences: Mapping[Partition, Fence]
    ) -> None:
        """Sum the changed articles. The stored sums stay in use until every partition has rows."""
        partitions, published = self._store.partitions, get_writers(self._store).published
        if any(published.get(number) != total for number, total in partitions):
            return
        article_count = 0
        for cursor, group in map_reduce(counters, lambda one: one.progress.sum_cursor).items():
            fences_by_name = {str(one.partition): fences[one.partition] for one in group}
            cursor, changed_count = self._sum_changes(cursor, fences_by_name)
            article_count += changed_count
            for one in group:
                one.progress.sum_cursor = cursor
        # Scaled to the whole site, so that the pause does not depend on the number of workers.
        self.throttle.record_write(article_count * len(partitions) // len(counters))

    def _sum_changes(self, cursor: str, fences: Mapping[str, Fence]) -> tuple[str, int]:
        """Return the new cursor and the article count. `fences` is keyed by `str(partition)`."""
        has_more, owners_by_id = True, {}
        while has_more:
            changes = self._store.partial_counters.get_changes(cursor, _ROW_BATCH_SIZE, fences)
            for key, row in changes.items:
                owner, _, id = key.split(" ", 2)
                owners_by_id[id] = owner
                if id in self._terms_by_id:
                    self._terms_by_id[id][key] = row
            cursor, has_more = changes.cursor, changes.has_more
        latest_rows = dict(changes.items)
        for owner, article_ids in map_reduce(owners_by_id, owners_by_id.__getitem__).items():
            for batch in chunked(article_ids, _ARTICLE_BATCH_SIZE):
                self._store.counters.put_many(self._sum_articles(batch, latest_rows), fences[owner])
        return cursor, len(owners_by_id)

    def _sum_articles(self, article_ids: list[str], latest_rows: PackedCounters) -> PackedCounters:
        partitions, cache = self._store.partitions, self._terms_by_id
        keys_by_id = {
            id: [make_row_key(one, id) for one in partitions]
            for id in article_ids
            if id not in cache
        }
        uncached_keys = [key for keys in keys_by_id.values() for key in keys]
        rows = {key: latest_rows[key] for key in uncached_keys if key in latest_rows}
        rows |= self._store.partial_counters.get_many(
            [key for key in uncached_keys if key not in rows]
        )
        terms_by_id = {}
        for id in article_ids:
            if id not in cache:
                cache[id] = {key: rows[key] for key in keys_by_id[id] if key in rows}
            cache.move_to_end(id)
            if cache[id]:
                terms_by_id[id] = [row for _, row in sorted(cache[id].items())]
        while len(cache) * len(partitions) > _MAX_CACHED_ROWS:
            cache.popitem(last=False)
        return sum_partials(terms_by_id) if terms_by_id else {}

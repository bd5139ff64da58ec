"""Events.

An event is written to its user's buffer first and to the log last. Only the log marks it as
stored, so a retry after a crash repeats the earlier steps, each of which is idempotent.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import TypeVar

from more_itertools import chunked, map_reduce, unique_everseen

from indexer.backends.search import change_stream
from indexer.backends.search.articles import SearchArticleStore
from indexer.backends.search.event_buffer import EventBufferIndex, RecentEventBuffer
from indexer.backends.search.event_log import EventLog, LogEntry, parse_event, partition_query
from indexer.backends.search.index import PAGE_SIZE, BulkOperation, Index, get_hits
from indexer.backends.search.queries import Json, all_of, none_of, range_query, terms_query
from indexer.store import ChangePage, EventStore
from newsstand.data.partitions import ALL_USERS, Partition, filter_by_partitions, group_by_partition
from newsstand.data.records import Event, event_sort_key

T = TypeVar("T")


class SearchEventStore(EventStore):
    def __init__(
        self,
        log: EventLog,
        buffers: EventBufferIndex,
        all_states: Index,
        articles: SearchArticleStore,
    ) -> None:
        self._log, self._buffers = log, buffers
        self._all_states, self._articles = all_states, articles

    def add_many(self, events: Sequence[Event], *, is_live: bool = False) -> int:
        unique_events = unique_everseen(events, key=attrgetter("id"))
        entries, buffers = self._buffers.append_events(unique_events, skip_logged=True)
        if not is_live:
            self._articles.update_first_event_times(entry.event for entry in entries)
        conflicts = self._log.put_entries(entries)
        for entry in conflicts:
            self._remove_if_id_conflict(entry)
        self._buffers.trim_buffers(buffers, {entry.event.id for entry in entries})
        return len(entries) - len(conflicts)

    def get_many(self, ids: Collection[str]) -> dict[str, Event]:
        return self._log.get_events(ids)

    def replace_many(self, events: Sequence[Event], *, is_live: bool = False) -> None:
        entries, buffers = self._buffers.append_events(events, skip_logged=False)
        if not is_live:
            self._articles.update_first_event_times(events)
        self._log.put_entries(entries, replace=True)
        self._buffers.trim_buffers(buffers, {event.id for event in events})

    def get_latest(self, limit: int) -> list[Event]:
        self._log.refresh()
        response = self._log.search({"sort": [{"@timestamp": "desc"}], "size": limit})
        return [parse_event(hit["_source"]) for hit in get_hits(response)]

    def get_by_user(self, user_ids: Collection[str]) -> dict[str, list[Event]]:
        buffers = [
            RecentEventBuffer.from_source(source)
            for source, _ in self._buffers.get_many(user_ids).values()
        ]
        return {
            id: sorted(events, key=event_sort_key)
            for id, events in self._buffers.get_events_after(buffers, {}).items()
            if events
        }

    def scan(
        self,
        since: float = 0,
        until: float | None = None,
        partitions: Collection[Partition] = (ALL_USERS,),
    ) -> Iterator[Event]:
        end = math.inf if until is None else until
        time_range = range_query("time", "gte", since), range_query("time", "lt", end)
        entries = self._log.scan_entries(all_of(*time_range, partition_query(*partitions)))
        return filter_by_partitions((entry.event for entry in entries), partitions)

    def get_time_range(self) -> tuple[float, float] | None:
        self._log.refresh()
        stats = self._log.aggregate({"stats": {"field": "time"}})
        return (stats["min"], stats["max"]) if stats.get("count") else None

    def get_changes(self, cursor: str, limit: int) -> ChangePage[Event]:
        return change_stream.get_changes(self._log, cursor, limit, parse_event)

    def get_partition_changes(
        self, cursors: Mapping[Partition, str], limit: int, until: str = ""
    ) -> dict[Partition, ChangePage[Event]]:
        return self._get_pages(cursors, limit, parse_event, until=until)

    def get_user_changes(
        self, cursors: Mapping[Partition, str], limit: int
    ) -> dict[Partition, ChangePage[str]]:
        return self._get_pages(cursors, limit, itemgetter("user_id"), ["user_id"])

    def get_latest_cursor(self) -> str:
        return change_stream.get_latest_cursor(self._log)

    def get_active_users(self, since: float, partition: Partition = ALL_USERS) -> list[str]:
        query = all_of(range_query("time", "gte", since), partition_query(partition))
        return list(filter(partition.has_user, self._log.scan_distinct("user_id", query)))

    def get_users_by_article(self, article_ids: Collection[str]) -> set[str]:
        queries = (
            all_of(terms_query("article_ids", batch), none_of(terms_query("type", ["impression"])))
            for batch in chunked(article_ids, PAGE_SIZE)
        )
        return {id for query in queries for id in self._log.scan_distinct("user_id", query)}

    def delete_expired(self, received_before: float) -> int:
        def remove_expired(buffer: RecentEventBuffer) -> None:
            buffer.remove_if(lambda entry: entry.event.received_at < received_before)

        hits = self._buffers.scan(
            range_query("first_received_at", "lt", received_before), ["user_id"], fields=["user_id"]
        )
        for user_ids in chunked((hit["sort"][0] for hit in hits), PAGE_SIZE):
            deletions = [
                BulkOperation(id, None, version)
                for id, (source, version) in self._buffers.get_many(
                    user_ids, ["last_received_at"]
                ).items()
                if source["last_received_at"] < received_before
            ]
            # Delete states first: they are located through buffers, so a crash would orphan them.
            self._all_states.delete_by_query(
                terms_query("user_id", (deletion.id for deletion in deletions))
            )
            self._buffers.write(deletions)
            self._buffers.update_buffers(user_ids, remove_expired)
        return self._log.delete_expired(received_before)

    def count(self) -> int:
        return self._log.count()

    def _get_pages(
        self,
        cursors: Mapping[Partition, str],
        limit: int,
        parse: Callable[[Json], T],
        fields: Sequence[str] = (),
        until: str = "",
    ) -> dict[Partition, ChangePage[T]]:
        """Partitions at the same cursor share a search, as a worker's usually are."""
        reader, pages = change_stream.ChangeReader(self._log, until), {}
        for cursor, partitions in map_reduce(cursors, cursors.__getitem__).items():
            page = reader.get_changes(cursor, limit, dict, [partition_query(*partitions)], fields)
            groups = group_by_partition(page.items, partitions, itemgetter("user_id"))
            for partition, sources in groups.items():
                pages[partition] = ChangePage(list(map(parse, sources)), page.cursor, page.has_more)
        return pages

    def _remove_if_id_conflict(self, entry: LogEntry) -> None:
        """Remove `entry` from its buffer if another user's event was logged under the same id."""
        logged, user_id = self._log.get_entry(entry.event), entry.event.user_id
        if logged and logged.event.user_id != user_id:
            self._buffers.update_buffers(
                [user_id], lambda buffer: buffer.remove_if(lambda other: other == entry)
            )

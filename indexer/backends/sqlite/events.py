"""Events."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import TypeVar

import msgspec
from more_itertools import map_reduce

from indexer.backends.first_event_times import FirstEventTimeCache
from indexer.backends.sqlite.articles import SqliteArticleStore
from indexer.backends.sqlite.change_stream import TableChangeStream
from indexer.backends.sqlite.database import Database, Row
from indexer.store import ChangePage, EventStore
from newsstand.data.partitions import ALL_USERS, Partition, filter_by_partitions, group_by_partition
from newsstand.data.records import Event, event_sort_key

T = TypeVar("T")

EVENT_COLUMNS = (
    "id, type, user_id, time, articles, request_id, dwell_seconds, ordered, backfill, received_at"
)
_SCAN_BATCH_SIZE = 8000
"""Large, because each batch sorts all the events that share the time of its first one."""

_decode_ids = msgspec.json.Decoder(tuple[str, ...]).decode


class SqliteEventStore(EventStore):
    def __init__(
        self, primary_db: Database, derived_db: Database, articles: SqliteArticleStore
    ) -> None:
        self._db, self._derived_db, self._articles = primary_db, derived_db, articles
        self._changes = TableChangeStream(primary_db, "events", derived_db)
        self._first_event_times = FirstEventTimeCache()

    def add_many(self, events: Sequence[Event], *, is_live: bool = False) -> int:
        if not events:
            return 0
        rows = [_serialize_event(event) for event in events]
        earlier_times = self._first_event_times.get_earlier_times(() if is_live else events)
        with self._db.transaction(len(rows)) as connection:
            added_count = connection.executemany(
                f"INSERT OR IGNORE INTO events ({EVENT_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?,?)", rows
            ).rowcount
            if not added_count:
                return 0
            self._articles.update_first_event_times(connection, earlier_times)
        self._first_event_times.update(earlier_times)
        return added_count

    def get_many(self, ids: Collection[str]) -> dict[str, Event]:
        rows = self._db.select_in(f"SELECT {EVENT_COLUMNS} FROM events WHERE id IN (…)", ids)
        return {event.id: event for event in map(parse_event, rows)}

    def replace_many(self, events: Sequence[Event], *, is_live: bool = False) -> None:
        earlier_times = self._first_event_times.get_earlier_times(() if is_live else events)
        with self._db.transaction(len(events)) as connection:
            connection.executemany(
                f"REPLACE INTO events ({EVENT_COLUMNS}) "
                f"SELECT {EVENT_COLUMNS.replace('articles', '?2')} FROM events "
                "WHERE id = ?1 AND articles != ?2",
                [(event.id, _serialize_event(event)[4]) for event in events],
            )
            self._articles.update_first_event_times(connection, earlier_times)

    def get_latest(self, limit: int) -> list[Event]:
        query = f"SELECT {EVENT_COLUMNS} FROM events ORDER BY time DESC LIMIT ?"
        return list(map(parse_event, self._db.select(query, limit)))

    def get_by_user(self, user_ids: Collection[str]) -> dict[str, list[Event]]:
        rows = self._db.select_in(
            f"SELECT {EVENT_COLUMNS} FROM events WHERE user_id IN (…)", set(user_ids)
        )
        return dict(
            map_reduce(sorted(map(parse_event, rows), key=event_sort_key), attrgetter("user_id"))
        )

    def scan(
        self,
        since: float = 0,
        until: float | None = None,
        partitions: Collection[Partition] = (ALL_USERS,),
    ) -> Iterator[Event]:
        rows = self._db.stream_rows(
            "events",
            EVENT_COLUMNS,
            ("time", "id"),
            "time < ?",
            math.inf if until is None else until,
            start=since,
            max_batch_size=_SCAN_BATCH_SIZE,
        )
        return filter_by_partitions(map(parse_event, rows), partitions)

    def get_time_range(self) -> tuple[float, float] | None:
        ((first, last),) = self._db.select(
            "SELECT (SELECT min(time) FROM events), (SELECT max(time) FROM events)"
        )
        return None if first is None else (first, last)

    def get_changes(self, cursor: str, limit: int) -> ChangePage[Event]:
        return self._changes.get_changes(EVENT_COLUMNS, cursor, limit, parse_event)

    def get_partition_changes(
        self, cursors: Mapping[Partition, str], limit: int, until: str = ""
    ) -> dict[Partition, ChangePage[Event]]:
        get_changes = partial(
            self._changes.get_changes, EVENT_COLUMNS, limit=limit, parse=parse_event, until=until
        )
        return _get_pages(cursors, get_changes, attrgetter("user_id"))

    def get_user_changes(
        self, cursors: Mapping[Partition, str], limit: int
    ) -> dict[Partition, ChangePage[str]]:
        get_changes = partial(
            self._changes.get_changes, "user_id", limit=limit, parse=itemgetter(0)
        )
        return _get_pages(cursors, get_changes, str)

    def get_latest_cursor(self) -> str:
        return self._changes.get_latest_cursor()

    def get_active_users(self, since: float, partition: Partition = ALL_USERS) -> list[str]:
        # Ordered by time for locality: concurrent users share table pages and articles.
        rows = self._db.stream_rows(
            "events", "user_id", ("time", "seq"), start=since, max_batch_size=_SCAN_BATCH_SIZE
        )
        return list(filter(partition.has_user, dict.fromkeys(user_id for (user_id,) in rows)))

    def get_users_by_article(self, article_ids: Collection[str]) -> set[str]:
        rows = self._db.select_in(
            "WITH RECURSIVE blocks(block) AS (SELECT (SELECT min(seq) FROM events) >> 18 UNION ALL "
            "SELECT block + 1 FROM blocks WHERE block < (SELECT max(seq) FROM events) >> 18) "
            "SELECT user_id FROM blocks CROSS JOIN events ON seq >> 18 = block "
            "WHERE type != 'impression' AND articles IN (…)",
            article_ids,
        )
        return {user_id for (user_id,) in rows}

    def delete_expired(self, received_before: float) -> int:
        # Delete states first: they are located through events, so a crash would orphan them.
        inactive_users = self._db.select(
            "SELECT user_id FROM events WHERE user_id IN "
            "(SELECT user_id FROM events WHERE received_at < ?1) "
            "GROUP BY user_id HAVING max(received_at) < ?1",
            received_before,
        )
        self._derived_db.execute_many("DELETE FROM states WHERE user_id = ?", inactive_users)
        return self._db.delete_in_batches("events", "received_at < ?", received_before)

    def count(self) -> int:
        return self._db.count_rows("events")


def _get_pages(
    cursors: Mapping[Partition, str],
    get_changes: Callable[[str], ChangePage[T]],
    get_user_id: Callable[[T], str],
) -> dict[Partition, ChangePage[T]]:
    pages = {}
    for partition, cursor in cursors.items():
        page = get_changes(cursor)
        items = group_by_partition(page.items, [partition], get_user_id)[partition]
        pages[partition] = replace(page, items=items)
    return pages


def _serialize_event(event: Event) -> Row:
    id, type, user_id, time, ids, *other_fields = msgspec.structs.astuple(event)
    articles = msgspec.json.encode(ids).decode() if type == "impression" else "".join(ids)
    return id, type, user_id, time, articles, *other_fields


def parse_event(row: Row) -> Event:
    """Return the event in a row of `EVENT_COLUMNS`."""
    id, type, user_id, time, articles, request_id, dwell, ordered, backfill, received_at = row
    ids = _decode_ids(articles) if type == "impression" else (articles,) if articles else ()
    return Event(
        id, type, user_id, time, ids, request_id, dwell, bool(ordered), bool(backfill), received_at
    )

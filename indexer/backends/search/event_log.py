"""The event log: an index for each month of arrival, so that retention can drop whole ones."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import msgspec
from more_itertools import chunked, map_reduce

from indexer.backends.search.index import (
    BulkOperation,
    Index,
    get_from_indices,
    make_timestamp_field,
)
from indexer.backends.search.queries import Json, all_of, any_of, none_of, range_query, terms_query
from indexer.backends.search.transport import SearchTransport
from newsstand.data.partitions import Partition, compute_user_bucket
from newsstand.data.records import Event

_BUCKET_FIELD = "user_bucket"
_USER_BATCH_SIZE = 200  # three clauses per user; a query may have 1,024
_MONTH_PATTERN = re.compile(r"-events-(\d{4}-\d\d)-v\d+$")


class LogEntry(NamedTuple):
    sequence: int
    """The event's position among its user's events, in arrival order."""
    event: Event


class EventLog(Index):
    """All months. The inherited search methods span them."""

    def __init__(self, transport: SearchTransport) -> None:
        super().__init__(transport, "events-*")
        self._update_mapping_once = cache(
            lambda month: self._get_month_index(month).update_mapping(_BUCKET_FIELD)
        )

    def get_existing_ids(self, ids: Collection[str]) -> set[str]:
        """Return the `ids` that are in any month's index, in real time."""
        return set(self._get_sources(ids, ["sequence"]))

    def get_events(self, ids: Collection[str]) -> dict[str, Event]:
        """Return the events by id from any month's index, in real time."""
        return {id: parse_event(source) for id, source in self._get_sources(ids).items()}

    def _get_sources(self, ids: Collection[str], fields: Sequence[str] = ()) -> dict[str, Json]:
        indices = [self._get_month_index(month) for month in self._list_months()] if ids else []
        return {
            id: document.source
            for documents in get_from_indices(indices, ids, fields)
            for id, document in documents.items()
        }

    def put_entries(self, entries: Iterable[LogEntry], *, replace: bool = False) -> list[LogEntry]:
        """Write `entries`, and return those that were rejected because their event id exists."""
        conflicts = []
        for month, batch in map_reduce(
            entries, lambda entry: _format_month(entry.event.received_at)
        ).items():
            operations = [
                BulkOperation(entry.event.id, _serialize_entry(entry), None if replace else "")
                for entry in batch
            ]
            self._update_mapping_once(month)
            applied = self._get_month_index(month).write(operations)
            conflicts += [
                entry for entry, is_applied in zip(batch, applied, strict=True) if not is_applied
            ]
        return conflicts

    def get_entry(self, event: Event) -> LogEntry | None:
        """Return the entry stored under the id of `event` in its month's index, if any."""
        document = (
            self._get_month_index(_format_month(event.received_at))
            .get_many([event.id])
            .get(event.id)
        )
        return _parse_entry(document.source) if document else None

    def scan_entries(self, query: Json, *, refresh: bool = True) -> Iterator[LogEntry]:
        """Yield the entries that match `query`, sorted by event time and id."""
        # Sort by the date field first: both engines can skip on it, which keeps a long scan linear.
        hits = self.scan(query, ["@timestamp", "time", "id"], refresh=refresh)
        return (_parse_entry(hit["_source"]) for hit in hits)

    def scan_ranges(self, ranges: Mapping[str, tuple[int, int]]) -> Iterator[LogEntry]:
        """Yield the entries with `start < sequence <= end`, given (start, end) by user id."""
        if ranges:
            self.refresh()
        for batch in chunked(ranges.items(), _USER_BATCH_SIZE):
            queries = (
                all_of(
                    terms_query("user_id", [id]), {"range": {"sequence": {"gt": start, "lte": end}}}
                )
                for id, (start, end) in batch
            )
            yield from self.scan_entries(any_of(*queries), refresh=False)

    def delete_expired(self, received_before: float) -> int:
        """Delete the events received before `received_before`, and return their number."""
        deleted_count = 0
        for month in self._list_months():
            if math.isfinite(received_before) and month < _format_month(max(received_before, 0)):
                deleted_count += self._get_month_index(month).count()
                self._get_month_index(month).drop()
        return deleted_count + self.delete_by_query(
            range_query("received_at", "lt", received_before)
        )

    def _list_months(self) -> list[str]:
        names = self.transport.request("GET", f"/{self.alias}/_alias")
        return [match[1] for name in names if (match := _MONTH_PATTERN.search(name))]

    def _get_month_index(self, month: str) -> Index:
        return Index(self.transport, f"events-{month}", "events")


def partition_query(*partitions: Partition) -> Json:
    """Return a query for the events of `partitions`, and those that have no bucket.

    Earlier versions stored no bucket, so the caller must filter the results by user id.
    """
    ranges = (
        {"range": {_BUCKET_FIELD: {"gte": partition.buckets.start, "lt": partition.buckets.stop}}}
        for partition in partitions
    )
    return any_of(*ranges, none_of({"exists": {"field": _BUCKET_FIELD}}))


def parse_event(source: Json) -> Event:
    """Return the event in a log document's `_source`."""
    return msgspec.convert(source, Event)


def _parse_entry(source: Json) -> LogEntry:
    return LogEntry(source["sequence"], parse_event(source))


def _serialize_entry(entry: LogEntry) -> Json:
    return {
        **make_timestamp_field(entry.event.time),
        **msgspec.to_builtins(entry.event),
        "received_at": entry.event.received_at,
        "sequence": entry.sequence,
        _BUCKET_FIELD: compute_user_bucket(entry.event.user_id),
    }


def _format_month(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()[:7]

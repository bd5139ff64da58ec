"""One partition's aggregator, with its positions in the change streams and its checkpoint."""

import logging
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from indexer.repositories.counter_state import UserRemoval, decode_removal
from indexer.store import Fence, Store
from newsstand.counters.aggregator import AggregatorState, CounterAggregator
from newsstand.counters.table import COUNTER_WINDOW_SECONDS
from newsstand.data.partitions import BUCKET_COUNT, Partition, find_partition
from newsstand.data.records import Event, event_sort_key
from newsstand.timestamps import DAY, HOUR
from workers.jobs.write_throttle import WriteThrottle

_CHECKPOINT_INTERVAL_SECONDS = HOUR
_MIN_EVENTS_PER_CHECKPOINT, _CHECKPOINT_BYTES_PER_EVENT = 40_000, 1000
"""A checkpoint is due after this many events, or more if writing it costs more per event."""
EVENT_BATCH_SIZE, REMOVAL_BATCH_SIZE, _ARTICLE_BATCH_SIZE = 20_000, 1000, 1000
_LATE_SECONDS, _MAX_LATE_FRACTION = 2 * HOUR, 0.05

logger = logging.getLogger(__name__)


class Progress(Struct):
    """What an aggregator has counted."""

    event_cursor: str
    removal_cursor: str
    article_cursor: str
    window_start: float
    """The earliest event time that its initial scan covered."""
    clock_time: float
    """The latest time that the clock has shown since."""
    sum_cursor: str = ""
    """The position in `Store.partial_counters` up to which its articles have been summed."""
    latest_event_time: float = 0.0
    event_count: int = 0
    late_event_count: int = 0
    """Imported events that were counted after later ones, whose trust they would have raised."""
    is_incomplete: bool = False
    """Whether it rejected an id that has since become an article."""

    @classmethod
    def from_store(cls, store: Store) -> "Progress":
        """Return the progress of a scan that starts now."""
        streams, now = (store.events, store.counter_removals, store.articles), time.time()
        event_cursor, removal_cursor, article_cursor = (
            stream.get_latest_cursor() for stream in streams
        )
        return cls(event_cursor, removal_cursor, article_cursor, get_window(now)[0], now)


class _Checkpoint(Struct):
    partition: Partition
    progress: Progress
    state: AggregatorState


def get_window(now: float) -> tuple[float, float]:
    """Return the range of event times that count. Later ones are from a wrong clock."""
    return now - COUNTER_WINDOW_SECONDS, now + 2 * DAY


def get_writer_name(partition: Partition) -> str:
    """Return the name of the partition's fence and checkpoint, for any number of partitions."""
    return f"counters-{partition.number}"


def make_row_key(partition: Partition, article_id: str) -> str:
    """Return a key of `Store.partial_counters`. Its group is the partition that sums it."""
    return f"{find_partition(article_id, partition.total)} {partition.number} {article_id}"


def _make_progress_key(partition: Partition) -> str:
    """Return the key in `Store.partial_counters` of the `Progress` that the rows reflect."""
    return f"progress {partition}"


def delete_unused_checkpoints(store: Store) -> None:
    """Delete the checkpoints of partitions that no longer exist, which no erasure would reach."""
    for name in store.blobs.get_names() - set(map(get_writer_name, store.partitions)):
        store.blobs.delete(name)


class PartitionCounters:
    """Empty until it is given the events that precede `progress`."""

    def __init__(self, store: Store, partition: Partition, progress: Progress) -> None:
        self.partition, self.progress = partition, progress
        self.has_unsaved_erasure = False
        self.throttle = WriteThrottle(rows_per_second=100, max_pause_seconds=10)
        self._store = store
        self.aggregator = self._create_aggregator()
        self._saved_time = 0.0
        self._next_checkpoint_count = 0

    @classmethod
    def load(cls, store: Store, partition: Partition) -> "PartitionCounters | None":
        """Resume from the partition's checkpoint. Return None if it is missing or unusable."""
        if (data := store.blobs.get(get_writer_name(partition))) is None:
            return None
        try:
            checkpoint = msgspec.msgpack.decode(zlib.decompress(data), type=_Checkpoint)
        except (zlib.error, msgspec.DecodeError) as error:
            logger.warning("Rebuilding the unreadable counter checkpoint %s: %s", partition, error)
            return None
        counters = cls(store, partition, checkpoint.progress)
        if (
            checkpoint.partition != partition
            or checkpoint.state.layout != counters.aggregator.get_layout()
            or checkpoint.progress.clock_time < get_window(time.time())[0]
        ):
            return None
        counters._load_state(checkpoint.state, len(data))
        counters._advance_to_published()
        return counters

    def publish(self, fence: Fence) -> None:
        """Store the changed rows. Those of a sole partition are already the sum."""
        row_count = 0
        for rows in self.aggregator.iter_changed_rows(self.partition.total):
            if self.partition.total == 1:
                self._store.counters.put_many(rows, fence)
            else:
                partial_rows = {make_row_key(self.partition, id): row for id, row in rows.items()}
                self._store.partial_counters.put_many(partial_rows, fence)
            row_count += len(rows)
        self.throttle.record_write(row_count)
        if row_count:
            progress_row = {_make_progress_key(self.partition): msgspec.json.encode(self.progress)}
            self._store.partial_counters.put_many(progress_row, fence)

    def save(self, version: int) -> None:
        """Write the checkpoint, and free what has expired. All changed rows must be stored."""
        # State expires by event time, so that a delayed import still finds that of earlier events.
        now = time.time()
        state = self.aggregator.get_state(
            min(max(self.progress.latest_event_time, now - COUNTER_WINDOW_SECONDS), now)
        )
        checkpoint = _Checkpoint(self.partition, self.progress, state)
        data = zlib.compress(msgspec.msgpack.encode(checkpoint), level=1)
        self._store.blobs.put(get_writer_name(self.partition), version, data)
        self._load_state(state, len(data))

    def is_checkpoint_due(self) -> bool:
        """Return whether the checkpoint is old, or resuming from it would read many events."""
        return (
            self.progress.event_count >= self._next_checkpoint_count
            or self.progress.clock_time - self._saved_time > _CHECKPOINT_INTERVAL_SECONDS
        )

    def add_events(self, events: Sequence[Event]) -> None:
        """Count those of `events` that are within the window."""
        progress, now = self.progress, time.time()
        since, until = get_window(now)
        # Sorted because a user's trust depends on their earlier events.
        events = sorted(
            (event for event in events if since <= event.time < until), key=event_sort_key
        )
        self.aggregator.add_events(events)
        progress.clock_time = max(progress.clock_time, now)
        progress.event_count += len(events)
        progress.late_event_count += sum(
            min(event.received_at, progress.latest_event_time) - event.time > _LATE_SECONDS
            for event in events
        )
        if events:
            progress.latest_event_time = max(progress.latest_event_time, events[-1].time)

    def remove_users(self, removals: Iterable[UserRemoval]) -> None:
        """Apply those of `removals` that are for users of this partition."""
        for removal in removals:
            if self._has_user(removal):
                self.aggregator.remove_user(removal.user_hash, removal.until)
                self.has_unsaved_erasure |= removal.is_erasure

    def is_rebuild_due(self) -> bool:
        """Return whether a scan in time order would give noticeably different counts."""
        progress, unknown_articles = self.progress, self.aggregator.unknown_articles
        if unknown_articles.has_rejected and not progress.is_incomplete:
            changes = self._store.articles.get_changes(progress.article_cursor, _ARTICLE_BATCH_SIZE)
            progress.is_incomplete = unknown_articles.may_have_rejected(
                article.id for article in changes.items
            )
            progress.article_cursor = changes.cursor
        return (
            progress.is_incomplete
            or progress.late_event_count > _MAX_LATE_FRACTION * progress.event_count
            or progress.clock_time > time.time() + DAY  # The clock was set back.
        )

    def _advance_to_published(self) -> None:
        """Count the events whose rows a predecessor has stored, so that none is stored again."""
        store, key = self._store, _make_progress_key(self.partition)
        if not (row := store.partial_counters.get_many([key]).get(key)):
            return
        published, has_more = msgspec.json.decode(row, type=Progress), True
        # The stored rows may count events that an erasure has since deleted from the log.
        removals = store.counter_removals.get_changes(published.removal_cursor, REMOVAL_BATCH_SIZE)
        pending = (decode_removal(row) for _, row in removals.items)
        if removals.has_more or any(one.is_erasure and self._has_user(one) for one in pending):
            return
        while has_more:
            cursors = {self.partition: self.progress.event_cursor}
            (page,) = store.events.get_partition_changes(
                cursors, EVENT_BATCH_SIZE, published.event_cursor
            ).values()
            self.add_events(page.items)
            self.progress.event_cursor, has_more = page.cursor, page.has_more
        self.progress.sum_cursor = published.sum_cursor
        self.aggregator.mark_unchanged()

    def _has_user(self, removal: UserRemoval) -> bool:
        return removal.user_hash % BUCKET_COUNT in self.partition.buckets

    def _load_state(self, state: AggregatorState, checkpoint_size: int) -> None:
        aggregator = self._create_aggregator()
        aggregator.load_state(state)
        self.aggregator, self.has_unsaved_erasure = aggregator, False
        self._saved_time = self.progress.clock_time
        self._next_checkpoint_count = self.progress.event_count + max(
            _MIN_EVENTS_PER_CHECKPOINT, checkpoint_size // _CHECKPOINT_BYTES_PER_EVENT
        )

    def _create_aggregator(self) -> CounterAggregator:
        store, window_start = self._store, self.progress.window_start

        def scan_events(since: float, until: float) -> Iterator[Event]:
            return store.events.scan(max(since, window_start), until)

        return CounterAggregator(
            store.articles.get_many, scan_events if self.partition.total > 1 else None
        )

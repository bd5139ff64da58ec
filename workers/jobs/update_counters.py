"""Updating the counters that every serving process reads from the store."""

import math
import time
from collections.abc import Collection, Sequence
from functools import cache
from itertools import islice
from operator import attrgetter

from msgspec import structs

from indexer.repositories.counter_state import (
    acquire_fences,
    decode_removal,
    get_writers,
    renew_fence,
)
from indexer.repositories.purges import request_purge
from indexer.store import Fence, Store
from newsstand.data.partitions import Partition, group_by_partition
from workers.jobs.partition_counters import (
    EVENT_BATCH_SIZE,
    REMOVAL_BATCH_SIZE,
    PartitionCounters,
    Progress,
    get_window,
    get_writer_name,
)
from workers.jobs.sum_counters import CounterSummer

_INTERVAL_FACTOR = 10
"""Rebuilds, and checkpoints for erasures, are at least this many times their duration apart."""


class CounterUpdater:
    """Aggregates each partition's events, from its checkpoint or else from a scan of the log.

    Loading a partition takes its fence, so the process that loaded it last is its only writer.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._summer = store, CounterSummer(store)
        self._counters: dict[Partition, PartitionCounters] = {}
        self._fences: dict[Partition, Fence] = {}
        self._rebuild: _Rebuild | None = None
        self._next_rebuild_time = self._next_erasure_time = -math.inf

    def refresh(self, leased_partitions: Collection[Partition] | None = None) -> None:
        """Aggregate new events, and write the changed counters to the store.

        A worker passes `leased_partitions`. Writes are then throttled, and a rebuild advances by
        one batch per call, so that updates never pause. By default, all partitions catch up.
        """
        partitions = self._store.partitions if leased_partitions is None else leased_partitions
        self._load_partitions(partitions)
        self._add_new_events()
        if self._advance_rebuild(should_finish=leased_partitions is None):
            self._add_new_events()
        self._remove_users()
        self._publish_partitions(is_throttled=leased_partitions is not None)
        is_paused = leased_partitions is not None and self._summer.throttle.is_paused()
        if self._counters and len(self._store.partitions) > 1 and not is_paused:
            self._summer.refresh(self._counters.values(), self._fences)

    def _load_partitions(self, partitions: Collection[Partition]) -> None:
        writers = get_writers(self._store)
        self._counters = {
            partition: counters
            for partition, counters in self._counters.items()
            if partition in partitions and writers.is_current(self._fences[partition])
        }
        if self._rebuild and self._rebuild.counters.keys() - self._counters.keys():
            self._rebuild = None
        if new_partitions := [
            partition for partition in partitions if partition not in self._counters
        ]:
            self._summer = CounterSummer(self._store)
            fences = acquire_fences(self._store, list(map(get_writer_name, new_partitions)))
            self._fences.update(zip(new_partitions, fences, strict=True))
            for partition in new_partitions:
                if counters := PartitionCounters.load(self._store, partition):
                    self._counters[partition] = counters
        if missing := [
            partition for partition in new_partitions if partition not in self._counters
        ]:
            rebuild = _Rebuild(self._store, missing)
            while rebuild.add_batch():
                pass
            self._counters |= rebuild.counters

    def _add_new_events(self) -> None:
        pending = list(self._counters)
        while pending:
            pages = self._store.events.get_partition_changes(
                {
                    partition: self._counters[partition].progress.event_cursor
                    for partition in pending
                },
                EVENT_BATCH_SIZE,
            )
            for partition, page in pages.items():
                # An exception may leave a batch half counted, so the checkpoint is loaded again.
                counters = self._counters.pop(partition)
                if page.is_restart:  # The store was repaired, and needs all counters again.
                    self._store.blobs.delete(get_writer_name(partition))
                else:
                    counters.add_events(page.items)
                    counters.progress.event_cursor = page.cursor
                    self._counters[partition] = counters
            pending = [key for key, page in pages.items() if page.has_more and not page.is_restart]

    def _remove_users(self) -> None:
        """Runs after events are added, so no event that was read before its deletion is missed."""
        get_changes = cache(self._store.counter_removals.get_changes)  # Most cursors are equal.
        for counters in self._counters.values():
            has_more = True
            while has_more:
                page = get_changes(counters.progress.removal_cursor, REMOVAL_BATCH_SIZE)
                counters.remove_users(decode_removal(row) for _, row in page.items)
                counters.progress.removal_cursor, has_more = page.cursor, page.has_more

    def _advance_rebuild(self, *, should_finish: bool) -> bool:
        """Return whether a rebuild has finished, and has replaced its partitions' counters."""
        # An exception terminates the scan, so the rebuild is retained only on success.
        rebuild, self._rebuild = self._rebuild, None
        if rebuild is None:
            if time.monotonic() < self._next_rebuild_time and not should_finish:
                return False
            due = [key for key, counters in self._counters.items() if counters.is_rebuild_due()]
            if not due:
                return False
            rebuild = _Rebuild(self._store, due)
        while rebuild.add_batch():
            if not should_finish:
                self._rebuild = rebuild
                return False
        for partition in rebuild.counters.keys() & self._counters.keys():
            old, new = self._counters[partition], rebuild.counters[partition]
            new.aggregator.mark_changed(old.aggregator.article_ids)
            new.has_unsaved_erasure, self._counters[partition] = old.has_unsaved_erasure, new
        self._next_rebuild_time = time.monotonic() + _INTERVAL_FACTOR * rebuild.seconds
        return True

    def _publish_partitions(self, *, is_throttled: bool) -> None:
        """Store each partition's changed rows, and then its checkpoint if that is due."""
        may_save_erasures, erasure_seconds = time.monotonic() >= self._next_erasure_time, 0.0
        for partition, counters in self._counters.items():
            if is_throttled and partition.total > 1 and counters.throttle.is_paused():
                continue
            counters.publish(self._fences[partition])
            start_time, has_erasure = time.monotonic(), counters.has_unsaved_erasure
            if counters.is_checkpoint_due() or (has_erasure and may_save_erasures):
                if fence := renew_fence(self._store, self._fences[partition], partition):
                    self._fences[partition] = fence
                    counters.save(fence.token)
                if has_erasure:
                    request_purge(self._store)
                    erasure_seconds += time.monotonic() - start_time
                    self._next_erasure_time = time.monotonic() + _INTERVAL_FACTOR * erasure_seconds


class _Rebuild:
    """New counters for `partitions`, from one scan of the events within the window."""

    def __init__(self, store: Store, partitions: Sequence[Partition]) -> None:
        progress, self.seconds = Progress.from_store(store), 0.0
        self.counters = {
            partition: PartitionCounters(store, partition, structs.replace(progress))
            for partition in partitions
        }
        self._events = store.events.scan(*get_window(progress.clock_time), partitions)

    def add_batch(self) -> bool:
        """Count the next batch of events, and return whether more may follow."""
        start_time, events = time.monotonic(), list(islice(self._events, EVENT_BATCH_SIZE))
        groups = group_by_partition(events, self.counters, attrgetter("user_id"))
        for partition, batch in groups.items():
            self.counters[partition].add_events(batch)
        self.seconds += time.monotonic() - start_time
        return len(events) == EVENT_BATCH_SIZE

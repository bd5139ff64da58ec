"""Each user's latest events in one document, which unlike a search is readable in real time."""

import secrets
from base64 import b64decode
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter

import msgspec
from more_itertools import map_reduce

from indexer.backends.search.event_log import EventLog, LogEntry
from indexer.backends.search.index import MISSING_DOCUMENT, BulkOperation, Index
from indexer.backends.search.queries import Json
from indexer.backends.search.transport import SearchTransport
from newsstand.data.records import Event

_MAX_LENGTH, _TRIMMED_LENGTH = 50, 20


def _generate_epoch() -> str:
    return secrets.token_hex(6)


class RecentEventBuffer(msgspec.Struct):
    user_id: str
    epoch: str = msgspec.field(default_factory=_generate_epoch)
    """A state is valid only in the epoch it was computed in, so an erasure invalidates it."""
    last_sequence: int = msgspec.field(default=0, name="last")
    """The highest sequence number assigned."""
    trimmed_sequence: int = msgspec.field(default=0, name="trimmed")
    """Entries up to this sequence number may be only in the log."""
    last_received_at: float = 0.0
    entries: list[LogEntry] = msgspec.field(default_factory=list)

    @classmethod
    def from_source(cls, source: Json) -> "RecentEventBuffer":
        """Return the buffer stored in a document's `_source`."""
        return msgspec.msgpack.decode(b64decode(source["packed"]), type=cls)

    def to_source(self) -> Json:
        """Return the `_source` of the buffer's document."""
        received_times = (entry.event.received_at for entry in self.entries)
        return {
            "user_id": self.user_id,
            "epoch": self.epoch,
            "first_received_at": min(received_times, default=self.last_received_at),
            "last_received_at": self.last_received_at,
            "packed": msgspec.msgpack.encode(self),  # opaque, so the engine need not parse it
        }

    def append(self, events: Collection[Event], *, replace: bool = False) -> list[LogEntry]:
        """Return each event's entry: a new one, or the one that an interrupted write left.

        With `replace`, an event that differs from its entry gets a new one.
        """
        entries_by_id = {entry.event.id: entry for entry in self.entries}
        for event in events:
            entry = entries_by_id.get(event.id)
            if entry is None or (replace and entry.event != event):
                entries_by_id.pop(event.id, None)  # Entries stay in order of sequence.
                self.last_sequence += 1
                self.last_received_at = max(self.last_received_at, event.received_at)
                entries_by_id[event.id] = LogEntry(self.last_sequence, event)
        self.entries = list(entries_by_id.values())
        return [entries_by_id[event.id] for event in events]

    def remove_if(self, predicate: Callable[[LogEntry], bool]) -> None:
        """Remove the entries for which `predicate` is true."""
        self.entries = [entry for entry in self.entries if not predicate(entry)]

    def erase(self, until: float) -> None:
        """Remove the events with `time <= until`, and start a new epoch."""
        self.remove_if(lambda entry: entry.event.time <= until)
        self.epoch = _generate_epoch()

    def trim(self, logged_ids: set[str]) -> None:
        """Remove the entries in `logged_ids`, except among the last `_TRIMMED_LENGTH`."""
        sequences = {
            entry.sequence
            for entry in self.entries[:-_TRIMMED_LENGTH]
            if entry.event.id in logged_ids
        }
        self.trimmed_sequence = max([self.trimmed_sequence, *sequences])
        self.remove_if(lambda entry: entry.sequence in sequences)


class EventBufferIndex(Index):
    """The index of all users' buffers, keyed by user id."""

    def __init__(self, transport: SearchTransport, log: EventLog) -> None:
        super().__init__(transport, "inboxes")
        self._log = log

    def get_events_after(
        self, buffers: Collection[RecentEventBuffer], sequences: Mapping[str, int]
    ) -> dict[str, list[Event]]:
        """Return each user's events after their number in `sequences`, in arrival order.

        Events that were trimmed from a buffer are read from the log.
        """
        entries: dict[str, dict[str, LogEntry]] = {}
        trimmed_ranges = {}
        for buffer in buffers:
            start = sequences.get(buffer.user_id, 0)
            entries[buffer.user_id] = {
                entry.event.id: entry for entry in buffer.entries if entry.sequence > start
            }
            if start < buffer.trimmed_sequence:
                trimmed_ranges[buffer.user_id] = start, buffer.trimmed_sequence
        for entry in self._log.scan_ranges(trimmed_ranges):
            entries[entry.event.user_id][entry.event.id] = entry
        return {
            user_id: [entry.event for entry in sorted(by_id.values(), key=attrgetter("sequence"))]
            for user_id, by_id in entries.items()
        }

    def append_events(
        self, events: Iterable[Event], *, skip_logged: bool
    ) -> tuple[list[LogEntry], list[RecentEventBuffer]]:
        """Append events to their users' buffers. Return the entries and the written buffers."""
        pending, entries, written_buffers = list(events), [], []
        while pending:
            # Read buffers before the log: a concurrent writer that logs one of these events later
            # has either put it in the buffer read here, or causes a version conflict below.
            stored = self.get_many(event.user_id for event in pending)
            logged_ids = (
                self._log.get_existing_ids([event.id for event in pending]) if skip_logged else ()
            )
            new_events = [event for event in pending if event.id not in logged_ids]
            updates, operations = {}, []
            for user_id, user_events in map_reduce(new_events, attrgetter("user_id")).items():
                source, version = stored.get(user_id, MISSING_DOCUMENT)
                buffer = (
                    RecentEventBuffer.from_source(source) if source else RecentEventBuffer(user_id)
                )
                updates[user_id] = buffer, buffer.append(user_events, replace=not skip_logged)
                operations.append(BulkOperation(user_id, buffer.to_source(), version))
            conflicts = set(self.write_and_get_conflicts(operations))
            for user_id, (buffer, user_entries) in updates.items():
                if user_id not in conflicts:
                    entries += user_entries
                    written_buffers.append(buffer)
            pending = [event for event in pending if event.user_id in conflicts]
        return entries, written_buffers

    def trim_buffers(self, buffers: Iterable[RecentEventBuffer], just_logged_ids: set[str]) -> None:
        """Trim the buffers longer than `_MAX_LENGTH`, removing only events that are in the log."""
        full = [buffer for buffer in buffers if len(buffer.entries) > _MAX_LENGTH]
        old_ids = {entry.event.id for buffer in full for entry in buffer.entries[:-_TRIMMED_LENGTH]}
        logged_ids = just_logged_ids | self._log.get_existing_ids(old_ids - just_logged_ids)
        self.update_buffers(
            [buffer.user_id for buffer in full], lambda buffer: buffer.trim(logged_ids)
        )

    def update_buffers(
        self, user_ids: Iterable[str], mutate: Callable[[RecentEventBuffer], None]
    ) -> None:
        """Apply `mutate` atomically to each user's buffer, if it exists."""

        def transform(_: str, source: Json) -> Json | None:
            if not source:
                return None
            buffer = RecentEventBuffer.from_source(source)
            mutate(buffer)
            return buffer.to_source()

        self.update_with_retry(user_ids, transform)

"""What the writers of counters share: fencing tokens, and the users to remove from their state."""

import time
from collections.abc import Collection

import msgspec
from msgspec import Struct

from indexer.store import Fence, Store
from indexer.store.collection import DocumentCollection
from newsstand.data.partitions import Partition, compute_user_hash

_DOCUMENT_ID = "writers"


class CounterWriters(Struct):
    """Each partition has one writer."""

    tokens: dict[str, int] = {}
    """By writer, the fencing token of the process that last took it over."""
    published: dict[int, int] = {}
    """By `Partition.number`, the `total` for which all its partial counters have been written."""

    def is_current(self, fence: Fence) -> bool:
        """Return whether no other process has taken over since `fence` was issued."""
        return self.tokens.get(fence.writer) == fence.token

    def issue_fence(self, writer: str) -> Fence:
        """Return a fence that supersedes all earlier ones."""
        # Milliseconds exceed the version of any row that was written without a fence.
        self.tokens[writer] = max([int(time.time() * 1000), *self.tokens.values()]) + 1
        return Fence(writer, self.tokens[writer])


_COUNTER_WRITERS = DocumentCollection("counter-writers", CounterWriters, is_backed_up=False)


def get_writers(store: Store) -> CounterWriters:
    """Return the current tokens and progress of all writers."""
    return _COUNTER_WRITERS.get(store, _DOCUMENT_ID) or CounterWriters()


def acquire_fences(store: Store, writer_names: Collection[str]) -> list[Fence]:
    """Take over each of `writer_names`, and return their new fences."""

    def issue_fences(writers: CounterWriters | None) -> CounterWriters:
        writers = writers or CounterWriters()
        for name in writer_names:
            writers.issue_fence(name)
        return writers

    tokens = _COUNTER_WRITERS.update(store, _DOCUMENT_ID, issue_fences).tokens
    return [Fence(name, tokens[name]) for name in writer_names]


def renew_fence(store: Store, fence: Fence, partition: Partition) -> Fence | None:
    """Mark `partition` as published and return a later fence, unless `fence` was superseded."""
    renewed: Fence | None = None

    def renew(writers: CounterWriters | None) -> CounterWriters:
        nonlocal renewed
        writers = writers or CounterWriters()
        if renewed := writers.issue_fence(fence.writer) if writers.is_current(fence) else None:
            writers.published[partition.number] = partition.total
        return writers

    _COUNTER_WRITERS.update(store, _DOCUMENT_ID, renew)
    return renewed


class UserRemoval(Struct, frozen=True, array_like=True):
    """A request to remove a user's events with `time <= until` from the counters."""

    user_hash: int
    until: float
    is_erasure: bool
    """Whether checkpoints must be rewritten promptly. Otherwise it is a merge."""


decode_removal = msgspec.msgpack.Decoder(UserRemoval).decode


def request_removal(store: Store, user_id: str, until: float, *, is_erasure: bool) -> None:
    """Append to `store.counter_removals`. The events must be deleted or reassigned already."""
    removal = UserRemoval(compute_user_hash(user_id), until, is_erasure)
    key = f"{removal.user_hash:016x}/{is_erasure:d}"
    store.counter_removals.put_many({key: msgspec.msgpack.encode(removal)})

"""The division of users into partitions, whose events are processed independently."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from newsstand.data.records import Event

T = TypeVar("T")

BUCKET_COUNT = 4096
"""Events are stored with their user's bucket, so the number of partitions can change freely."""


def compute_user_hash(user_id: str) -> int:
    """Return the 64-bit hash that identifies the user in counter state."""
    return xxh3_64_intdigest(user_id.encode())


def compute_user_bucket(user_id: str) -> int:
    """Return the user's bucket, from 0 to `BUCKET_COUNT` - 1. It is stored: never change it."""
    return compute_user_hash(user_id) % BUCKET_COUNT


class Partition(NamedTuple):
    """The users in one of `total` equal ranges of buckets."""

    number: int = 0
    total: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    @property
    def buckets(self) -> range:
        """The buckets of its users."""
        start, end = self.number * BUCKET_COUNT, (self.number + 1) * BUCKET_COUNT
        return range(start // self.total, end // self.total)

    @property
    def is_first(self) -> bool:
        """Whether its holder also follows the article stream."""
        return self.number == 0

    def has_user(self, user_id: str) -> bool:
        """Return whether the user belongs to this partition."""
        return self.total == 1 or compute_user_bucket(user_id) in self.buckets


ALL_USERS = Partition()


def find_partition(id: str, total: int) -> Partition:
    """Return the one of `total` partitions whose buckets include that of `id`."""
    return Partition(((compute_user_bucket(id) + 1) * total - 1) // BUCKET_COUNT, total)


def make_partitions(total: int) -> tuple[Partition, ...]:
    """Return all partitions of a division into `total`."""
    return tuple(Partition(number, total) for number in range(total))


def group_by_partition(
    items: Iterable[T], partitions: Collection[Partition], get_user_id: Callable[[T], str]
) -> dict[Partition, list[T]]:
    """Return the items of each of `partitions`, in order. Those of other users are omitted."""
    if ALL_USERS in partitions:
        return {ALL_USERS: list(items)}
    groups: dict[Partition, list[T]] = {partition: [] for partition in partitions}
    groups_by_bucket = {bucket: group for key, group in groups.items() for bucket in key.buckets}
    for item in items:
        if (group := groups_by_bucket.get(compute_user_bucket(get_user_id(item)))) is not None:
            group.append(item)
    return groups


def filter_by_partitions(
    events: Iterable[Event], partitions: Iterable[Partition]
) -> Iterator[Event]:
    """Yield the events of the users in `partitions`."""
    buckets = {bucket for partition in partitions for bucket in partition.buckets}
    if len(buckets) == BUCKET_COUNT:
        return iter(events)
    return (event for event in events if compute_user_bucket(event.user_id) in buckets)

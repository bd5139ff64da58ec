"""A ring buffer of recent impressions, indexed by article."""

import numpy as np

from newsstand.counters.impression_samples import (
    IMPRESSION_SAMPLE_DTYPE,
    SAMPLES_PER_ARTICLE,
    add_to_bloom_filter,
)
from newsstand.numeric.arrays import IntArray, StructuredArray, ensure_capacity
from newsstand.numeric.jit import jit_compile

_IMPRESSION_DTYPE = np.dtype([("user_hash", "u8"), *IMPRESSION_SAMPLE_DTYPE.descr])

_CAPACITY = 1_000_000
"""Each further impression overwrites the oldest."""


class ImpressionRingBuffer:
    """Impressions have sequence numbers from 1; an article holds those of its latest users."""

    def __init__(self) -> None:
        self._ring: StructuredArray = np.zeros(0, _IMPRESSION_DTYPE)
        self._count = 0
        self._sequence_numbers: IntArray = np.zeros((0, SAMPLES_PER_ARTICLE), np.uint32)

    def add(
        self,
        user_hashes: IntArray,
        rows: IntArray,
        keys: IntArray,
        interactions: StructuredArray,
        replaced: StructuredArray,
    ) -> None:
        """Append complete impressions, concatenated with one array element per article.

        `interactions` and `replaced` are the argument and result of `LastInteractionTable.upsert`.
        """
        self._ring = ensure_capacity(self._ring, min(self._count + len(rows) + 1, _CAPACITY))
        self._sequence_numbers = ensure_capacity(
            self._sequence_numbers, int(rows.max(initial=0)) + 1
        )
        self._count = _append_impressions(
            self._ring,
            self._count,
            self._sequence_numbers,
            user_hashes,
            rows,
            keys,
            interactions,
            replaced,
        )

    def get_samples(self, rows: IntArray) -> tuple[StructuredArray, IntArray, IntArray]:
        """Return the rows' concatenated samples, their user hashes, and each row's sample count.

        A row has one sample for each of its latest users, oldest first. `clicked` is not set.
        """
        return _gather_samples(self._ring, self._count, self._sequence_numbers, rows)

    def remove_user(self, user_hash: int, until: float) -> None:
        """Delete the user's impressions with `time <= until`."""
        slots = np.flatnonzero(self._ring["user_hash"] == user_hash)
        slots = slots[self._ring["time"][slots] <= until]
        self._ring[slots] = 0
        numbers = self._count - (self._count - slots) % _CAPACITY
        self._sequence_numbers[np.isin(self._sequence_numbers, numbers.astype(np.uint32))] = 0

    def pack(self, rows: IntArray) -> tuple[bytes, bytes]:
        """Return the impressions that `rows` hold, and the rows' sequence numbers among those."""
        numbers = ensure_capacity(self._sequence_numbers, int(rows.max(initial=0)) + 1)[rows]
        numbers[numbers <= max(self._count - _CAPACITY, 0)] = 0
        held_numbers = np.union1d(numbers, [0])
        return (
            self._ring.take(held_numbers[1:] % _CAPACITY).tobytes(),
            np.searchsorted(held_numbers, numbers).astype(np.uint32).tobytes(),
        )

    def load(self, impressions: bytes, sequence_numbers: bytes) -> None:
        """Replace the contents with the result of `pack`."""
        records = np.frombuffer(impressions, _IMPRESSION_DTYPE)
        self._count = len(records)
        self._ring = np.zeros(min(self._count + 1, _CAPACITY), _IMPRESSION_DTYPE)
        self._ring[np.arange(1, self._count + 1) % _CAPACITY] = records
        numbers = np.frombuffer(sequence_numbers, np.uint32)
        self._sequence_numbers = numbers.reshape(-1, SAMPLES_PER_ARTICLE).copy()


@jit_compile(nogil=True)
def _gather_samples(
    ring: StructuredArray, count: int, sequence_numbers: IntArray, rows: IntArray
) -> tuple[StructuredArray, IntArray, IntArray]:
    slots = np.empty(len(rows) * SAMPLES_PER_ARTICLE, np.int64)
    counts, size = np.zeros(len(rows), np.int64), 0
    for index in np.flatnonzero(rows < len(sequence_numbers)):
        start = size
        # Sequence numbers are nearly in time order, so the insertion sort is linear.
        for number in np.sort(sequence_numbers[rows[index]]):
            if number > max(count - _CAPACITY, 0):
                new, position = ring[number % _CAPACITY], size
                while position > start:
                    old = ring[slots[position - 1]]
                    if (old.time, old.user_hash) <= (new.time, new.user_hash):
                        break
                    slots[position], position = slots[position - 1], position - 1
                slots[position], size = number % _CAPACITY, size + 1
        counts[index] = size - start
    samples, user_hashes = np.empty(size, IMPRESSION_SAMPLE_DTYPE), np.empty(size, np.uint64)
    for position in range(size):
        sample, impression = samples[position], ring[slots[position]]
        sample.time, sample.list_length = impression.time, impression.list_length
        for word in range(len(sample.bloom_filter)):
            sample.bloom_filter[word] = impression.bloom_filter[word]
        user_hashes[position] = impression.user_hash
    return samples, user_hashes, counts


@jit_compile(nogil=True)
def _append_impressions(
    ring: StructuredArray,
    count: int,
    sequence_numbers: IntArray,
    user_hashes: IntArray,
    rows: IntArray,
    keys: IntArray,
    interactions: StructuredArray,
    replaced: StructuredArray,
) -> int:
    """Return the new impression count."""
    start = 0
    while start < len(rows):
        count += 1
        new, first = ring[count % _CAPACITY], interactions[start]
        new.user_hash, new.time, new.list_length = user_hashes[start], first.time, first.list_length
        new.bloom_filter[:] = 0
        for index in range(start, start + new.list_length):
            add_to_bloom_filter(new.bloom_filter, keys[index])
            if replaced[index].time < new.time or replaced[index].list_length > new.list_length:
                _insert_sample(ring, count, sequence_numbers[rows[index]])
        start += new.list_length
    return count


@jit_compile(inline="always")
def _insert_sample(ring: StructuredArray, count: int, sequence_numbers: IntArray) -> None:
    """Put impression `count` in its user's slot, else an empty one, else the oldest if older."""
    new = ring[count % _CAPACITY]
    target_slot, oldest_time = -1, new.time
    for slot in range(len(sequence_numbers)):
        old = ring[sequence_numbers[slot] % _CAPACITY]
        if sequence_numbers[slot] <= max(count - _CAPACITY, 0):
            target_slot, oldest_time = slot, -np.inf
        elif old.user_hash == new.user_hash:
            target_slot = slot
            break
        elif old.time < oldest_time:
            target_slot, oldest_time = slot, old.time
    if target_slot >= 0:
        sequence_numbers[target_slot] = count

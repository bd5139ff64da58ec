"""A bounded open-addressing hash table of structured records, with linear probing."""

import numpy as np

from newsstand.numeric.arrays import IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
TOMBSTONE_KEY = 2
"""The key of a deleted record. Live keys are odd, and an empty slot has key 0."""

_MAX_LOAD_FACTOR = 0.7


class HashTable:
    """Records with a uint64 `key` and a `time`. Kernels write `slots` and increase `count`.

    A rehash evicts the records older than `ttl`, and the oldest in excess of `max_count`.
    """

    def __init__(self, dtype: np.dtype[np.void], ttl: float, max_count: int) -> None:
        self.slots: StructuredArray = np.zeros(1, dtype)
        self.count = 0
        self._ttl, self._max_count = ttl, max_count

    def reserve(self, times: StructuredArray, records_per_time: int = 1) -> None:
        """Ensure free slots for `records_per_time` new records at each of `times`."""
        incoming_count = records_per_time * len(times)
        if self.count + incoming_count > _MAX_LOAD_FACTOR * len(self.slots):
            self.load(self.get_records(times.min()), incoming_count)

    def get_records(self, now: float) -> StructuredArray:
        """Return a copy of the records that a rehash at `now` retains."""
        slots = self.slots
        records: StructuredArray = slots[
            (slots["key"] & 1 == 1) & (slots["time"] >= now - self._ttl)
        ]
        if len(records) > self._max_count:
            records = records[records["time"].argpartition(-self._max_count)[-self._max_count :]]
        return records

    def load(self, records: StructuredArray, incoming_count: int = 0) -> None:
        """Replace the contents with `records`, leaving free slots for `incoming_count` more."""
        self.count = len(records)
        self.slots = np.zeros(2 ** (2 * (self.count + incoming_count)).bit_length(), records.dtype)
        _insert_records(self.slots, records)

    def find_slots(self, keys: IntArray) -> IntArray:
        """Return the slot of each of `keys`; an empty slot for a missing one."""
        return _find_slots(self.slots, keys)

    def delete(self, slots: IntArray) -> None:
        """Overwrite the records in `slots` with tombstones, which contain none of their data."""
        self.slots[slots] = 0
        self.slots["key"][slots] = TOMBSTONE_KEY


@jit_compile(inline="always")
def find_slot(slots: StructuredArray, key: int | np.uint64) -> int:
    """Return the slot that holds `key`, or else the empty slot to insert it in."""
    slot = np.int64(key >> np.uint64(24)) & (len(slots) - 1)
    while slots[slot].key != 0 and slots[slot].key != key:
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@jit_compile()
def _find_slots(slots: StructuredArray, keys: IntArray) -> IntArray:
    return np.array([find_slot(slots, key) for key in keys], np.int64)


@jit_compile(nogil=True)
def _insert_records(slots: StructuredArray, records: StructuredArray) -> None:
    for index in range(len(records)):
        slots[find_slot(slots, records[index].key)] = records[index]

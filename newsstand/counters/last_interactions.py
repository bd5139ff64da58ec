"""A bounded hash table of each user's last impression, click and read of each article."""

import numpy as np

from newsstand.counters.hash_table import HASH_MULTIPLIER, HashTable, find_slot
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY

INTERACTION_DTYPE = np.dtype(
    [("key", "u8"), ("time", "f8"), ("list_length", "u2"), ("trust", "u1")]
)
"""`list_length` is the number of articles in the event."""

MAX_INTERACTIONS = 6_000_000
"""If more than this many are within `_TTL_SECONDS`, only the latest are retained."""

_TTL_SECONDS = 2 * DAY


def compute_interaction_keys(
    user_hashes: IntArray, article_keys: IntArray, counter_types: IntArray | int
) -> IntArray:
    """Return an odd uint64 key for each (64-bit user hash, article key, counter type)."""
    counter_keys = np.atleast_1d(article_keys + counter_types).astype(np.uint64)
    return np.asarray((user_hashes + counter_keys * HASH_MULTIPLIER) | np.uint64(1))


class LastInteractionTable(HashTable):
    """A table of `INTERACTION_DTYPE` records."""

    def __init__(self) -> None:
        super().__init__(INTERACTION_DTYPE, _TTL_SECONDS, MAX_INTERACTIONS)

    def upsert(self, interactions: StructuredArray) -> StructuredArray:
        """Store the latest interaction per key, and return the record that each one replaces.

        For a new or expired key that record has time -inf; if nothing is stored, it is the input.
        """
        self.reserve(interactions["time"])
        replaced, added_count = _upsert_interactions(self.slots, interactions)
        self.count += added_count
        return replaced

    def get_last_times(self, keys: IntArray) -> FloatArray:
        """Return the timestamp for each key, or 0 for a missing one, shape (key_count,)."""
        return np.asarray(self.slots["time"][self.find_slots(keys)])

    def remove(self, keys: IntArray, until: float) -> tuple[IntArray, StructuredArray]:
        """Delete the records of `keys` with `time <= until`. Return their indices, and them."""
        slots = self.find_slots(keys)
        records = self.slots.take(slots)
        indices = np.flatnonzero((records["key"] != 0) & (records["time"] <= until))
        self.delete(slots[indices])
        return indices, records.take(indices)


@jit_compile(nogil=True)
def _upsert_interactions(
    table: StructuredArray, interactions: StructuredArray
) -> tuple[StructuredArray, int]:
    """Return the replaced records and the number of new keys."""
    replaced, added_count = interactions.copy(), 0
    for index in range(len(interactions)):
        new = interactions[index]
        slot = find_slot(table, new.key)
        old = table[slot]
        added_count += old.key == 0
        if old.key == 0 or new.time - old.time > _TTL_SECONDS:
            replaced[index].time = -np.inf
        elif new.time > old.time or (new.time == old.time and new.list_length < old.list_length):
            replaced[index] = old
        else:
            continue
        table[slot] = new
    return replaced, added_count

"""Co-visitation counts: the articles that are most often read after each article."""

from typing import Any

import numpy as np

from newsstand.counters.hash_table import HASH_MULTIPLIER, HashTable, find_slot
from newsstand.counters.partial_counters import COVISIT_WEIGHTS
from newsstand.numeric.arrays import BoolArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY

_RECENT_READ_COUNT = 3
_MAX_USERS, _MAX_PAIRS = 500_000, 1_000_000
_PAIR_TTL_SECONDS = 2 * DAY

_RECENT_READS_DTYPE = np.dtype(
    [
        ("key", "u8"),
        ("time", "f8"),  # of the latest read
        ("rows", "i4", (_RECENT_READ_COUNT,)),
        ("times", "f8", (_RECENT_READ_COUNT,)),  # 0 in an unused entry
    ]
)
_PAIR_DTYPE = np.dtype([("key", "u8"), ("time", "f8"), ("count", "u4")])
"""`time` is that of the first count."""


class CovisitationCounter:
    """Counts the article pairs that one user read within a day, in read order.

    An article's top pairs are in its `PARTIAL_DTYPE` record, so evicting them loses no count.
    """

    def __init__(self) -> None:
        self.recent_reads = HashTable(_RECENT_READS_DTYPE, DAY, _MAX_USERS)
        self.pairs = HashTable(_PAIR_DTYPE, _PAIR_TTL_SECONDS, _MAX_PAIRS)

    def record_reads(
        self,
        partials: StructuredArray,
        article_keys: IntArray,
        user_hashes: IntArray,
        rows: IntArray,
        reads: StructuredArray,
    ) -> IntArray:
        """Count each of `reads` as following its user's recent reads. Return the changed rows.

        `reads` are first reads, of `INTERACTION_DTYPE`. `article_keys` is indexed by row.
        """
        self.recent_reads.reserve(reads["time"])
        self.pairs.reserve(reads["time"], _RECENT_READ_COUNT)
        changed_rows, user_count, pair_count = _record_reads(
            self.recent_reads.slots,
            self.pairs.slots,
            partials,
            article_keys,
            user_hashes,
            rows,
            reads,
        )
        self.recent_reads.count += user_count
        self.pairs.count += pair_count
        return changed_rows

    def get_recent_reads(self, now: float, is_retained: BoolArray) -> StructuredArray:
        """Return the unexpired records, renumbered for a table of the rows in `is_retained`."""
        records = self.recent_reads.get_records(now)
        records["times"] *= is_retained[records["rows"]]
        records["rows"] = (np.cumsum(is_retained) - 1).clip(0)[records["rows"]]
        return records[records["times"].any(axis=1)]

    def remove_user(self, user_hash: int, until: float) -> None:
        """Delete the user's recent reads with `time <= until`. The counts of pairs remain."""
        slots = self.recent_reads.find_slots(np.array([user_hash | 1], np.uint64))
        user = self.recent_reads.slots[slots[0]]
        if user["time"] > until:
            is_removed = user["times"] <= until
            user["rows"][is_removed] = user["times"][is_removed] = 0
        elif user["key"]:
            self.recent_reads.delete(slots)


@jit_compile(nogil=True)
def _record_reads(
    users: StructuredArray,
    pairs: StructuredArray,
    partials: StructuredArray,
    article_keys: IntArray,
    user_hashes: IntArray,
    rows: IntArray,
    reads: StructuredArray,
) -> tuple[IntArray, int, int]:
    """Return the changed rows, and the numbers of new users and of new pairs."""
    changed_rows = np.empty(_RECENT_READ_COUNT * len(reads), np.int64)
    changed_count, user_count, pair_count, one = 0, 0, 0, np.uint64(1)
    for index, read in enumerate(reads):
        key, user_key = article_keys[rows[index]], user_hashes[index] | one
        user = users[find_slot(users, user_key)]
        user_count += user.key == 0
        for earlier in range(_RECENT_READ_COUNT):
            if not user.times[earlier] or abs(read.time - user.times[earlier]) >= DAY:
                continue
            row = np.int64(user.rows[earlier])
            pair_key = np.uint64(article_keys[row]) * HASH_MULTIPLIER + np.uint64(key) | one
            pair, partial = pairs[find_slot(pairs, pair_key)], partials[row]
            if pair.key == 0:
                pair.key, pair.time, pair_count = pair_key, read.time, pair_count + 1
            count, time, rank = np.int64(pair.count), pair.time, 0
            while rank < len(partial.covisited_keys) - 1 and partial.covisited_keys[rank] != key:
                rank += 1
            if partial.covisited_keys[rank] == key:
                count, time = partial.covisitation_counts[rank], partial.covisitation_times[rank]
            pair.count = count + COVISIT_WEIGHTS[read.trust]
            _set_covisit(partial, rank, key, np.int64(pair.count), time)
            changed_rows[changed_count], changed_count = row, changed_count + 1
        for earlier in range(1, _RECENT_READ_COUNT):
            user.rows[earlier - 1], user.times[earlier - 1] = (
                user.rows[earlier],
                user.times[earlier],
            )
        user.rows[-1], user.times[-1] = rows[index], read.time
        user.key, user.time = user_key, max(user.time, read.time)
    return changed_rows[:changed_count], user_count, pair_count


@jit_compile()
def _set_covisit(partial: Any, index: int, key: int, count: np.int64, time: float) -> None:
    """Replace the entry at `index` if the new one outranks it, and restore descending order.

    Ties go to the pair first counted last, whose article is the most likely to be live.
    """
    keys, counts = partial.covisited_keys, partial.covisitation_counts
    times, rank = partial.covisitation_times, (count, time, key)
    if rank <= (np.int64(counts[index]), times[index], keys[index]):
        return
    while index and rank > (np.int64(counts[index - 1]), times[index - 1], keys[index - 1]):
        counts[index], times[index] = counts[index - 1], times[index - 1]
        keys[index] = keys[index - 1]
        index -= 1
    counts[index], times[index], keys[index] = count, time, key

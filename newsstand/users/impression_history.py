"""One user's impression count and last impression time for each article."""

from collections.abc import Iterable

import numpy as np

from newsstand.data.records import hash_article_id
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY

_TTL_SECONDS = 3 * DAY
MAX_ENTRIES = 10_000

ImpressionHistory = bytes
"""Entries sorted by key. Packed, as it is most of a state, which each feed and update loads."""
_ENTRY_DTYPE = np.dtype([("key", "<i8"), ("time", "<f8"), ("count", "<u4")])


def add_impression(
    history: ImpressionHistory, article_ids: Iterable[str], time: float
) -> ImpressionHistory:
    """Return `history` with one more impression of `article_ids` at `time`.

    Entries last seen `_TTL_SECONDS` or more before the latest impression are evicted, and so are
    the oldest in excess of `MAX_ENTRIES`.
    """
    keys = np.array(sorted(map(hash_article_id, article_ids)), np.int64)
    entries = _merge_entries(history, keys, time)
    if len(entries) > MAX_ENTRIES:
        entries = entries.take(np.sort(entries["time"].argsort(kind="stable")[-MAX_ENTRIES:]))
    return entries.tobytes()


@jit_compile()
def get_impression_times(history: ImpressionHistory) -> FloatArray:
    """Return the time of each article's last impression, shape (entry_count,)."""
    return np.frombuffer(history, _ENTRY_DTYPE)["time"]


@jit_compile()
def get_impression_counts(
    history: ImpressionHistory, keys: IntArray, now: float
) -> tuple[FloatArray, FloatArray]:
    """Return the impression counts and last times, each shape (len(keys),); 0 if absent."""
    entries, counts, times = (
        np.frombuffer(history, _ENTRY_DTYPE),
        np.zeros(len(keys)),
        np.zeros(len(keys)),
    )
    for index, entry_index in enumerate(np.searchsorted(entries["key"], keys)):
        if entry_index < len(entries):
            entry = entries[entry_index]
            if entry.key == keys[index] and entry.time > now - _TTL_SECONDS:
                counts[index], times[index] = entry.count, entry.time
    return counts, times


@jit_compile()
def _merge_entries(history: ImpressionHistory, keys: IntArray, time: float) -> StructuredArray:
    entries = np.frombuffer(history, _ENTRY_DTYPE)
    cutoff = time - _TTL_SECONDS
    for entry in entries:
        cutoff = max(cutoff, entry.time - _TTL_SECONDS)
    merged, size, consumed_count = np.empty(len(entries) + len(keys), _ENTRY_DTYPE), 0, 0
    for key in keys:
        while consumed_count < len(entries) and entries[consumed_count].key <= key:
            merged[size] = entries[consumed_count]
            size += entries[consumed_count].time > cutoff
            consumed_count += 1
        if size and merged[size - 1].key == key:
            entry = merged[size - 1]
            entry.time, entry.count = max(entry.time, time), entry.count + 1
        elif time > cutoff:
            merged[size].key, merged[size].time, merged[size].count = key, time, 1
            size += 1
    for entry in entries[consumed_count:]:
        merged[size] = entry
        size += entry.time > cutoff
    return merged[:size]

"""The additive form of an article's counters: those of disjoint sets of users can be summed.

The discount of untrusted users depends on their total, so it is applied only after the sum.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from newsstand.counters.impression_samples import IMPRESSION_SAMPLE_DTYPE, SAMPLES_PER_ARTICLE
from newsstand.counters.table import (
    COUNTER_DTYPE,
    COVISITED_ARTICLE_COUNT,
    DAILY_SCALE_INDEX,
    DECAY_RATES,
    EXPECTED_CLICKS,
    IMPRESSIONS,
    READS,
    PackedCounters,
)
from newsstand.counters.user_trust import MAX_TRUST
from newsstand.numeric.arrays import IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile

_TRUSTED, _UNTRUSTED = range(2)
_TRACKED_COVISIT_COUNT = 2 * COVISITED_ARTICLE_COUNT
"""More than are served, because the top of a sum need not be in the top of each term."""

PARTIAL_DTYPE = np.dtype(
    [
        ("as_of", "<f8"),
        ("counts", "<f8", (2, *COUNTER_DTYPE["counts"].shape)),
        ("last_times", "<f8", (2, *COUNTER_DTYPE["last_times"].shape)),
        ("user_count", "<f8"),
        ("covisited_keys", "<i8", (_TRACKED_COVISIT_COUNT,)),
        ("covisitation_times", "<f8", (_TRACKED_COVISIT_COUNT,)),  # of each pair's first count
        ("covisitation_counts", "<u4", (_TRACKED_COVISIT_COUNT,)),  # in `COVISIT_WEIGHTS` units
    ]
)
"""`counts` and `last_times` have a `_TRUSTED` and an undiscounted `_UNTRUSTED` part."""

_SURGE_READS = 500
"""The untrusted reads of an article, at the daily time scale, from which they count in full.

Below it their weight is quadratic in their number: 30 count as 0.3, 100 as 4 and 300 as 108.
"""
_MIN_UNTRUSTED_WEIGHT = 0.01
_PART_FRACTIONS = np.array([np.linspace(0, 1, MAX_TRUST + 1), np.linspace(1, 0, MAX_TRUST + 1)])
"""The fraction of an interaction in the `_TRUSTED` and the `_UNTRUSTED` part, by trust."""
_USER_WEIGHTS = _PART_FRACTIONS[_TRUSTED] + _MIN_UNTRUSTED_WEIGHT * _PART_FRACTIONS[_UNTRUSTED]
"""A user's weight in `user_count`, by trust."""
_COVISIT_SCALE = 200
COVISIT_WEIGHTS = np.rint(_COVISIT_SCALE * _USER_WEIGHTS).astype(np.int64)
"""`_USER_WEIGHTS` as integers, so that a sum, and hence a tie, does not depend on its order."""


def get_sample_limit(partition_count: int) -> int:
    """Return how many of a partition's latest samples include all that are in the site's latest.

    That is its expected share plus four standard deviations.
    """
    share = SAMPLES_PER_ARTICLE / partition_count
    return math.ceil(share + 4 * math.sqrt(share))


def sum_partials(packed: Mapping[str, Sequence[bytes]]) -> PackedCounters:
    """Return each article's counters, given one or more packed partials with their samples."""
    size = PARTIAL_DTYPE.itemsize
    partials = np.frombuffer(
        b"".join(data[:size] for terms in packed.values() for data in terms), PARTIAL_DTYPE
    )
    term_counts = np.array([len(terms) for terms in packed.values()])
    starts, rows = term_counts.cumsum() - term_counts, np.arange(len(packed)).repeat(term_counts)
    sums, counters = np.zeros(len(packed), PARTIAL_DTYPE), np.zeros(len(packed), COUNTER_DTYPE)
    for name, operation in (
        ("as_of", np.maximum),
        ("last_times", np.maximum),
        ("user_count", np.add),
    ):
        sums[name] = operation.reduceat(partials[name], starts)
    decay = np.exp((partials["as_of"] - sums["as_of"][rows])[:, None, None, None] * DECAY_RATES)
    sums["counts"] = np.add.reduceat(partials["counts"] * decay, starts)
    _sum_covisits(partials, rows, sums)
    derive_counters(counters, sums, np.arange(len(sums)))
    return {
        id: row.tobytes() + _select_latest_samples(b"".join(data[size:] for data in terms))
        for row, (id, terms) in zip(counters, packed.items(), strict=True)
    }


def _sum_covisits(partials: StructuredArray, rows: IntArray, sums: StructuredArray) -> None:
    """Set the top co-visited articles of `sums`. `rows` has each partial's index in `sums`."""
    entries = partials["covisitation_counts"].nonzero()
    rows, keys = rows[entries[0]], partials["covisited_keys"][entries]
    order = np.lexsort((keys, rows))
    starts = np.flatnonzero(np.diff(rows[order], prepend=-1) | np.diff(keys[order], prepend=-1))
    rows, keys = rows[order[starts]], keys[order[starts]]
    counts = np.add.reduceat(partials["covisitation_counts"][entries][order], starts, dtype=int)
    times = np.minimum.reduceat(partials["covisitation_times"][entries][order], starts)
    ranks = np.empty(len(rows), int)
    ranks[np.lexsort((-keys, -times, -counts, rows))] = np.arange(len(rows)) - rows.searchsorted(
        rows
    )
    is_top = ranks < COVISITED_ARTICLE_COUNT
    sums["covisited_keys"][rows[is_top], ranks[is_top]] = keys[is_top]
    sums["covisitation_counts"][rows[is_top], ranks[is_top]] = counts[is_top]


def _select_latest_samples(packed: bytes) -> bytes:
    samples = np.frombuffer(packed, IMPRESSION_SAMPLE_DTYPE)
    return samples.take(samples["time"].argsort(kind="stable")[-SAMPLES_PER_ARTICLE:]).tobytes()


@jit_compile(nogil=True)
def update_counts(
    partials: StructuredArray,
    rows: IntArray,
    counter_types: IntArray,
    interactions: StructuredArray,
    replaced: StructuredArray,
) -> None:
    """Add each interaction to its article's counts, and subtract the one that it replaces.

    A record with time -inf is absent.
    """
    for index in range(len(rows)):
        partial = partials[rows[index]]
        new, old, counter_type = interactions[index], replaced[index], counter_types[index]
        counts, as_of = partial.counts, max(partial.as_of, new.time)
        for scale in range(len(DECAY_RATES)):
            decay = np.exp((partial.as_of - as_of) * DECAY_RATES[scale])
            added = np.exp((new.time - as_of) * DECAY_RATES[scale])
            removed = np.exp((old.time - as_of) * DECAY_RATES[scale])
            for part in range(len(counts)):
                for type_index in range(counts.shape[1]):
                    counts[part, type_index, scale] *= decay
                part_added = added * _PART_FRACTIONS[part, new.trust]
                part_removed = removed * _PART_FRACTIONS[part, old.trust]
                counts[part, counter_type, scale] += part_added - part_removed
                if counter_type == IMPRESSIONS:
                    counts[part, EXPECTED_CLICKS, scale] += (
                        part_added / new.list_length - part_removed / old.list_length
                    )
        partial.as_of, last_times = as_of, partial.last_times
        part = _TRUSTED if new.trust else _UNTRUSTED
        last_times[part, counter_type] = max(last_times[part, counter_type], new.time)
        if counter_type == READS:
            added_weight = 0 if np.isinf(new.time) else _USER_WEIGHTS[new.trust]
            replaced_weight = 0 if np.isinf(old.time) else _USER_WEIGHTS[old.trust]
            partial.user_count += added_weight - replaced_weight


@jit_compile(nogil=True)
def derive_counters(table: StructuredArray, partials: StructuredArray, rows: IntArray) -> None:
    """Set `rows` of a `COUNTER_DTYPE` table from the same rows of `partials`."""
    for row in rows:
        counters, partial = table[row], partials[row]
        counts, last_times = partial.counts, partial.last_times
        # A subtraction may leave a negative rounding error.
        counters.as_of, counters.user_count = partial.as_of, max(partial.user_count, 0)
        surge_weight = min(counts[_UNTRUSTED, READS, DAILY_SCALE_INDEX] / _SURGE_READS, 1) ** 2
        weight = max(surge_weight, _MIN_UNTRUSTED_WEIGHT)
        for type_index in range(counts.shape[1]):
            for scale in range(len(DECAY_RATES)):
                untrusted_count = weight * counts[_UNTRUSTED, type_index, scale]
                count = counts[_TRUSTED, type_index, scale] + untrusted_count
                counters.counts[type_index, scale] = max(count, 0)
        # A time cannot be discounted, so the untrusted ones apply only in a surge.
        is_surge = surge_weight > _MIN_UNTRUSTED_WEIGHT
        for type_index in range(last_times.shape[1]):
            counters.last_times[type_index] = max(
                last_times[_TRUSTED, type_index], last_times[_UNTRUSTED, type_index] * is_surge
            )
        for index in range(COVISITED_ARTICLE_COUNT):
            counters.covisited_keys[index] = partial.covisited_keys[index]
            counters.covisitation_counts[index] = (
                partial.covisitation_counts[index] / _COVISIT_SCALE
            )

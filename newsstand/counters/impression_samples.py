"""Samples of the latest impressions that contained an article, each with a click flag."""

import numpy as np

from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.bit_counts import count_set_bits
from newsstand.numeric.jit import jit_compile

SAMPLES_PER_ARTICLE = 64
_BLOOM_BITS = 256
_SET_SIZES = np.log1p(-np.arange(_BLOOM_BITS) / _BLOOM_BITS) / np.log1p(-1 / _BLOOM_BITS)
"""The expected number of keys in a filter, by its number of set bits."""

IMPRESSION_SAMPLE_DTYPE = np.dtype(
    [
        ("time", "<f8"),
        ("bloom_filter", "<u8", (_BLOOM_BITS // 64,)),  # of the impression's article keys
        ("list_length", "<u2"),
        ("clicked", "?"),
    ]
)


@jit_compile()
def add_to_bloom_filter(bloom_filter: IntArray, key: int) -> None:
    """Set the bit for `key` in place."""
    bloom_filter[key % _BLOOM_BITS // 64] |= np.uint64(1) << np.uint64(key % 64)


@jit_compile()
def estimate_overlap(samples: StructuredArray, keys: IntArray) -> FloatArray:
    """Return the estimated number of `keys` in each sample's list, shape (sample_count,)."""
    bloom_filter = np.zeros(_BLOOM_BITS // 64, np.uint64)
    for key in keys:
        add_to_bloom_filter(bloom_filter, key)
    overlaps = np.empty(len(samples))
    for index, sample in enumerate(samples):
        bit_count = np.int64(0)
        for word, bits in enumerate(bloom_filter):
            bit_count += np.int64(count_set_bits(bits | sample.bloom_filter[word]))
        overlap = sample.list_length + len(keys) - _SET_SIZES[min(int(bit_count), _BLOOM_BITS - 1)]
        overlaps[index] = min(max(overlap, 1), sample.list_length, len(keys))
    return overlaps

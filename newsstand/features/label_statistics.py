"""How often one user has read the labels of each candidate, and how that compares with others."""

import math
from itertools import accumulate, chain

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.catalogue.label_table import KIND_COUNT
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.users.profile import UserProfile

MIN_COUNT, MAX_COUNT, LIFT_SUM, MIN_LIFT, MAX_LIFT = range(5)
"""Statistics over an article's labels of one kind, or 0 if it has none. Lifts are logarithms."""

_SMOOTHING_READS = 5
"""Reads of the average user, added to each user's own."""


def compute_label_statistics(
    catalogue: Catalogue, rows: IntArray, profile: UserProfile
) -> FloatArray:
    """Return shape (kind_count, statistic_count, row_count)."""
    affinities = [profile.category_affinities, profile.source_affinities, profile.tag_affinities]
    for name in catalogue.generation.label_priors.attributes:
        affinities.append(profile.attribute_affinities.get(name, {}))
    return _compute_statistics(
        catalogue.labels.values,
        catalogue.labels.offsets,
        rows,
        np.fromiter(map(hash, chain(*affinities)), np.int64),
        np.fromiter(chain(*map(dict.values, affinities)), np.int64),
        np.fromiter(accumulate(map(len, affinities), initial=0), np.int64),
        profile.read_count,
    )


@jit_compile()
def _compute_statistics(
    entries: StructuredArray,
    offsets: IntArray,
    rows: IntArray,
    read_hashes: IntArray,
    read_counts: IntArray,
    kind_offsets: IntArray,
    total_read_count: int,
) -> FloatArray:
    statistics = np.zeros((KIND_COUNT, MAX_LIFT + 1, len(rows)))
    for index, row in enumerate(rows):
        previous_kind = -1
        for label in entries[offsets[row] : offsets[row + 1]]:
            count, start, end = 0, kind_offsets[label.kind], kind_offsets[label.kind + 1]
            hashes, counts = read_hashes[start:end], read_counts[start:end]
            for position in range(len(hashes)):  # Branchless, and so faster than a search.
                count += counts[position] * (hashes[position] == label.hash)
            smoothed_count = max(count, 0) / label.prior + _SMOOTHING_READS
            lift = math.log(smoothed_count / (total_read_count + _SMOOTHING_READS))
            values = statistics[label.kind, :, index]
            if label.kind != previous_kind:
                values[MIN_COUNT] = values[MAX_COUNT] = count
                values[MIN_LIFT] = values[MAX_LIFT] = lift
            values[MIN_COUNT] = min(values[MIN_COUNT], count)
            values[MAX_COUNT] = max(values[MAX_COUNT], count)
            values[MIN_LIFT] = min(values[MIN_LIFT], lift)
            values[MAX_LIFT] = max(values[MAX_LIFT], lift)
            values[LIFT_SUM], previous_kind = values[LIFT_SUM] + lift, label.kind
    return statistics

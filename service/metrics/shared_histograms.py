"""Duration histograms that are summed over the processes of one server.

They use anonymous shared memory. With prometheus_client's memory-mapped files, a full disk would
crash the workers.
"""

import mmap
import threading
from bisect import bisect_left
from collections import defaultdict
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from newsstand.numeric.arrays import FloatArray

BUCKET_BOUNDS = (0.00025, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

Labels = tuple[str, ...]

# `values` has a count per bucket bound, the count of the +Inf bucket, and the sum in seconds.
_ROW_DTYPE = np.dtype([("labels", "S136"), ("values", np.float64, len(BUCKET_BOUNDS) + 2)])
_ROWS_PER_SLOT = 4096


class Histogram(NamedTuple):
    """The observations of one label combination."""

    cumulative_counts: FloatArray
    """Observations up to each bound, then the total; shape (len(BUCKET_BOUNDS) + 1,)."""
    sum_seconds: float

    @property
    def total(self) -> int:
        """The number of observations."""
        return int(self.cumulative_counts[-1])


class SharedHistograms:
    """Created before the fork. Each process writes to its own slot, with no inter-process lock."""

    def __init__(self, slot_count: int) -> None:
        buffer = mmap.mmap(-1, slot_count * _ROWS_PER_SLOT * _ROW_DTYPE.itemsize)
        self._slots = np.frombuffer(buffer, _ROW_DTYPE).reshape(slot_count, _ROWS_PER_SLOT)
        self._lock = threading.Lock()
        self.bind_worker(0)

    def bind_worker(self, worker_index: int) -> None:
        """Write to the slot of `worker_index`, continuing its previous process's counts."""
        self._worker_rows = self._slots[worker_index % len(self._slots)]
        self._values_by_labels: dict[Labels, memoryview[float]] = {}

    def observe(self, labels: Labels, seconds: float) -> None:
        """Record a duration. `labels` must have no spaces and low cardinality: no client input."""
        with self._lock:
            values = self._values_by_labels.get(labels) or self._get_or_insert_row(labels)
            values[bisect_left(BUCKET_BOUNDS, seconds)] += 1
            values[-1] += seconds

    def sum_workers(self) -> dict[Labels, Histogram]:
        """Return the histograms by labels, summed over all slots."""
        sums = defaultdict[Labels, FloatArray](lambda: np.zeros(_ROW_DTYPE["values"].shape))
        for slot in self._slots:
            for row in takewhile(itemgetter("labels"), slot):
                if row["values"].any():  # An empty row's labels may be partially written.
                    sums[tuple(row["labels"].decode().split(" "))] += row["values"]
        return {labels: Histogram(sums[labels][:-1].cumsum(), sums[labels][-1]) for labels in sums}

    def _get_or_insert_row(self, labels: Labels) -> "memoryview[float]":
        encoded_labels = " ".join(labels).encode()
        row = next(row for row in self._worker_rows if row["labels"] in (encoded_labels, b""))
        row["labels"] = encoded_labels
        self._values_by_labels[labels] = row["values"].data
        return self._values_by_labels[labels]

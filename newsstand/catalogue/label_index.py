"""An inverted index from labels to catalogue rows, which evaluates selectors."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from newsstand.data.selectors import Label, Selector
from newsstand.numeric.arrays import BoolArray


class LabelIndex:
    """Append-only, so a replaced row keeps its labels. One thread may add while others read."""

    def __init__(self) -> None:
        self._rows_by_label: dict[Label, array[int]] = defaultdict(lambda: array("q"))

    def __contains__(self, label: Label) -> bool:
        return label in self._rows_by_label

    def add(self, row: int, labels: Iterable[Label]) -> None:
        """Index `row`, which must be greater than all earlier rows, under `labels`."""
        for label in labels:
            self._rows_by_label[label].append(row)

    def compute_mask(self, selector: Selector, row_count: int) -> BoolArray:
        """Return which of the first `row_count` rows match `selector`, shape (row_count,)."""
        mask = np.full(row_count, selector.is_negated)
        for label in selector.labels:
            if label_rows := self._rows_by_label.get(label):
                # A copy, because an array cannot grow while its buffer is exported.
                rows = np.frombuffer(label_rows.tobytes(), np.int64)
                mask[rows[: rows.searchsorted(row_count)]] = not selector.is_negated
        return mask

"""An append-only array whose rows differ in length, in a layout that compiled code can read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from newsstand.numeric.arrays import IntArray, ensure_capacity


class RaggedArray:
    """One thread may append while others read the rows that they already hold."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.values: NDArray[Any] = np.zeros(0, dtype)
        self.offsets: IntArray = np.zeros(1, np.int64)
        """Row n is `values[offsets[n] : offsets[n + 1]]`."""
        self._row_count = 0

    def append_rows(self, values: NDArray[Any] | Sequence[Any], lengths: Sequence[int]) -> None:
        """Append rows of `lengths`, whose concatenation is `values`."""
        first_row, start = self._row_count, int(self.offsets[self._row_count])
        self._row_count += len(lengths)
        self.values = ensure_capacity(self.values, start + len(values))
        self.values[start : start + len(values)] = values
        self.offsets = ensure_capacity(self.offsets, self._row_count + 1)
        self.offsets[first_row + 1 : self._row_count + 1] = start + np.cumsum(lengths)

    def get_row(self, row: int) -> NDArray[Any]:
        """Return a view of one row."""
        return self.values[self.offsets[row] : self.offsets[row + 1]]

"""The low-rank projections of the article vectors, at one byte a dimension, for shortlisting."""

import numpy as np

from newsstand.models.projection import LowRankProjection
from newsstand.numeric.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    StructuredArray,
    ensure_capacity,
    top_k_indices,
)
from newsstand.numeric.jit import jit_compile

_BLOCK_ROWS = 32
_MAX_CODE = 127


class ProjectionTable:
    """Append-only. A block holds rows of one cell of the quantizer, so a scan can skip it whole."""

    def __init__(self, projection: LowRankProjection) -> None:
        self._projection = projection
        self._cell_count = len(projection.quantizer.centroids) if projection.quantizer else 1
        block_fields = [
            ("row_count", "i4"),
            ("rows", "i4", _BLOCK_ROWS),
            ("scales", "f4", _BLOCK_ROWS),
            # Transposed, so that the scan vectorizes over the rows.
            ("codes", "i1", (projection.rank, _BLOCK_ROWS)),
        ]
        self._blocks: StructuredArray = np.zeros(0, np.dtype(block_fields, align=True))
        self._block_cells: IntArray = np.zeros(0, np.int16)
        self._row_cells: IntArray = np.zeros(0, np.int16)
        self._last_blocks: IntArray = np.full(self._cell_count, -1)
        self._row_count = self._block_count = 0

    def append(self, vectors: FloatArray) -> None:
        """Append a row for each of `vectors`, shape (row_count, dimensions)."""
        projected, quantizer = vectors @ self._projection.article_basis, self._projection.quantizer
        scales = np.abs(projected).max(axis=1).clip(min=1e-9) / _MAX_CODE
        codes = np.rint(projected / scales[:, None])
        rows = np.arange(self._row_count, self._row_count + len(vectors))
        self._row_count += len(rows)
        self._row_cells = ensure_capacity(self._row_cells, self._row_count)
        self._row_cells[rows] = quantizer.assign_cells(projected) if quantizer else 0
        capacity = self._row_count // _BLOCK_ROWS + min(self._cell_count, self._row_count)
        self._blocks = blocks = ensure_capacity(self._blocks, capacity)
        self._block_cells = ensure_capacity(self._block_cells, capacity)
        # A concurrent scan ignores these rows, which are beyond its mask.
        self._block_count, indices, offsets = _allocate_rows(
            blocks, self._block_cells, self._block_count, self._last_blocks, self._row_cells, rows
        )
        blocks["scales"][indices, offsets], blocks["codes"][indices, :, offsets] = scales, codes

    def count_by_cell(self, rows: IntArray) -> IntArray:
        """Return how many of `rows` are in each cell, shape (cell_count,)."""
        return np.bincount(self._row_cells[rows], minlength=self._cell_count)

    def find_shortlist(
        self, mask: BoolArray, cells: IntArray | None, vector: FloatArray, size: int
    ) -> IntArray:
        """Return the `size` rows of `mask` with the highest estimated products with `vector`.

        Only `cells` are probed, or all if it is None.
        """
        weights = np.asarray(vector @ self._projection.user_basis, np.float32)
        is_probed = np.zeros(self._cell_count, bool)
        is_probed[slice(None) if cells is None else cells] = True
        block_count = self._block_count  # First, since the arrays may grow.
        rows, estimates = _scan_blocks(
            self._blocks, self._block_cells[:block_count], is_probed, mask, weights
        )
        return rows[top_k_indices(estimates, size)]


@jit_compile()
def _allocate_rows(
    blocks: StructuredArray,
    block_cells: IntArray,
    block_count: int,
    last_blocks: IntArray,
    row_cells: IntArray,
    rows: IntArray,
) -> tuple[int, IntArray, IntArray]:
    """Return the new block count, and each row's block index and offset."""
    indices, offsets = np.empty_like(rows), np.empty_like(rows)
    for position, row in enumerate(rows):
        cell = row_cells[row]
        if last_blocks[cell] < 0 or blocks[last_blocks[cell]].row_count == _BLOCK_ROWS:
            last_blocks[cell], block_cells[block_count] = block_count, cell
            block_count += 1
        block = blocks[last_blocks[cell]]
        indices[position], offsets[position] = last_blocks[cell], block.row_count
        block.rows[block.row_count] = row
        block.row_count += 1
    return block_count, indices, offsets


@jit_compile(fastmath=True)
def _scan_blocks(
    blocks: StructuredArray,
    block_cells: IntArray,
    is_probed: BoolArray,
    mask: BoolArray,
    weights: FloatArray,
) -> tuple[IntArray, FloatArray]:
    """Return the rows of `mask` in the probed cells, and their products with `weights`."""
    capacity, count = len(mask) + _BLOCK_ROWS, 0
    rows, products = np.empty(capacity, np.int64), np.empty(capacity, np.float32)
    for index, cell in enumerate(block_cells):
        if is_probed[cell]:
            block, start = blocks[index], count
            for offset in range(_BLOCK_ROWS):
                total = np.float32(0)
                for dimension in range(block.codes.shape[0]):
                    total += weights[dimension] * np.float32(block.codes[dimension, offset])
                products[start + offset] = total * block.scales[offset]
            for offset in range(block.row_count):  # Compacts in place, without a branch.
                row = block.rows[offset]
                rows[count], products[count] = row, products[start + offset]
                count += row < len(mask) and mask[row]
    return rows[:count], products[:count]

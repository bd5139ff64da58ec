"""Inner products with selected rows of a matrix, without copying the rows."""

import numpy as np

from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile


@jit_compile(fastmath=True)
def compute_dense_products(
    matrix: FloatArray, columns: StructuredArray, rows: IntArray, vector: FloatArray
) -> FloatArray:
    """Return `matrix[columns["slot"][rows]] @ vector` as float32, shape (row_count,)."""
    products = np.empty(len(rows), np.float32)
    for index, row in enumerate(rows):
        values, total = matrix[columns[row].slot], np.float32(0)
        for dimension in range(len(vector)):
            total += values[dimension] * vector[dimension]
        products[index] = total
    return products


@jit_compile(fastmath=True)
def compute_binary_products(
    offsets: IntArray, indices: IntArray, rows: IntArray, vector: FloatArray
) -> FloatArray:
    """Return the same for `rows` of a CSR matrix of ones, as float64."""
    products = np.empty(len(rows))
    for index, row in enumerate(rows):
        total = 0.0
        for column in indices[offsets[row] : offsets[row + 1]]:
            total += vector[column]
        products[index] = total
    return products

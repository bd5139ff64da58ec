"""The array operations whose API differs between NumPy and torch.

Each model's equations are written once against this interface. Training runs them on torch, for
the gradients; everything else runs them on NumPy and never imports torch.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from newsstand.numeric.arrays import ArrayLike

Weights = dict[str, ArrayLike]


class ArrayBackend(NamedTuple):
    """One array library's implementation of each operation."""

    from_numpy: Callable[[ArrayLike], ArrayLike]
    """Converts a NumPy array to the backend's array type."""
    sigmoid: Callable[[ArrayLike], ArrayLike]
    tanh: Callable[[ArrayLike], ArrayLike]
    concatenate: Callable[[Sequence[ArrayLike], int], ArrayLike]
    split: Callable[[ArrayLike, list[int], int], Sequence[ArrayLike]]
    """`split(matrix, sizes, axis)` returns consecutive slices of those sizes."""
    take_rows: Callable[[ArrayLike, ArrayLike], ArrayLike]
    """`take_rows(matrix, rows)` returns `matrix[rows]`."""
    sparse_matmul: Callable[[ArrayLike, ArrayLike], ArrayLike]
    """Returns the dense product of a SciPy CSR array and a matrix."""


def _split_matrix(matrix: ArrayLike, sizes: list[int], axis: int) -> list[ArrayLike]:
    bounds = pairwise(accumulate(sizes, initial=0))
    return [matrix[:, start:end] if axis else matrix[start:end] for start, end in bounds]


def _sparse_matmul(sparse: ArrayLike, matrix: ArrayLike) -> ArrayLike:
    product = sparse @ matrix
    return product if isinstance(product, np.ndarray) else product.toarray()


NUMPY = ArrayBackend(
    from_numpy=np.asarray,
    sigmoid=lambda x: 0.5 * np.tanh(0.5 * x) + 0.5,
    tanh=np.tanh,
    concatenate=np.concatenate,
    split=_split_matrix,
    take_rows=lambda matrix, rows: matrix[rows],
    sparse_matmul=_sparse_matmul,
)

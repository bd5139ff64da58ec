"""Differentiable inner products of selected (user, article) pairs, without copying vectors."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from newsstand.numeric.arrays import ArrayLike, IntArray
from newsstand.training.loop import TORCH, to_tensor

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def compute_sampled_products(
    user_vectors: Tensor, article_vectors: Tensor, user_rows: IntArray, article_rows: IntArray
) -> Tensor:
    """Return `user_vectors[user_rows[i]] · article_vectors[article_rows[i]]` for each i.

    The result has shape (len(user_rows),). Only `user_vectors` receives a gradient.
    """
    user_count, article_count = len(user_vectors), len(article_vectors)
    # An impression's clicked article occurs in each of its pairs, but is scored only once.
    flat_indices, inverse = np.unique(
        user_rows.astype(np.int64) * article_count + article_rows, return_inverse=True
    )
    indptr = np.searchsorted(flat_indices, np.arange(user_count + 1) * article_count)
    pattern = sparse.csr_array(
        (np.zeros(len(flat_indices), np.float32), flat_indices % article_count, indptr),
        shape=(user_count, article_count),
    )
    products: Tensor = _SampledProduct.apply(user_vectors, article_vectors, pattern)  # type: ignore[no-untyped-call]
    return products.index_select(0, to_tensor(inverse))


class _SampledProduct(torch.autograd.Function):
    """The entries of `user_vectors @ article_vectors.T` in a CSR sparsity pattern."""

    @staticmethod
    def forward(
        context: Any, user_vectors: Tensor, article_vectors: Tensor, pattern: ArrayLike
    ) -> Tensor:
        context.article_vectors, context.pattern = article_vectors, pattern
        indptr, indices, zeros = map(to_tensor, (pattern.indptr, pattern.indices, pattern.data))
        mask = torch.sparse_csr_tensor(
            indptr, indices, zeros, pattern.shape, check_invariants=False
        )
        products: Tensor = torch.sparse.sampled_addmm(
            mask, user_vectors, article_vectors.T
        ).values()
        return products

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        context.pattern.data = gradient.cpu().numpy()
        return TORCH.sparse_matmul(context.pattern, context.article_vectors), None, None

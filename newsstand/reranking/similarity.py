"""The cosine for de-duplication: a weighted sum of the lexical and the embedding cosine.

De-duplication compares few pairs, sequentially, which vectorizes badly, so this is JIT-compiled.
"""

from typing import TypeAlias

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.catalogue.vector_table import as_read_only
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.text.hashed_tfidf import LEXICAL_TERM_COUNT

DuplicateIndex: TypeAlias = tuple[StructuredArray, FloatArray, StructuredArray, float]
"""A catalogue's lexical vectors, article vectors and columns, and the embedding cosine's weight.

Numba takes four times as long to dispatch on a named tuple.
"""


def make_duplicate_index(
    catalogue: Catalogue, semantic_weight: float | None = None
) -> DuplicateIndex:
    """Return views of the current rows. `semantic_weight` defaults to the generation's."""
    weight = catalogue.generation.semantic_weight if semantic_weight is None else semantic_weight
    vectors = as_read_only(catalogue.vector_table.matrix)
    return catalogue.lexical_vectors, vectors, catalogue.columns, float(weight)


@jit_compile(fastmath=True)
def compute_similarity(index: DuplicateIndex, row: int, other_row: int, threshold: float) -> float:
    """Return the cosine of two rows. A value that cannot exceed `threshold` may be too low."""
    lexical_vectors, vectors, columns, semantic_weight = index
    first, second, cosine = lexical_vectors[row], lexical_vectors[other_row], np.float32(0)
    terms, weights = second.terms, second.weights
    for first_index in range(LEXICAL_TERM_COUNT):
        term, weight = first.terms[first_index], first.weights[first_index]
        for second_index in range(LEXICAL_TERM_COUNT):
            cosine += weight * weights[second_index] * np.float32(terms[second_index] == term)
    similarity: float = (1 - semantic_weight) * cosine.item()
    if semantic_weight and similarity + semantic_weight > threshold:
        article, other, product = columns[row], columns[other_row], np.float32(0)
        vector, other_vector = vectors[article.slot], vectors[other.slot]
        for dimension in range(len(vector)):
            product += vector[dimension] * other_vector[dimension]
        similarity += semantic_weight * product * article.inverse_norm * other.inverse_norm
    return similarity


@jit_compile()
def compute_similarities(
    index: DuplicateIndex, rows: IntArray, other_rows: IntArray, threshold: float
) -> FloatArray:
    """Return `compute_similarity` for every pair, shape (len(rows), len(other_rows))."""
    similarities = np.empty((len(rows), len(other_rows)))
    for row_index, row in enumerate(rows):
        for other_index, other_row in enumerate(other_rows):
            similarities[row_index, other_index] = compute_similarity(
                index, row, other_row, threshold
            )
    return similarities

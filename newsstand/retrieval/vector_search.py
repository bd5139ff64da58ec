"""Top-k retrieval by the inner product of a user vector with the article vectors."""

from collections.abc import Callable

from newsstand.catalogue import CandidatePool
from newsstand.models.projection import LowRankProjection, get_shortlist_size
from newsstand.numeric.arrays import FloatArray, IntArray, top_k_sorted

VectorRetriever = Callable[[CandidatePool, str, FloatArray, int], list[int]]
"""Maps a pool, a user model's name, the user vector and a count to catalogue rows, best first."""

# Below this many matrix elements, a full scan is as fast as a shortlist.
_MIN_ELEMENTS_FOR_SHORTLIST = 1_000_000


def select_projection(pool: CandidatePool, model: str) -> LowRankProjection | None:
    """Return the projection with which to shortlist `pool` for `model`, or None for a full scan."""
    generation = pool.catalogue.generation
    is_large = len(pool) * generation.dimensions > _MIN_ELEMENTS_FOR_SHORTLIST
    return generation.projection if is_large and model == generation.serving_model else None


def select_cells(pool: CandidatePool, vector: FloatArray, count: int) -> IntArray | None:
    """Return the cells to probe for the `count` best rows for `vector`, or None for all."""
    projection = pool.catalogue.generation.projection
    if not (projection and projection.quantizer):
        return None
    # A filter can leave few cells, which rank its articles coarsely, so it must not shrink a probe.
    size = projection.quantizer.get_probe_size(pool.unfiltered_size, count)
    return projection.quantizer.select_cells(vector @ projection.user_basis, pool.cell_sizes, size)


def search_in_memory(pool: CandidatePool, model: str, vector: FloatArray, count: int) -> list[int]:
    """Return the `count` catalogue rows with the highest inner products, in descending order.

    `vector` has shape (dimensions,), or (vocabulary size,) for a bag-of-words model.
    """
    catalogue = pool.catalogue
    if catalogue.projection_table and select_projection(pool, model):
        cells, size = select_cells(pool, vector, count), get_shortlist_size(count)
        rows = catalogue.projection_table.find_shortlist(pool.mask, cells, vector, size)
    else:
        rows = pool.rows
    if catalogue.generation.user_models[model].uses_bag_of_words:
        scores = catalogue.compute_word_products(rows, vector)
    else:
        scores = catalogue.compute_inner_products(rows, vector)
    return list(rows[top_k_sorted(scores, count)].tolist())

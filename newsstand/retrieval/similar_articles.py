"""Retrieval of the articles of a pool that resemble one article."""

import numpy as np

from newsstand.catalogue import CandidatePool
from newsstand.models.relatedness import EncodedArticle, RelatednessModel
from newsstand.numeric.arrays import IntArray, top_k_indices, top_k_sorted

_SHORTLIST_SIZE = 2000
_MIN_POOL_SIZE_FOR_SHORTLIST = 5000
_MAX_LEXICAL_SCAN_ROWS = 1000


def search_similar_rows(
    pool: CandidatePool, model: RelatednessModel, source: EncodedArticle, count: int
) -> list[int]:
    """Return the `count` rows with the highest cosines, then the latest of the source's story.

    The cosine is lexical if `source` has no embedding.
    """
    catalogue, (article, encoding) = pool.catalogue, source
    if encoding.vector.any():
        rows = _find_shortlist(pool, source)
        products = catalogue.compute_inner_products(rows, encoding.vector)
        cosines = products * catalogue.columns["inverse_norm"][rows]
    else:
        rows = np.array(pool.get_newest_rows(_MAX_LEXICAL_SCAN_ROWS), np.int64)
        lexical_vectors = catalogue.lexical_vectors.take(rows).tobytes()
        cosines = model.compute_lexical_cosines(encoding.lexical_vector, lexical_vectors)
    story_rows = catalogue.stories.get_latest_rows(article.effective_story_id, pool.now, count // 2)
    top_rows = rows[top_k_sorted(cosines, count)].tolist()
    return list(dict.fromkeys([*top_rows, *pool.intersect_rows(story_rows)]))


def _find_shortlist(pool: CandidatePool, source: EncodedArticle) -> IntArray:
    """Return a large pool's rows in the topics that are nearest to `source`, or else all rows.

    A feed's projection would not do: it is fitted to user vectors, and blurs similar articles.
    """
    model, (article, encoding) = pool.catalogue.generation.topic_model, source
    if not model or len(pool) <= _MIN_POOL_SIZE_FOR_SHORTLIST:
        return pool.rows
    (cosines,) = model.compute_cosines(encoding.vector[None], [article.category])
    return pool.rows[top_k_indices(cosines.take(pool.main_topics), _SHORTLIST_SIZE)]

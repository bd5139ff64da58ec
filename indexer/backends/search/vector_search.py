"""Inner-product search with `script_score` queries on a generation's encodings."""

from more_itertools import chunked

from indexer.backends.search.generations import CELL_FIELD, SearchGenerationStore
from indexer.backends.search.index import get_hits
from indexer.backends.search.labels import selector_query
from indexer.backends.search.queries import Json, all_of, any_of, none_of, range_query, terms_query
from indexer.backends.search.vector_backends import MAX_HITS, script_score_query, to_inner_product
from indexer.store import SearchScope, VectorSearch
from newsstand.models.projection import LowRankProjection
from newsstand.numeric.arrays import FloatArray, IntArray

_MAX_TERMS = 65_536


class ScriptScoreVectorSearch(VectorSearch):
    def __init__(self, generations: SearchGenerationStore) -> None:
        self._generations = generations

    def search_by_vector(
        self,
        scope: SearchScope,
        vector: FloatArray,
        limit: int,
        projection: LowRankProjection | None = None,
        cells: IntArray | None = None,
    ) -> list[tuple[str, float]]:
        if not vector.size:
            return []
        query, projected = build_scope_query(scope), None
        if projection and self._generations.has_projections(scope.generation):
            projected = vector @ projection.user_basis
            if cells is not None:
                query = all_of(query, terms_query(CELL_FIELD, map(str, cells.tolist())))
        backend = self._generations.get_vector_backend()
        body = backend.build_search(query, vector, limit, projected)
        return self._search_top_k(scope, body, limit)

    def search_by_words(
        self, scope: SearchScope, words: IntArray, weights: FloatArray, limit: int
    ) -> list[tuple[str, float]]:
        weights_by_word = dict(zip(map(str, words.tolist()), weights.tolist(), strict=True))
        terms = [terms_query("words", batch) for batch in chunked(weights_by_word, _MAX_TERMS)]
        has_word = any_of(*terms) if terms else {"match_none": {}}
        # The inverted index finds the articles that share a word. The others have inner product
        # 0, which is score 1, so they rank above those with a negative inner product.
        queries = [
            script_score_query(
                all_of(build_scope_query(scope), has_word), "words", weights=weights_by_word
            ),
            {"constant_score": {"filter": all_of(build_scope_query(scope), none_of(has_word))}},
        ]
        return self._search_top_k(scope, {"query": any_of(*queries)}, limit)

    def _search_top_k(self, scope: SearchScope, body: Json, limit: int) -> list[tuple[str, float]]:
        response = self._generations.get_encoding_index(scope.generation).search(
            {
                **body,
                "stored_fields": "_none_",
                "docvalue_fields": ["id"],
                "size": min(limit, MAX_HITS),
            },
            batch=False,
            filter_path="hits.hits._score,hits.hits.fields",
        )
        return [
            (hit["fields"]["id"][0], to_inner_product(hit["_score"])) for hit in get_hits(response)
        ]


def build_scope_query(scope: SearchScope) -> Json:
    """Return a filter query that matches the articles in `scope`."""
    _, now, settings, filters = scope
    conditions = [*map(selector_query, filters.selectors)]
    if filters.max_age_hours is not None:
        conditions.append(range_query("born", "gte", filters.get_min_published_at(now)))

    overrides = settings.category_lifetime_hours
    within_lifetime = any_of(
        *(
            all_of(
                terms_query("category", [name]),
                range_query("born", "gt", now - settings.get_lifetime(name)),
            )
            for name in overrides
        ),
        all_of(
            none_of(terms_query("category", overrides)),
            range_query("born", "gt", now - settings.get_lifetime()),
        ),
    )
    unexpired = any_of(
        range_query("expires_at", "gt", now),
        all_of(none_of({"exists": {"field": "expires_at"}}), within_lifetime),
    )
    return all_of(
        {"term": {"withdrawn": False}}, range_query("born", "lte", now), unexpired, *conditions
    )

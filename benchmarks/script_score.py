"""The store's `script_score` retrieval with and without the shortlist, and an untuned script."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from more_itertools import chunked

from indexer.backends.search import open_search_store
from indexer.backends.search.index import Index, get_hits
from indexer.backends.search.transport import SearchTransport
from indexer.backends.search.vector_search import build_scope_query
from indexer.store import SearchScope, Store
from newsstand.data.records import Article
from newsstand.data.requests import Filters
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.projection import LowRankProjection
from newsstand.numeric.arrays import FloatArray
from newsstand.settings.deployment import StoreSettings
from newsstand.settings.feed import FeedSettings

GENERATION = "benchmark"
LIMIT = 100
WARM_UP_COUNT, ROUND_COUNT = 30, 3

Search = Callable[[FloatArray], list[str]]

UNTUNED_SCRIPTS = {
    "dense_vector": "double x = dotProduct(params.vector, 'embedding');",
    "binary": """
        BytesRef stored = doc['vector'].value;
        List vector = params.vector;
        double x = 0;
        for (int i = 0; i < vector.size(); i++) {
          int offset = stored.offset + 4 * i;
          int bits = (stored.bytes[offset] & 255) | (stored.bytes[offset + 1] & 255) << 8
              | (stored.bytes[offset + 2] & 255) << 16 | stored.bytes[offset + 3] << 24;
          x += Float.intBitsToFloat(bits) * (double) vector.get(i);
        }
    """,
}


def measure_retrieval(
    store_url: str, vectors: FloatArray, queries: FloatArray, projection: LowRankProjection | None
) -> Iterator[str]:
    """Yield each method's time to retrieve the top 100 of `vectors`, and its recall@100."""
    prefix = f"benchmark{secrets.token_hex(4)}"
    settings = StoreSettings(url=store_url, prefix=prefix, timeout_seconds=60)
    store, transport = open_search_store(settings), SearchTransport(settings)
    index = Index(transport, f"encodings-{GENERATION}")
    scope = SearchScope(GENERATION, time.time(), FeedSettings(), Filters())
    if quantizer := projection and projection.quantizer:
        row_cells = quantizer.assign_cells(vectors @ projection.article_basis)
        cell_sizes = np.bincount(row_cells, minlength=len(quantizer.centroids))

    def search_store(projection: LowRankProjection | None, query: FloatArray) -> list[str]:
        scope_now = scope._replace(now=time.time())  # A constant filter would be cached.
        cells = None
        if projection and quantizer:
            size = quantizer.get_probe_size(len(vectors), LIMIT)
            cells = quantizer.select_cells(query @ projection.user_basis, cell_sizes, size)
        results = store.vector_search.search_by_vector(scope_now, query, LIMIT, projection, cells)
        return [id for id, _ in results]

    searches: dict[str, Search] = {
        "shortlist": partial(search_store, projection),
        "full scan": partial(search_store, None),
        "untuned": partial(search_untuned, index, scope),
    }
    exact = [set(map(str, np.argsort(-(vectors @ query))[:LIMIT])) for query in queries]
    try:
        _index_vectors(store, vectors, scope.now, projection)
        transport.request("POST", f"/{index.alias}/_forcemerge", batch=True, max_num_segments="5")
        index.refresh()
        for name, (wall, engine, python) in _time_searches(transport, searches, queries).items():
            recall = np.mean(
                [
                    len(expected_ids.intersection(searches[name](query))) / len(expected_ids)
                    for query, expected_ids in zip(queries, exact, strict=True)
                ]
            )
            yield (
                f"script_score, {name}: {wall:.1f} ms; CPU {engine:.1f} ms in the engine and "
                f"{python:.1f} ms in Python; recall {recall:.2%}"
            )
    finally:
        index.drop()


def _index_vectors(
    store: Store, vectors: FloatArray, now: float, projection: LowRankProjection | None
) -> None:
    no_words = np.empty(0, np.int32)
    encoded = (
        (
            Article(str(row), "Title", published_at=now - 60),
            ArticleEncoding("", vector, no_words, b""),
        )
        for row, vector in enumerate(vectors)
    )
    for batch in chunked(encoded, 5000):
        store.generations.put_encodings(GENERATION, batch, projection)


def search_untuned(index: Index, scope: SearchScope, query: FloatArray) -> list[str]:
    """Return the ids of the top `LIMIT` articles, scored by the untuned script."""
    source = (
        UNTUNED_SCRIPTS[index.transport.get_connection().vector_backend]
        + "return x < 0 ? 1 / (1 - x) : x + 1;"
    )
    script = {"source": source, "params": {"vector": query.tolist()}}
    search = {"query": {"script_score": {"query": build_scope_query(scope), "script": script}}}
    response = index.search(
        search | {"size": LIMIT, "stored_fields": "_none_", "docvalue_fields": ["id"]},
        filter_path="hits.hits._score,hits.hits.fields",
    )
    return [hit["fields"]["id"][0] for hit in get_hits(response)]


def read_clocks(transport: SearchTransport) -> FloatArray:
    """Return the wall time, the engine's CPU time and this process's CPU time, in ms."""
    nodes = transport.request("GET", "/_nodes/stats/process")["nodes"].values()
    engine_ms = sum(node["process"]["cpu"]["total_in_millis"] for node in nodes)
    return np.array([1000 * time.perf_counter(), engine_ms, 1000 * time.process_time()])


def _time_searches(
    transport: SearchTransport, searches: Mapping[str, Search], queries: FloatArray
) -> dict[str, FloatArray]:
    """Return each search's `read_clocks` per query: the best of interleaved rounds."""
    rounds: dict[str, list[FloatArray]] = {name: [] for name in searches}
    for batch in queries[:WARM_UP_COUNT], *[queries] * ROUND_COUNT:
        for name, search in searches.items():
            start = read_clocks(transport)
            for query in batch:
                search(query)
            wall_ms = 1000 * time.perf_counter()
            time.sleep(1.1)  # The engine caches its process statistics for a second.
            end = np.r_[wall_ms, read_clocks(transport)[1:]]
            rounds[name].append((end - start) / len(batch))
    return {name: np.min(times[1:], axis=0) for name, times in rounds.items()}

"""The cluster deployment: `script_score` retrieval, feeds with both matchers, writes and Celery."""

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from more_itertools import chunked

from benchmarks import events, routes, script_score
from benchmarks.events import (
    HTTP_BATCH_SIZE,
    IMPORT_BATCH_SIZE,
    POST_EVENT_COUNT,
    import_views,
    make_view_events,
    post_views,
)
from benchmarks.load import CONNECTIONS, run_wrk
from benchmarks.sample import Sample
from indexer.backends.search.index import BulkOperation, Index
from indexer.backends.search.queries import all_of
from indexer.backends.search.transport import SearchTransport
from indexer.store import SearchScope
from newsstand.data.requests import Filters
from newsstand.settings import Settings
from tests.support.deployments import create_cluster_settings
from tests.support.processes import CommandProcess
from tests.support.servers import OptimizedOpenSearch, Valkey, get_or_start_server
from tests.support.serving import run_server, wait_until
from workers.context import AppContext
from workers.jobs.activate import activate_generation, build_derived_data
from workers.jobs.update_counters import CounterUpdater

USER_COUNT, DURATION_SECONDS = 10_000, 8
_WRITE_BENCHMARKS: list[tuple[str, Callable[[Settings], float], int]] = [
    ("events over HTTP", post_views, HTTP_BATCH_SIZE),
    ("import", partial(import_views, event_count=POST_EVENT_COUNT), IMPORT_BATCH_SIZE),
]


def measure_cluster(sample: Sample) -> Iterator[str]:
    """Yield a result line for each cluster benchmark."""
    with (
        get_or_start_server("NEWSSTAND_TEST_OPENSEARCH_URL", OptimizedOpenSearch) as url,
        get_or_start_server("NEWSSTAND_TEST_REDIS_URL", Valkey) as broker_url,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        yield from script_score.measure_retrieval(
            url,
            sample.article_vectors,
            sample.user_vectors[:60],
            sample.snapshot.generation.projection,
        )
        # With a broker configured, `serve` leaves background work to Celery.
        overrides = {
            "broker": {"url": broker_url},
            "feed": {"lifetime_hours": sample.snapshot.catalogue.settings.lifetime_hours},
        }
        with create_cluster_settings(Path(temporary_directory, "home"), url) as settings:
            yield from _measure_feeds(sample, settings.with_overrides(overrides))
            yield _measure_celery(settings.with_overrides(overrides))
        for name, write_events, batch_size in _WRITE_BENCHMARKS:
            for _ in range(events.ROUND_COUNT):
                with create_cluster_settings(Path(temporary_directory, "home"), url) as settings:
                    seconds = write_events(settings.with_overrides(overrides))
                    yield f"{name}: {_compare_with_bulk_writes(settings, seconds, batch_size)}"


def _measure_feeds(sample: Sample, settings: Settings) -> Iterator[str]:
    context, source, user_ids = (
        AppContext(settings),
        sample.context,
        sample.user_ids[:USER_COUNT],
    )
    generation = sample.snapshot.generation
    context.store.articles.put_many(list(source.store.articles.scan()))
    context.store.events.add_many(
        [
            event
            for user_events in source.store.events.get_by_user(user_ids).values()
            for event in user_events
        ]
    )
    context.model_registry.add(generation, source.model_registry.get_record(generation.id).report)
    build_derived_data(
        context,
        generation,
        source.store.generations.get_encodings(generation.id, sample.article_ids),
    )
    CounterUpdater(context.store).refresh()
    activate_generation(context, generation.id)

    # The baseline runs only the query: no HTTP layer, user state fetch or de-duplication.
    index = Index(SearchTransport(settings.store), f"encodings-{generation.id}")
    scope = SearchScope(generation.id, time.time(), settings.feed, Filters())
    # The first round is a warm-up.
    for queries in sample.user_vectors[:40], sample.user_vectors[40:240]:
        start_time = time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as executor:
            list(executor.map(partial(script_score.search_untuned, index, scope), queries))
        baseline_rate = len(queries) / (time.perf_counter() - start_time)
    yield f"untuned script_score queries: {baseline_rate:,.0f}/s"

    for matcher in "store", "memory":
        with run_server(settings.with_overrides({"store": {"matcher": matcher}})) as server:
            run_wrk(server.url, sample.feed_requests[:USER_COUNT], DURATION_SECONDS)
            load = run_wrk(server.url, sample.feed_requests[:USER_COUNT], DURATION_SECONDS)
            ratio = load.requests_per_second / baseline_rate
            yield f"feed, matcher {matcher}: {load}; ratio {ratio:.1f}"
            if matcher == "memory":
                yield from routes.measure_routes(server, sample)


def _measure_celery(settings: Settings) -> str:
    context = AppContext(settings)
    generation = context.model_registry.get_pointer().generation
    user_ids = {view["user_id"] for view in make_view_events(POST_EVENT_COUNT)[-100:]}

    def is_applied() -> bool:
        return not any(
            user.pending_events
            for user in context.store.users.load_states(generation, user_ids).values()
        )

    with (
        CommandProcess(settings, "worker", "--queues", "default"),
        CommandProcess(settings, "beat"),
    ):
        seconds = post_views(settings)
        start_time = time.perf_counter()
        wait_until(is_applied, 600)
        seconds += time.perf_counter() - start_time
    return f"posted, and applied by Celery: {POST_EVENT_COUNT / seconds:,.0f} events/s"


def _compare_with_bulk_writes(settings: Settings, seconds: float, batch_size: int) -> str:
    """Compare with raw bulk writes. Each event is a log row and an update of a user buffer."""
    actual_rate, transport = POST_EVENT_COUNT / seconds, SearchTransport(settings.store)
    log_seconds, buffer_seconds = (
        _time_bulk_copy(Index(transport, indices), template, batch_size)
        for indices, template in (("events-*", "events"), ("inboxes", "inboxes"))
    )
    return (
        f"{actual_rate:,.0f}/s; raw inserts of the log rows {1 / log_seconds:,.0f}/s, "
        f"ratio {actual_rate * log_seconds:.2f}; "
        f"with the event buffers {1 / (log_seconds + buffer_seconds):,.0f}/s, "
        f"ratio {actual_rate * (log_seconds + buffer_seconds):.2f}"
    )


def _time_bulk_copy(index: Index, template: str, batch_size: int) -> float:
    """Return the seconds per document to copy `index` in durable batches."""
    copy = Index(index.transport, f"bare-{template}", template)
    writes = [
        BulkOperation(hit["_id"], hit["_source"], "") for hit in index.scan(all_of(), ["_seq_no"])
    ]
    copy.create()
    start_time = time.perf_counter()
    for batch in chunked(writes, batch_size):
        copy.write(batch)
    return (time.perf_counter() - start_time) / len(writes)

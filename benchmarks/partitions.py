"""Partitioned background work: one Celery worker against four, a takeover, and resuming."""

import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import chunked
from msgspec import structs

from benchmarks.deployment import BenchmarkDeployment
from benchmarks.load import get_cpu_seconds
from indexer.repositories.counter_state import acquire_fences, renew_fence
from indexer.repositories.job_state import CHECKPOINTS, STORY_CURSORS
from indexer.repositories.partition_leases import get_worker_leases
from indexer.store import Store
from newsstand.counters.table import CounterTable, compute_decayed_counts
from newsstand.data.partitions import group_by_partition, make_partitions
from newsstand.data.records import Event
from newsstand.numeric.arrays import FloatArray
from newsstand.timestamps import DAY, HOUR
from newsstand.users.context import UserContext
from tests.support.deployments import create_cluster_settings
from tests.support.processes import CommandProcess
from tests.support.servers import OptimizedOpenSearch, Valkey, get_or_start_server
from tests.support.serving import wait_until
from workers.context import AppContext
from workers.jobs.activate import activate_generation, build_derived_data
from workers.jobs.partition_counters import PartitionCounters, Progress, get_window, get_writer_name
from workers.jobs.update_counters import CounterUpdater

WARM_UP_COUNT, EVENT_COUNT, BATCH_SIZE = 2000, 30_000, 2000
PARTITION_COUNT, EVENTS_PER_DAY = 8, 2000
_TIMEOUT_SECONDS = 600


class _Run(NamedTuple):
    cpu_seconds: list[float]
    """Of each worker."""
    counts: FloatArray
    user_vectors: FloatArray
    takeover_seconds: float


def measure_partitions(deployment: BenchmarkDeployment) -> Iterator[str]:
    """Yield a result line for each measurement, on the deployment's latest events."""
    source = AppContext(deployment.settings)
    _, end = source.store.events.get_time_range() or (0, 0)
    events = list(deque(source.store.events.scan(end - 6 * HOUR), WARM_UP_COUNT + EVENT_COUNT))
    checkpoints = _build_checkpoints(source.store, events[0].time)
    offset = time.time() - end  # Live events: late ones would start a rebuild of the counters.
    events = [
        structs.replace(event, time=event.time + offset, received_at=event.time + offset)
        for event in events
    ]
    with (
        get_or_start_server("NEWSSTAND_TEST_OPENSEARCH_URL", OptimizedOpenSearch) as url,
        get_or_start_server("NEWSSTAND_TEST_REDIS_URL", Valkey) as broker_url,
    ):
        runs = []
        for worker_count in 1, 4:
            with _create_cluster(url, broker_url) as context:
                _put_checkpoints(context.store, checkpoints)
                runs.append(_run_workers(source, context, events, worker_count))
        yield f"checkpoints of {sum(map(len, checkpoints.values())) / 2**20:,.0f} MB"
        yield from _compare_runs(*runs, len(events) - WARM_UP_COUNT)
        for day_count in 3, 30:
            with _create_cluster(url, broker_url) as context:
                context.store.events.add_many(_repeat_daily(events[-EVENTS_PER_DAY:], day_count))
                yield f"cluster, {day_count} days of events: {_measure_resume(context.store)}"
    _delete_checkpoints(source.store)
    yield f"embedded, {source.store.events.count():,} events: {_measure_resume(source.store)}"


def _build_checkpoints(source: Store, until: float) -> dict[str, bytes]:
    """Return each partition's checkpoint of the events before `until`, for an empty cluster.

    A takeover then loads as much as if the cluster had taken in the whole log.
    """
    _delete_checkpoints(source)
    progress = Progress("", "", "", get_window(time.time())[0], time.time())
    counters = {
        partition: PartitionCounters(source, partition, structs.replace(progress))
        for partition in make_partitions(PARTITION_COUNT)
    }
    for batch in chunked(source.events.scan(0, until), 20_000):
        for partition, events in group_by_partition(batch, counters, attrgetter("user_id")).items():
            counters[partition].add_events(events)
    while counters:
        counters.popitem()[1].save(0)
    return {name: source.blobs.get(name) or b"" for name in source.blobs.get_names()}


def _put_checkpoints(store: Store, checkpoints: Mapping[str, bytes]) -> None:
    names = list(map(get_writer_name, store.partitions))
    for partition, fence in zip(store.partitions, acquire_fences(store, names), strict=True):
        store.blobs.put(fence.writer, fence.token, checkpoints[fence.writer])
        renew_fence(store, fence, partition)  # Marks the partition's rows as published.


def _delete_checkpoints(store: Store) -> None:
    for name in store.blobs.get_names():
        store.blobs.delete(name)


@contextmanager
def _create_cluster(url: str, broker_url: str) -> Iterator[AppContext]:
    with (
        tempfile.TemporaryDirectory() as directory,
        create_cluster_settings(
            Path(directory, "home"), url, partitions=PARTITION_COUNT
        ) as settings,
    ):
        yield AppContext(settings.with_overrides({"broker": {"url": broker_url}}))


def _run_workers(
    source: AppContext, context: AppContext, events: Sequence[Event], worker_count: int
) -> _Run:
    store, generation = context.store, source.model_registry.load_active()
    articles = source.store.articles.get_many({id for event in events for id in event.article_ids})
    store.articles.put_many(list(articles.values()))
    context.model_registry.add(generation, source.model_registry.get_record(generation.id).report)
    build_derived_data(
        context, generation, source.store.generations.get_encodings(generation.id, articles)
    )
    activate_generation(context, generation.id)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(CommandProcess(context.settings, "worker", "--queues", "default"))
            for _ in range(worker_count)
        ]
        shares = [PARTITION_COUNT // worker_count] * worker_count
        wait_until(
            lambda: [len(lease.partitions) for lease in get_worker_leases(store)] == shares,
            _TIMEOUT_SECONDS,
        )
        wait_until(lambda: STORY_CURSORS.get(store, "articles"), _TIMEOUT_SECONDS)
        store.events.add_many(events[:WARM_UP_COUNT])
        _wait_until_applied(context, "warm-up")
        start_seconds = np.array([get_cpu_seconds(worker.process.pid) for worker in workers])
        for batch in chunked(events[WARM_UP_COUNT:], BATCH_SIZE):
            store.events.add_many(batch)
        for name in "measured", "flushed":  # The second follows every sum of the first pass.
            _wait_until_applied(context, name)
        cpu_seconds = [get_cpu_seconds(worker.process.pid) for worker in workers] - start_seconds
        takeover_seconds = 0.0
        if worker_count > 1:
            workers[0].kill()
            takeover_seconds = _wait_until_applied(context, "takeover")

    counters, user_ids = CounterTable(), sorted({event.user_id for event in events})
    counters.load(store.counters.get_many(articles))
    rows = [counters.get_or_add_row(id) for id in sorted(articles)]
    users = store.users.load_states(generation.id, user_ids)
    contexts = (UserContext.from_store(generation, users[id].state, ()) for id in user_ids)
    return _Run(
        cpu_seconds.tolist(),
        compute_decayed_counts(counters.array[rows], events[-1].time),
        np.array([user.get_user_vector(generation.serving_model) for user in contexts]),
        takeover_seconds,
    )


def _wait_until_applied(context: AppContext, name: str) -> float:
    """Return the seconds until states and counters include new views by users of every partition.

    They view an article of every partition, so that every worker has a sum to write.
    """
    store, start_time = context.store, time.time()
    ids = [
        next(filter(partition.has_user, (f"{name}-{index}" for index in range(1000))))
        for partition in store.partitions
    ]
    store.events.add_many(
        [
            Event(f"{user} {article}", "view", user, start_time, (article,), received_at=start_time)
            for user, article in product(ids, ids)
        ]
    )
    generation_id, counters = context.model_registry.get_pointer().generation, CounterTable()
    rows = [counters.get_or_add_row(id) for id in ids]

    def is_applied() -> bool:
        time.sleep(0.2)
        counters.load(store.counters.get_many(ids))
        # A new user weighs 1 on a new site, and otherwise 0.01.
        user_counts = set(counters.array["user_count"][rows].round(6).tolist())
        checkpoint = CHECKPOINTS.get(store, generation_id)
        is_caught_up = checkpoint and (checkpoint.backlog or checkpoint).caught_up_at > start_time
        return bool(is_caught_up) and user_counts <= {len(ids), len(ids) / 100}

    wait_until(is_applied, _TIMEOUT_SECONDS)
    return time.time() - start_time


def _compare_runs(one: _Run, four: _Run, event_count: int) -> Iterator[str]:
    single, total = sum(one.cpu_seconds), sum(four.cpu_seconds)
    shares = ", ".join(f"{seconds / total:.0%}" for seconds in four.cpu_seconds)
    yield f"one worker: {single:.1f} s of CPU, {single / event_count * 1e6:.0f} µs an event"
    yield f"four workers: {total:.1f} s of CPU, ratio {total / single:.2f}; shares {shares}"
    yield (
        f"largest difference in counters {abs(one.counts - four.counts).max():.0e}, "
        f"in user vectors {abs(one.user_vectors - four.user_vectors).max():.0e}"
    )
    yield f"current again {four.takeover_seconds:.1f} s after a worker is killed"


def _repeat_daily(events: Sequence[Event], day_count: int) -> list[Event]:
    return [
        structs.replace(event, id=f"{event.id}-{day}", time=event.time - day * DAY)
        for day in reversed(range(day_count))
        for event in events
    ]


def _measure_resume(store: Store) -> str:
    cpu_seconds = []
    for _ in range(2):  # The first pass scans the log, and writes the checkpoints.
        start_time = time.process_time()
        CounterUpdater(store).refresh()
        cpu_seconds.append(time.process_time() - start_time)
    size = sum(len(store.blobs.get(name) or b"") for name in store.blobs.get_names())
    return "rebuild {:.2f} s of CPU, resume {:.2f} s, from {:.1f} MB".format(
        *cpu_seconds, size / 1e6
    )

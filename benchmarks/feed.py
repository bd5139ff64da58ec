"""The embedded service over HTTP: idle against the FAISS baseline, and under write load."""

import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

from benchmarks import routes
from benchmarks.load import compute_median_result, run_wrk, wait_until_idle
from benchmarks.sample import Sample
from indexer.repositories.leases import Lease
from newsstand.retrieval.vector_search import search_in_memory
from tests.support.servers import find_free_port
from tests.support.serving import RunningServer, run_server, wait_until
from workers.scheduling import RETRAIN, TRAINING_LEASE, request_run

ROUND_COUNT, DURATION_SECONDS = 3, 5
EVENTS_PER_SECOND, ARTICLES_PER_SECOND = 200, 2


def measure_idle(sample: Sample) -> Iterator[str]:
    """Yield recall, startup time, throughput and memory results, with no writes."""
    generation, requests = sample.snapshot.generation, sample.feed_requests
    yield f"{len(sample.article_vectors):,} live articles of {generation.dimensions} dimensions"
    is_retrieved = [
        np.isin(
            sample.snapshot.pool.rows[np.argsort(sample.article_vectors @ vector)[-100:]],
            search_in_memory(sample.snapshot.pool, generation.serving_model, vector, 100),
        )
        for vector in sample.user_vectors[:200]
    ]
    rank = generation.projection and generation.projection.rank
    yield f"shortlist of rank {rank}: recall@100 {np.mean(is_retrieved):.2%}"

    start_time = time.perf_counter()
    with run_server(sample.context.settings) as server:
        yield f"first response {time.perf_counter() - start_time:.1f} s after start"
        _wait_until_idle(server)
        with _run_faiss_baseline(sample) as baseline_url:
            rounds = [
                [run_wrk(url, requests, DURATION_SECONDS) for url in (server.url, baseline_url)]
                for _ in range(ROUND_COUNT)
            ]
        result, baseline = map(compute_median_result, zip(*rounds, strict=True))
        yield f"Newsstand: {result}"
        yield f"FAISS baseline: {baseline}"
        yield f"ratio {result.requests_per_second / baseline.requests_per_second:.2f}"
        yield f"private memory of each worker, in MB: {_get_private_megabytes(server)}"


def measure_other_routes(sample: Sample) -> Iterator[str]:
    """Yield the throughput and latency of the other read routes."""
    with run_server(sample.context.settings) as server:
        _wait_until_idle(server)
        yield from routes.measure_routes(server, sample)


def measure_under_writes(sample: Sample) -> Iterator[str]:
    """Yield the feed latency when idle, with writes, and with writes and retraining."""
    store, requests = sample.context.store, sample.feed_requests
    with run_server(sample.context.settings) as server:
        _wait_until_idle(server)
        idle = run_wrk(server.url, requests, 2 * DURATION_SECONDS)
        yield f"idle: {idle}"
        with _generate_writes(server, sample):
            streaming = run_wrk(server.url, requests, 2 * DURATION_SECONDS)
            yield f"with writes: {streaming}; p99 ratio {streaming.p99_ms / idle.p99_ms:.2f}"
            request_run(store, RETRAIN)
            wait_until(Lease(store, TRAINING_LEASE).is_held, 60)
            results = []
            # Under continuous load, training would take many times as long.
            while Lease(store, TRAINING_LEASE).is_held():
                results.append(run_wrk(server.url, requests, DURATION_SECONDS))
                time.sleep(3 * DURATION_SECONDS)
            median, max_p99_ms = (
                compute_median_result(results),
                max(result.p99_ms for result in results),
            )
            yield f"and a retrain: {median}; p99 ratio {median.p99_ms / idle.p99_ms:.2f}"
            yield f"the worst of {len(results)} intervals: p99 ratio {max_p99_ms / idle.p99_ms:.2f}"


def _wait_until_idle(server: RunningServer) -> None:
    """Wait until the background process has finished its initial counter rebuild."""
    wait_until_idle(lambda: _get_child_pids(server))


def _get_child_pids(server: RunningServer) -> list[str]:
    pid = server.process.pid
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def _get_private_megabytes(server: RunningServer) -> list[int]:
    """Return each worker's Private_Dirty MB, which excludes shared and unmodified pages."""
    workers = [
        pid
        for pid in _get_child_pids(server)
        if "serve" in Path(f"/proc/{pid}/cmdline").read_text()
    ]
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in workers)
    return [int(rollup.split("Private_Dirty:")[1].split()[0]) // 1024 for rollup in rollups]


@contextmanager
def _run_faiss_baseline(sample: Sample) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        titles = [
            sample.snapshot.catalogue.articles[row].title for row in sample.snapshot.pool.rows
        ]
        path, address = f"{temporary_directory}/vectors.npz", f"127.0.0.1:{find_free_port()}"
        np.savez(
            path,
            article_vectors=sample.article_vectors,
            user_vectors=sample.user_vectors,
            user_ids=sample.user_ids,
            titles=titles,
        )
        command = [
            sys.executable,
            "-m",
            "gunicorn",
            "--workers=2",
            "--preload",
            "--no-control-socket",
        ]
        command += ["--env=OPENBLAS_NUM_THREADS=1", "--log-level=error", f"--bind={address}"]
        command.append(f"benchmarks.faiss_baseline:create_app({path!r})")
        with subprocess.Popen(command) as server:
            try:
                transport = httpx.HTTPTransport(retries=10)
                with httpx.Client(transport=transport, timeout=60) as client:
                    client.get(f"http://{address}{sample.feed_requests[0]}").raise_for_status()
                yield f"http://{address}"
            finally:
                server.terminate()


@contextmanager
def _generate_writes(server: RunningServer, sample: Sample) -> Iterator[None]:
    stop_event, article_ids = threading.Event(), sample.article_ids[-1000:]

    def post_records() -> None:
        while not stop_event.wait(1 / ARTICLES_PER_SECOND):
            title = random.choice(sample.snapshot.catalogue.articles).title
            server.client.post(
                "/v1/articles", json={"id": secrets.token_hex(8), "title": title}
            ).raise_for_status()
            clicks = [
                {
                    "type": "click",
                    "user_id": random.choice(sample.user_ids),
                    "article_id": random.choice(article_ids),
                }
                for _ in range(EVENTS_PER_SECOND // ARTICLES_PER_SECOND)
            ]
            server.client.post("/v1/events", json=clicks).raise_for_status()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(post_records)
        try:
            yield
        finally:
            stop_event.set()
        future.result()

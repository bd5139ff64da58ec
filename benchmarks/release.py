"""The cluster's feeds and event ingestion beside those of release 0.1.0, in alternating rounds.

Each version trains its own generation on the same files, and is driven only by its command line
and its HTTP API.
"""

import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import httpx
from more_itertools import chunked

from benchmarks.deployment import SETTINGS_TOML, BenchmarkDeployment
from benchmarks.events import HTTP_BATCH_SIZE, POST_EVENT_COUNT
from benchmarks.load import CONNECTIONS, run_wrk, wait_until_idle
from newsstand.settings import Settings
from tests.support.deployments import create_cluster_settings
from tests.support.processes import CommandProcess, run_command
from tests.support.servers import OptimizedOpenSearch, Valkey, get_or_start_server
from tests.support.serving import run_server, wait_until

RELEASE_COMMIT = "1740a96"
USER_SAMPLE_DIVISOR, ROUND_COUNT, DURATION_SECONDS = 9, 3, 8

# It lacks the static embeddings and the last three feature groups.
_RELEASE_SETTINGS_TOML = SETTINGS_TOML.replace('static = ""\n', "").replace(
    ' "labels", "habits", "topics",', ""
)
_TIMEOUT_SECONDS = 3600


class Version(NamedTuple):
    """The settings of one version's cluster, and the environment that selects its code."""

    settings: Settings
    environment: dict[str, str]


def measure_against_release(deployment: BenchmarkDeployment) -> Iterator[str]:
    """Yield both versions' rates of feeds on `script_score`, and of events stored and applied."""
    directory, data_directory = deployment.directory / "release", deployment.directory / "files"
    directory.mkdir(exist_ok=True)
    user_ids = _write_event_sample(data_directory / "events.jsonl", directory / "events.jsonl")
    with (data_directory / "articles.jsonl").open() as lines:
        article_ids = [json.loads(line)["id"] for line in lines]
    sources = {"current": Path(__file__).parents[1], "0.1.0": _extract_release(directory)}
    with ExitStack() as stack:
        url, broker_url = (
            stack.enter_context(get_or_start_server(f"NEWSSTAND_TEST_{name}_URL", server))
            for name, server in (("OPENSEARCH", OptimizedOpenSearch), ("REDIS", Valkey))
        )
        versions = []
        for (name, source), toml in zip(
            sources.items(), (SETTINGS_TOML, _RELEASE_SETTINGS_TOML), strict=True
        ):
            # Otherwise `python -m` would import the working directory's code.
            environment = {"PYTHONPATH": str(source), "PYTHONSAFEPATH": "1"}
            backup_path = _train_once(directory / name, toml, data_directory, environment)
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()), "home")
            home.mkdir()
            (home / "newsstand.toml").write_text(toml)
            settings = stack.enter_context(
                create_cluster_settings(home, url, partitions=Settings().store.partitions)
            ).with_overrides({"broker": {"url": broker_url}})
            _run(settings, environment, "restore", backup_path)
            versions.append(Version(settings, environment))
        requests = [f"/v1/feed?user_id={id}" for id in user_ids]
        yield _compare("feeds", versions, lambda version: measure_feeds(version, requests))
        yield _compare("events", versions, lambda version: measure_events(version, article_ids))


def measure_feeds(version: Version, requests: list[str]) -> float:
    """Return the feeds per second, after a warm-up."""
    with run_server(version.settings, environment=version.environment) as server:
        run_wrk(server.url, requests, DURATION_SECONDS)
        return run_wrk(server.url, requests, DURATION_SECONDS).requests_per_second


def measure_events(version: Version, article_ids: list[str]) -> float:
    """Return the views per second from the first post until all are in their users' states."""
    settings, environment = version
    rng, user_prefix = random.Random(0), time.time_ns()

    def count_applied() -> int:
        index_url = f"{settings.store.url}/{settings.store.prefix}-readers"
        engine.post(f"{index_url}/_refresh").raise_for_status()
        body = {"size": 0, "aggs": {"count": {"sum": {"field": "through"}}}}
        response = engine.post(f"{index_url}/_search", json=body).json()
        return int(response["aggregations"]["count"]["value"])

    def post_and_apply(event_count: int) -> float:
        views = [
            {
                "type": "view",
                "user_id": f"{user_prefix}-{rng.randrange(POST_EVENT_COUNT)}",
                "article_id": rng.choice(article_ids[-500:]),
            }
            for _ in range(event_count)
        ]
        bodies = [json.dumps(batch) for batch in chunked(views, HTTP_BATCH_SIZE)]
        initial_count, start_time = count_applied(), time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as executor:
            new_count = sum(executor.map(post_batch, bodies))
        wait_until(lambda: time.sleep(0.4) or count_applied() >= initial_count + new_count, 600)
        return new_count / (time.perf_counter() - start_time)

    def post_batch(body: str) -> int:
        headers = {"Content-Type": "application/json"}
        return int(server.client.post("/v1/events", content=body, headers=headers).json()["new"])

    with (
        httpx.Client(timeout=60) as engine,
        CommandProcess(
            settings, "worker", "--queues", "default", environment=environment
        ) as worker,
        CommandProcess(settings, "beat", environment=environment),
        run_server(settings, environment=environment) as server,
    ):
        for _ in range(2):  # Until the worker has its leases, its counters and its stories.
            post_and_apply(POST_EVENT_COUNT // 20)
            wait_until_idle(lambda: [worker.process.pid])
        return post_and_apply(POST_EVENT_COUNT)


def _compare(name: str, versions: list[Version], measure: Callable[[Version], float]) -> str:
    rounds = [list(map(measure, versions)) for _ in range(ROUND_COUNT)]
    current, release = map(statistics.median, zip(*rounds, strict=True))
    ratios = ", ".join(f"{first / second:.2f}" for first, second in rounds)
    return f"{name}: {current:,.0f}/s; 0.1.0 {release:,.0f}/s; ratio in each round {ratios}"


def _write_event_sample(source_path: Path, path: Path) -> list[str]:
    """Copy the events of a sample of the users, and return those users who have read."""
    user_ids = {}
    with source_path.open() as lines, path.open("w") as sample:
        for line in lines:
            event = json.loads(line)
            if int(event["user_id"].removeprefix("reader-")) % USER_SAMPLE_DIVISOR == 0:
                sample.write(line)
                if event["type"] != "impression":
                    user_ids[event["user_id"]] = None
    return list(user_ids)


def _extract_release(directory: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", "--prefix=source/", RELEASE_COMMIT])
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory / "source"


def _train_once(home: Path, toml: str, data_directory: Path, environment: dict[str, str]) -> Path:
    """Return the backup of an embedded deployment that was trained on the sample."""
    backup_path, settings = home.parent / f"{home.name}.zip", Settings(home=str(home))
    if not backup_path.exists():
        home.mkdir(exist_ok=True)
        (home / "newsstand.toml").write_text(toml)
        _run(settings, environment, "import", "articles", data_directory / "articles.jsonl")
        _run(settings, environment, "import", "events", home.parent / "events.jsonl")
        _run(settings, environment, "train")
        _run(settings, environment, "backup", backup_path)
    return backup_path


def _run(settings: Settings, environment: dict[str, str], *arguments: object) -> None:
    run_command(settings, *arguments, timeout_seconds=_TIMEOUT_SECONDS, environment=environment)

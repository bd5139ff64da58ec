"""The time and memory of each command on a deployment's full log, and its storage size."""

import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import structs

from benchmarks.deployment import BenchmarkDeployment, ResourceUsage, measure_command
from indexer.factory import open_store
from indexer.repositories.experiments import ENDED_EXPERIMENTS
from indexer.repositories.job_state import CHECKPOINTS
from indexer.repositories.model_registry import ModelRegistry
from newsstand.experiments.assignment import get_paper_variants, parse_experiment


def measure_commands(deployment: BenchmarkDeployment) -> Iterator[str]:
    """Yield the resource usage of the build steps and the report, and the storage sizes."""
    settings, store = deployment.settings, open_store(deployment.settings)
    totals = store.count_records()
    yield f"{totals.articles:,} articles, {totals.events:,} events"
    for name, usage in deployment.build().items():
        yield _format_usage(name, usage)

    experiment = parse_experiment("past", get_paper_variants()).to_record(
        store.events.get_time_range()[0], 0
    )
    experiment = structs.replace(experiment, stopped_at=time.time())
    ENDED_EXPERIMENTS.put(store, experiment.name, experiment)
    yield _format_usage(
        "experiments report", measure_command(settings, "experiments", "report", "past")
    )

    with closing(sqlite3.connect(settings.home_directory / "derived.db")) as connection:
        user_count, state_bytes = connection.execute(
            "SELECT count(*), avg(length(state)) FROM states WHERE generation = ?",
            [ModelRegistry(store, settings).get_pointer().generation],
        ).fetchone()
    yield f"{state_bytes:,.0f} bytes of state for each of {user_count:,} users"
    database_bytes = (settings.home_directory / "facts.db").stat().st_size
    yield f"{database_bytes / totals.events:,.0f} bytes per event, with indexes and articles"

    help_seconds = []
    for _ in range(5):
        start_time = time.perf_counter()
        subprocess.run(
            [Path(sys.executable).with_name("newsstand"), "--help"], capture_output=True, check=True
        )
        help_seconds.append(time.perf_counter() - start_time)
    yield f"--help: {sorted(help_seconds)[2]:.2f} s"


def measure_rebuild(deployment: BenchmarkDeployment) -> Iterator[str]:
    """Yield the usage of a full rebuild, triggered by deleting the generation's checkpoint."""
    store = open_store(deployment.settings)
    generation_id = ModelRegistry(store, deployment.settings).get_pointer().generation
    store.generations.drop(generation_id)
    CHECKPOINTS.delete(store, generation_id)
    yield _format_usage(
        "rebuild", measure_command(deployment.settings, "generations", "activate", generation_id)
    )


def measure_evaluation(deployment: BenchmarkDeployment) -> Iterator[str]:
    """Yield the resource usage of `newsstand evaluate`."""
    yield _format_usage(
        "evaluate", measure_command(deployment.settings, "evaluate", "--models", "gru")
    )


def _format_usage(name: str, usage: ResourceUsage) -> str:
    return "{}: {:,.0f} s, {:,.0f} s of CPU, peak {:,.0f} MB".format(name, *usage)

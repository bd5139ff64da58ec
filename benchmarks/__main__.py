"""`python -m benchmarks`. Run it on Linux, with `wrk` installed and nothing else running."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import click

from benchmarks import (
    candidates,
    cluster,
    events,
    feed,
    gru_training,
    partitions,
    release,
    scale,
    state_updates,
)
from benchmarks.deployment import BenchmarkDeployment
from benchmarks.sample import Sample

load_sample = cache(Sample.from_deployment)

# The parts that modify the deployment's data come last.
PARTS: dict[str, Callable[[BenchmarkDeployment], Iterator[str]]] = {
    "scale": scale.measure_commands,
    "rebuild": scale.measure_rebuild,
    "evaluate": scale.measure_evaluation,
    "candidates": candidates.measure,
    "feed": lambda deployment: feed.measure_idle(load_sample(deployment)),
    "routes": lambda deployment: feed.measure_other_routes(load_sample(deployment)),
    "import": lambda _: events.measure_import(),
    "events": lambda _: events.measure_http(),
    "gru": lambda deployment: gru_training.measure(load_sample(deployment)),
    "cluster": lambda deployment: cluster.measure_cluster(load_sample(deployment)),
    "release": release.measure_against_release,
    "partitions": partitions.measure_partitions,
    "fold": lambda deployment: state_updates.measure_state_updates(load_sample(deployment)),
    "busy": lambda deployment: feed.measure_under_writes(load_sample(deployment)),
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--scale",
    "scales",
    type=float,
    multiple=True,
    default=(1, 10),
    help="A multiple of the base size.",
)
@click.option(
    "--keep",
    "cache_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Build the deployments in this directory, and reuse them.",
)
def main(parts: tuple[str, ...], scales: tuple[float, ...], cache_directory: Path | None) -> None:
    """Run the benchmark PARTS, by default all."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = cache_directory or Path(temporary_directory)
        for scale_factor in scales:
            deployment = BenchmarkDeployment(directory / f"{scale_factor:g}", scale_factor)
            deployment.build()
            for part in parts or PARTS:
                click.secho(f"{part}, at {scale_factor:g} times the base size", bold=True)
                for line in PARTS[part](deployment):
                    click.echo(f"  {line}")


main()

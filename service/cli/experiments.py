"""`newsstand experiments`."""

from typing import TYPE_CHECKING

import click

from service.cli.options import format_local_time, load_configured_settings, open_configured_store

if TYPE_CHECKING:
    from newsstand.experiments.report import ExperimentReport


def _parse_variants(
    _: click.Context, __: click.Parameter, raw_values: tuple[str, ...]
) -> list[object]:
    variants: list[object] = []
    for raw_value in raw_values:
        (name, percent), *options = (part.partition("=")[::2] for part in raw_value.split(","))
        variants.append({"name": name, "percent": percent.removesuffix("%"), **dict(options)})
    return variants


@click.group("experiments")
def experiments_group() -> None:
    """Start, stop and analyze A/B tests."""


@experiments_group.command("start")
@click.argument("name")
@click.option(
    "--variant",
    "variants",
    multiple=True,
    callback=_parse_variants,
    metavar="NAME=PERCENT[,SETTING=VALUE...]",
    help="Repeat for each variant, the control first. Settings: model, ranking, personalization, "
    "deduplicate and duplicate_threshold.  "
    "[default: bow=1,model=bow,ranking=relevance and default=99]",
)
def start_new_experiment(name: str, variants: list[object]) -> None:
    """Start assigning users to variants. Without --variant, run the paper's experiment."""
    from indexer.repositories.audit_log import COMMAND_LINE_ACTOR
    from indexer.repositories.experiments import start_experiment
    from newsstand.experiments.assignment import get_paper_variants, parse_experiment

    experiment_input = parse_experiment(name, variants or get_paper_variants())
    experiment = start_experiment(open_configured_store(), experiment_input, COMMAND_LINE_ACTOR)
    click.echo(f"Experiment {experiment.name} is running: {experiment.split_description}.")


@experiments_group.command("stop")
@click.argument("name", required=False)
def stop_running_experiment(name: str | None) -> None:
    """Stop the experiment and serve every user the default policy immediately."""
    from indexer.repositories.audit_log import COMMAND_LINE_ACTOR
    from indexer.repositories.experiments import get_running_experiment, stop_experiment

    store = open_configured_store()
    running = get_running_experiment(store)
    ended = stop_experiment(store, name, COMMAND_LINE_ACTOR)
    if running and running.name == ended.name:
        click.echo(f"Experiment {ended.name} has ended.")
    else:
        status = f"{running.name} is still running" if running else "none is running"
        click.echo(f"Experiment {ended.name} had already ended; {status}.")


@experiments_group.command("list")
def print_experiments() -> None:
    """List the experiments, newest first. An asterisk marks the running one."""
    from indexer.repositories.experiments import list_experiments

    experiments = list_experiments(open_configured_store())
    for experiment in experiments:
        click.echo(
            f"{' ' if experiment.stopped_at else '*'} {experiment.name}  "
            f"{format_local_time(experiment.started_at)}  {experiment.split_description}"
        )
    if not experiments:
        click.echo("There are none yet; run `newsstand experiments start NAME`.")


@experiments_group.command("report")
@click.argument("name")
@click.option("--from-day", type=click.IntRange(1, 10_000), default=1, help="Skip earlier days.")
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table"
)
def print_report(name: str, from_day: int, output_format: str) -> None:
    """Print each variant's lift over the control, with 95% confidence intervals."""
    import msgspec

    from indexer.repositories.experiments import build_experiment_report, get_experiment
    from newsstand.experiments.tables import render_report_csv
    from newsstand.numeric.gc_control import disable_gc

    store = open_configured_store()
    with disable_gc():
        report = build_experiment_report(
            store, load_configured_settings(), get_experiment(store, name), from_day
        )
    if output_format == "table":
        _print_lift_tables(report)
    else:
        click.echo(
            render_report_csv(report).rstrip()
            if output_format == "csv"
            else msgspec.json.encode(report)
        )


def _print_lift_tables(report: "ExperimentReport") -> None:
    from rich.console import Console
    from rich.table import Table

    from newsstand.experiments.report import SRM_WARNING
    from newsstand.experiments.tables import build_lift_table, build_surface_table

    console = Console(highlight=False, markup=False, emoji=False)
    control, *treatments = report.experiment.variants
    console.print(f"From {format_local_time(report.since)} to {format_local_time(report.until)}")
    for variant_index, variant in enumerate(treatments, 1):
        header, *rows = build_lift_table(report, variant_index)
        table = Table(*header, title=f"{variant.name} against {control.name}")
        for row in rows:
            table.add_row(*(cell.replace(" (", "\n(") for cell in row))
        console.print(table)
        header, *rows = build_surface_table(report, variant_index)
        if rows:
            table = Table(*header, title="By surface")
            for row in rows:
                table.add_row(*row)
            console.print(table)
    if report.has_sample_ratio_mismatch:
        console.print(SRM_WARNING, style="bold")

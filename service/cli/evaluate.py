"""`newsstand evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from service.cli.options import (
    load_configured_settings,
    open_configured_store,
    preset_option,
    report_progress,
    seed_option,
)

if TYPE_CHECKING:
    from newsstand.evaluation.results import EvaluationResult, Prediction
    from newsstand.settings import Settings

# Opened eagerly, so that an invalid path fails before training starts.
_OUTPUT_FILE = click.File("wb", lazy=False)
_MAX_TABLE_WIDTH = 200  # With all models, a narrower table would truncate their names.


@click.command("evaluate")
@click.argument(
    "dataset_directory",
    metavar="[DIR]",
    required=False,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("--models", help="User models, as in `gru,bow`, or `all`.  [default: those served]")
@preset_option
@seed_option
@click.option(
    "--predictions", type=_OUTPUT_FILE, help="Write a JSON line for each test impression."
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON, not as tables.")
@click.option(
    "--report",
    type=_OUTPUT_FILE,
    help="The HTML report.  [default: NEWSSTAND_HOME/evaluation.html]",
)
def evaluate_rankers(
    dataset_directory: Path | None,
    models: str | None,
    preset: str,
    seed: int,
    predictions: BinaryIO | None,
    as_json: bool,
    report: BinaryIO | None,
) -> None:
    """Compare rankers on an EB-NeRD or MIND directory, or on the store's own log.

    It trains on the earlier period and replays the later one. The active generation is unchanged.
    """
    import msgspec

    from indexer.repositories.training_data import load_interaction_log
    from newsstand.evaluation.report import render_html_report
    from newsstand.evaluation.run import evaluate
    from newsstand.evaluation.split import TrainTestSplit
    from newsstand.formats.datasets import read_dataset
    from newsstand.training.options import TrainingOptions

    settings, options = load_configured_settings(), TrainingOptions(seed, preset, report_progress)
    model_names = _parse_model_names(models, settings)
    if dataset_directory:
        source, split = (
            dataset_directory.resolve().name,
            TrainTestSplit.from_dataset(read_dataset(dataset_directory)),
        )
    else:
        log = load_interaction_log(open_configured_store(), options.apply_preset(settings))
        source, split = "the store's log", TrainTestSplit.from_log(log)

    def write_prediction(prediction: "Prediction") -> None:
        if dataset_directory:
            # Remove the split name that the loader prefixed to the dataset's impression id.
            prediction.impression_id = prediction.impression_id.partition(":")[2]
        if predictions:
            predictions.write(msgspec.json.encode(prediction) + b"\n")

    evaluation = evaluate(split, source, model_names, settings, options, write_prediction)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(evaluation)))
    else:
        _print_tables(evaluation)
    if not report:
        settings.home_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with report or (settings.home_directory / "evaluation.html").open("wb") as file:
        file.write(render_html_report(evaluation).encode())
        report_progress(f"Wrote the report to {file.name}")


def _parse_model_names(raw_value: str | None, settings: "Settings") -> list[str]:
    from newsstand.evaluation.run import BASELINES, BLEND
    from newsstand.models.user_models import USER_MODELS

    if not raw_value:
        return [settings.reader.model, *settings.reader.others]
    model_names = (
        list(USER_MODELS) if raw_value == "all" else [name.strip() for name in raw_value.split(",")]
    )
    if unknown_names := [
        name for name in model_names if name not in (*USER_MODELS, *BASELINES, BLEND)
    ]:
        raise click.BadParameter(
            f"no model {unknown_names[0]!r}; use {', '.join(USER_MODELS)} or all",
            param_hint="--models",
        )
    return [name for name in model_names if name in USER_MODELS]


def _print_tables(evaluation: "EvaluationResult") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from newsstand.evaluation.tables import build_tables

    console = Console(highlight=False, width=max(Console().width, 100))
    for title, caption, (_, *header), rows in build_tables(evaluation):
        table = Table("", *(Column(name, justify="right") for name in header), box=None)
        for row in rows:
            table.add_row(*row)
        console.print(f"\n[bold]{title}[/]\n{caption}")
        Console(highlight=False, width=_MAX_TABLE_WIDTH).print(table)

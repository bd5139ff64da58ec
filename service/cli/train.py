"""`newsstand train`."""

import click

from service.cli.options import open_app_context, preset_option, report_progress, seed_option


@click.command("train")
@preset_option
@seed_option
@click.option("--force", is_flag=True, help="Activate it even if it is worse than the active one.")
@click.option("--blend-only", is_flag=True, help="Refit only the active generation's blends.")
def train_generation(preset: str, seed: int, force: bool, blend_only: bool) -> None:
    """Build a generation from the stored articles and events, and activate it."""
    from newsstand.training.options import TrainingOptions
    from workers.jobs.retrain import refit_active_blends, retrain_models

    options = TrainingOptions(seed, preset, report_progress)
    result = (refit_active_blends if blend_only else retrain_models)(
        open_app_context(), options, force=force
    )
    report = result.report
    for task, blend in report.blends.items():
        click.echo(
            f"The {task} blend was trained on {blend.impression_count:,} impressions, "
            f"and uses {', '.join(blend.groups)}."
        )
    for note in report.notes:
        click.echo(note)
    if not result.published_id:
        click.echo(
            f"Kept the active generation. The new one is worse: {report.promotion_result}. "
            "--force overrides."
        )
    elif blend_only:
        click.echo(f"Blend version {result.published_id} is active.")
    else:
        threshold = report.duplicate_threshold
        threshold_text = f"duplicate threshold {threshold}; " if threshold else ""
        click.echo(
            f"Generation {result.published_id} is active: {report.article_count:,} articles, "
            f"{report.user_count:,} users, {report.read_count:,} reads, "
            f"{report.impression_count:,} impressions; "
            f"{threshold_text}{report.seconds:.0f} s."
        )

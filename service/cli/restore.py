"""`newsstand restore`."""

from pathlib import Path

import click

from service.cli.options import open_app_context, report_progress


@click.command("restore")
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False
)
def restore_store(file: Path | None) -> None:
    """Add the backup in FILE to this store, embedded or cluster, empty or not.

    A damaged embedded store is repaired first. Without FILE, it is only repaired.
    """
    from newsstand.models.generation import UNTRAINED_GENERATION_ID
    from newsstand.timestamps import format_time
    from workers.backup.restore import repair_store, restore_backup

    if file is None:
        if not repair_store(open_app_context(), report_progress):
            raise click.UsageError("Missing argument 'FILE': the store needs no repair.")
        return
    result = restore_backup(open_app_context(), file, report_progress)
    click.echo(
        f"Added {result.article_count:,} articles and {result.event_count:,} events "
        f"from the backup of {format_time(int(result.manifest.created_at))}."
    )
    backup_generation_id = result.manifest.pointer.generation
    if result.active_generation_id == UNTRAINED_GENERATION_ID:
        click.echo("There is no model yet; run `newsstand train`.")
    elif backup_generation_id in (result.active_generation_id, UNTRAINED_GENERATION_ID):
        click.echo(f"Generation {result.active_generation_id} is active.")
    else:
        click.echo(
            f"Generation {result.active_generation_id} is active; "
            f"in the backup it was {backup_generation_id}."
        )

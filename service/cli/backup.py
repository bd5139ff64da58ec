"""`newsstand backup`."""

from pathlib import Path

import click

from newsstand.errors import InvalidInputError
from service.cli.options import open_app_context, report_progress


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new backup is complete.")
def back_up_store(file: Path, overwrite: bool) -> None:
    """Save all source records and models to FILE. The service can keep running."""
    from workers.backup.create import create_backup

    if file.exists() and not (overwrite and file.is_file()):
        raise InvalidInputError(
            f"{file} exists; choose another name, or --overwrite a regular file"
        )
    if not file.parent.is_dir():
        raise InvalidInputError(
            f"Directory {file.parent} does not exist; create it, or choose another"
        )
    manifest = create_backup(open_app_context(), file, report_progress)
    click.echo(
        f"Saved {manifest.counts['articles']:,} articles, {manifest.counts['events']:,} events "
        f"and {len(manifest.generations)} generations to {file}."
    )

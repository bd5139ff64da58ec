"""`newsstand newsletter`."""

import time
from pathlib import Path
from typing import IO

import click

from newsstand.errors import InvalidInputError
from service.cli.options import report_progress


@click.command("newsletter")
@click.argument("output_path", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--users",
    "users_file",
    type=click.File(encoding="utf-8-sig"),
    help="A file with one user id per line; - is standard input.",
)
@click.option(
    "--active-days",
    type=click.IntRange(1, 10_000),
    help="Instead of --users: everyone with an event in this many days.",
)
@click.option("--surface", default="newsletter", show_default=True, help="The newsletter's name.")
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True)
@click.option("--filter", "selectors", multiple=True, help="A selector, such as language:en.")
@click.option(
    "--exclude-sent/--include-sent",
    default=True,
    show_default=True,
    help="Omit the stories of earlier sends on the surface.",
)
@click.option("--dry-run", is_flag=True, help="Write FILE, but record no list as sent.")
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new one is complete.")
def write_newsletter(
    output_path: Path,
    users_file: IO[str] | None,
    active_days: int | None,
    surface: str,
    limit: int,
    selectors: tuple[str, ...],
    exclude_sent: bool,
    dry_run: bool,
    overwrite: bool,
) -> None:
    """Write a list for each user to FILE: CSV if it ends in .csv, otherwise JSON Lines.

    After an interruption, the same command continues where it stopped.
    """
    from newsstand.data.requests import Filters
    from newsstand.data.selectors import parse_selectors
    from newsstand.data.surfaces import validate_surface
    from newsstand.timestamps import DAY
    from service.cli.local_serving import open_loaded_container
    from service.cli.newsletter_files import read_user_ids
    from service.cli.newsletter_run import NewsletterRun
    from service.serving.queries import FeedQuery

    if (users_file is None) == (active_days is None):
        raise InvalidInputError("Pass either --users FILE or --active-days N")
    if not output_path.parent.is_dir() or (output_path.exists() and not output_path.is_file()):
        raise InvalidInputError(
            f"FILE: {output_path} must be a regular file in an existing directory"
        )
    validate_surface(surface, "--surface")
    query = FeedQuery(
        limit=limit, filters=Filters(parse_selectors(selectors, "--filter")), surface=surface
    )
    listed_ids = read_user_ids(users_file) if users_file else []
    report_progress("Loading the articles and counters")
    container = open_loaded_container()
    user_ids = (
        container.store.events.get_active_users(time.time() - active_days * DAY)
        if active_days
        else listed_ids
    )
    run = NewsletterRun(container, query, exclude_sent, output_path, report_progress)
    list_count, short_count = run.write_lists(
        user_ids, str(active_days or listed_ids), is_dry_run=dry_run, may_overwrite=overwrite
    )
    click.echo(
        f"Wrote {list_count:,} lists to {output_path}"
        + (f"; {short_count:,} have fewer than {limit} articles" if short_count else "")
        + (". Dry run: none is recorded as sent." if dry_run else ".")
    )

"""`newsstand simulate`: synthetic articles and users, to try Newsstand without a log."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from newsstand.errors import ConflictError
from service.cli.options import open_configured_store

if TYPE_CHECKING:
    from indexer.store import Store
    from newsstand.simulator import Newsroom

_BATCH_SIZE = 5000


@click.command("simulate", context_settings={"show_default": True})
@click.option("--seed", default=0, help="The same seed gives the same articles and users.")
@click.option("--readers", default=500, help="The number of simulated users.")
@click.option("--articles-per-day", default=190, help="Including near-duplicates.")
@click.option("--days", default=7.0, help="The length of the log, which ends now.")
@click.option(
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write articles.jsonl and events.jsonl to this directory instead of the store.",
)
@click.option("--mix", is_flag=True, help="Add to an installation that already holds data.")
def simulate_data(output_directory: Path | None, mix: bool, **config_fields: Any) -> None:
    """Fill the store with simulated articles and users."""
    from dataclasses import replace

    from newsstand.simulator import Newsroom, NewsroomConfig

    config = NewsroomConfig(**config_fields)
    if output_directory:
        newsroom = Newsroom(config)
        event_count = _write_files(newsroom, output_directory)
    else:
        store = open_configured_store()
        if any(store.count_records()):
            if not mix:
                raise ConflictError(
                    "This installation already holds data; set NEWSSTAND_HOME to an empty "
                    "directory, use --output DIR, or add simulated data anyway with --mix"
                )
            config = replace(config, id_prefix=f"sim{time.time_ns() // 10**6:x}-")
        newsroom = Newsroom(config)
        event_count = _store_simulation(newsroom, store)
    click.echo(
        f"Wrote {len(newsroom.articles):,} articles and {event_count:,} events to "
        f"{output_directory or 'the store'}. "
        "This data is simulated: none of its articles or users is real."
    )


def _store_simulation(newsroom: "Newsroom", store: "Store") -> int:
    """Store the articles and events with `received_at` set to now. Return the event count."""
    from more_itertools import chunked
    from msgspec.structs import replace

    from indexer.repositories.identities import ingest_events

    for articles in chunked(newsroom.articles, _BATCH_SIZE):
        store.articles.put_many([replace(article, received_at=time.time()) for article in articles])
    received_events = (replace(event, received_at=time.time()) for event in newsroom.events())
    return sum(ingest_events(store, batch) for batch in chunked(received_events, _BATCH_SIZE))


def _write_files(newsroom: "Newsroom", output_directory: Path) -> int:
    from newsstand.data.schemas import serialize_article, serialize_event

    articles_path, events_path = (
        output_directory / "articles.jsonl",
        output_directory / "events.jsonl",
    )
    for path in (articles_path, events_path):
        if path.exists():
            raise ConflictError(f"{path} already exists; remove it or give another --output")
    output_directory.mkdir(parents=True, exist_ok=True)
    _write_json_lines(articles_path, map(serialize_article, newsroom.articles))
    return _write_json_lines(events_path, map(serialize_event, newsroom.events()))


def _write_json_lines(path: Path, records: Iterable[dict[str, Any]]) -> int:
    import msgspec

    line_count = 0
    with path.open("wb") as file:
        for record in records:
            del record["received_at"]  # The importing store sets it.
            file.write(msgspec.json.encode(record) + b"\n")
            line_count += 1
    return line_count

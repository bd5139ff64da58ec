"""`newsstand export`."""

import os
import stat
import sys
from contextlib import suppress

import click

from service.cli.options import open_configured_store


@click.command("export")
@click.argument("kind", type=click.Choice(["articles", "events"]))
def export_records(kind: str) -> None:
    """Write every article or event to standard output as JSON Lines.

    `newsstand import` reads the result without loss. If standard output is a file, only its owner
    can read it afterwards.
    """
    import msgspec

    from newsstand.data.schemas import serialize_article, serialize_event

    store = open_configured_store()
    # The shell creates the file with the umask's mode, and events are reading histories.
    with suppress(OSError):  # Standard output may have no descriptor, or another owner.
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), 0o600)
    records = (
        map(serialize_article, store.articles.scan())
        if kind == "articles"
        else map(serialize_event, store.events.scan())
    )
    sys.stdout.buffer.writelines(msgspec.json.encode(record) + b"\n" for record in records)
    sys.stdout.buffer.flush()

"""`newsstand keys`."""

from typing import Any

import click

from service.cli.options import format_local_time, open_configured_store


@click.group("keys")
def keys_group() -> None:
    """Create, list and revoke API keys."""


@keys_group.command("create")
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["read", "events", "publish", "admin"]),
    multiple=True,
    default=["read"],
    show_default=True,
    help="A permission of the key; repeat for several. admin includes all others.",
)
def create_api_key(name: str, scopes: tuple[Any, ...]) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    from indexer.repositories.api_keys import create_key

    if not (name.isprintable() and 0 < len(name) <= 100):
        raise click.BadParameter("use 1 to 100 printable characters", param_hint="NAME")
    click.echo(create_key(open_configured_store(), name, dict.fromkeys(scopes)))


@keys_group.command("list")
def print_api_keys() -> None:
    """List the keys, without their secrets."""
    from rich.console import Console
    from rich.table import Column, Table

    from indexer.repositories.api_keys import API_KEYS, get_key_id

    table = Table(Column("Id", no_wrap=True), "Name", "Scopes", "Created", "Revoked", box=None)
    keys_by_hash = API_KEYS.get_many(open_configured_store())
    for key_hash, key in sorted(keys_by_hash.items(), key=lambda entry: entry[1].created_at):
        dates = [
            format_local_time(timestamp)[:10] if timestamp else ""
            for timestamp in (key.created_at, key.revoked_at)
        ]
        table.add_row(get_key_id(key_hash), key.name, " ".join(key.scopes), *dates)
    Console(markup=False, emoji=False, highlight=False).print(table)


@keys_group.command("revoke")
@click.argument("key_id", metavar="ID")
def revoke_api_key(key_id: str) -> None:
    """Revoke the key with this id, and the user tokens that it issued."""
    from indexer.repositories.api_keys import revoke_key

    click.echo(f"Revoked {revoke_key(open_configured_store(), key_id).name}.")

"""The options, settings and stores that several commands share."""

from typing import TYPE_CHECKING

import click

from newsstand.errors import InvalidInputError

if TYPE_CHECKING:
    from indexer.store import Store
    from newsstand.settings import Settings
    from workers.context import AppContext

preset_option = click.option(
    "--preset",
    type=click.Choice(["default", "paper"]),
    default="default",
    help="`paper` uses the published settings.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True
)


def report_progress(line: str) -> None:
    """Print `line` to standard error."""
    click.echo(line, err=True)


def load_configured_settings(*, require_broker: bool = False) -> "Settings":
    """Return the settings from the home directory and the environment."""
    from newsstand.settings import load_settings

    settings = load_settings()
    if require_broker and not settings.broker.url:
        raise InvalidInputError(
            "Set NEWSSTAND_BROKER_URL to a Redis URL; "
            "without one, `newsstand serve` runs the background jobs itself"
        )
    return settings


def format_local_time(timestamp: float) -> str:
    """Return `timestamp` as ISO 8601 in the newsroom's time zone, to the second."""
    from newsstand.timestamps import format_time

    return format_time(int(timestamp), load_configured_settings().get_zone())


def open_configured_store() -> "Store":
    """Return the store that the settings select."""
    from indexer.factory import open_store

    return open_store(load_configured_settings())


def open_app_context() -> "AppContext":
    """Return the configured settings, store and model registry."""
    from workers.context import AppContext

    return AppContext(load_configured_settings())

"""`newsstand beat`."""

import click

from service.cli.options import load_configured_settings


@click.command("beat")
def start_beat() -> None:
    """Schedule the periodic jobs for the workers. Run exactly one instance."""
    from workers.runners.celery_tasks import run_beat

    run_beat(load_configured_settings(require_broker=True))

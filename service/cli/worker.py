"""`newsstand worker`."""

import click

from newsstand.errors import InvalidInputError
from service.cli.options import load_configured_settings


@click.command("worker")
@click.option(
    "--queues", default="default,training", show_default=True, help="The queues to consume."
)
def start_worker(queues: str) -> None:
    """Run a Celery worker. The deployment also needs one `newsstand beat`."""
    from workers.runners.celery_tasks import run_worker
    from workers.scheduling import QUEUES

    queue_names = {name.strip() for name in queues.split(",")}
    if unknown_names := queue_names - set(QUEUES):
        raise InvalidInputError(
            f"--queues: there is no {min(unknown_names)!r}; use {', '.join(QUEUES)}"
        )
    raise SystemExit(run_worker(load_configured_settings(require_broker=True), queue_names))

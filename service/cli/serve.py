"""`newsstand serve`."""

import gc

import click

from service.cli.options import load_configured_settings


@click.command("serve")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 8000]")
@click.option("--workers", type=click.IntRange(min=1), help="Serving processes.  [default: 2]")
def serve_api(**options: object) -> None:
    """Serve the API, and run the background jobs unless Celery does."""
    gc.disable()  # Until the server has loaded: objects allocated during startup are long-lived.
    from service.server.application import serve

    overrides = {name: value for name, value in options.items() if value is not None}
    serve(load_configured_settings().with_overrides({"api": overrides}))

"""`newsstand doctor`."""

import click

from service.cli.options import load_configured_settings, open_configured_store

_LEVEL_COLORS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command("doctor")
@click.option(
    "--accept-clock",
    is_flag=True,
    help="Declare the clock correct, so that downtime counts toward retention periods.",
)
def check_installation(accept_clock: bool) -> None:
    """Check settings, servers, model and background jobs. The exit status is 1 on a problem."""
    import platform
    from importlib.metadata import version

    from indexer.repositories import clock_history
    from workers.diagnostics import run_diagnostics

    if accept_clock:
        clock_history.accept_clock(open_configured_store())
    click.echo(f"Newsstand {version('newsstand')} on Python {platform.python_version()}")
    levels = set()
    for check_result in run_diagnostics(load_configured_settings()):
        level = click.style(f"{check_result.level:8}", fg=_LEVEL_COLORS[check_result.level])
        click.echo(f"{level} {check_result.subject:9} {check_result.message}")
        levels.add(check_result.level)
    raise SystemExit(int("problem" in levels))

"""`newsstand demo`."""

import click


@click.command("demo")
@click.option("--feed", metavar="URL|FILE", help="Real headlines, from RSS, Atom or JSON Feed.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    help="0 selects a free port.  [default: 8000]",
)
def start_demo(feed: str | None, port: int) -> None:
    """Simulate users, train, and serve a front page and the console.

    It uses a temporary directory, and never reads or writes NEWSSTAND_HOME.
    """
    from service.demo.run import run_demo

    run_demo(port, feed)

"""Runs the demo. It ignores the configured settings and deletes its data on exit."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
from flask import Flask
from threadpoolctl import threadpool_limits

from indexer.repositories.api_keys import KEY_PREFIX
from newsstand.errors import InvalidInputError
from newsstand.settings import Settings
from newsstand.settings.training import LIGHT_PRESET
from service.demo import front_page
from service.server.application import Server, Supervisor
from service.server.runtime_directory import create_runtime_directory

_HOST = "127.0.0.1"
# The default pipeline, which selects the blend's features. Only the models are smaller.
_DEMO_SETTINGS = LIGHT_PRESET | {
    "blend": LIGHT_PRESET["blend"] | {"groups": [], "probe_lists": 800},
    "schedule": {"retrain_hours": 0, "refit_hours": 0},
    "ads": {"positions": [7], "every": 8},
}
# A syndication feed has few entries, so its articles must not expire.
_REAL_FEED_SETTINGS = {"feed": {"lifetime_hours": 24 * 3650}}


class DemoServer(Server):
    """The API server, with the demo's front page added."""

    def __init__(
        self,
        settings: Settings,
        runtime_directory: Path,
        listener: socket.socket,
        *,
        has_simulated_articles: bool,
    ) -> None:
        self._has_simulated_articles = has_simulated_articles
        super().__init__(settings, runtime_directory, listener)

    def load(self) -> Flask:
        """Return the Flask app with the demo routes registered."""
        app = super().load()
        # The demo routes need no API key, so restrict the Host header against DNS rebinding.
        app.config |= {
            "TRUSTED_HOSTS": [_HOST, "localhost"],
            "HAS_SIMULATED_ARTICLES": self._has_simulated_articles,
        }
        app.config["CONSOLE_BANNER"] = "A demo: these users and their metrics are simulated."
        app.register_blueprint(front_page.pages)
        return app


def run_demo(port: int, feed: str | None) -> None:
    """Seed a temporary home directory, from `feed` if given, and serve it until stopped."""
    # SystemExit unwinds the context managers, which delete the temporary directory.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _create_listener(port) as listener, create_runtime_directory() as runtime_directory:
        api_settings = {"host": _HOST, "port": listener.getsockname()[1], "workers": 1}
        admin_key = KEY_PREFIX + secrets.token_urlsafe(18)
        settings = Settings(
            home=str(runtime_directory / "home"), admin_key=admin_key
        ).with_overrides(
            _DEMO_SETTINGS | {"api": api_settings} | (_REAL_FEED_SETTINGS if feed else {})
        )
        seed_process = subprocess.run(
            [sys.executable, "-P", "-m", "service.demo.seed"],
            input=msgspec.json.encode([settings, feed]),
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        if seed_process.returncode:
            sys.exit(1)
        url = f"http://{_HOST}:{settings.api.port}"
        print(
            f"{'The users are' if feed else 'All of this data is'} simulated. "
            "Ctrl-C stops the demo and deletes it.\n\n"
            f"    Front page  {url}/\n"
            f"    Console     {url}/demo/console\n"
            f"    API key     {admin_key}\n",
            flush=True,
        )
        threadpool_limits(1)
        Supervisor(
            DemoServer(settings, runtime_directory, listener, has_simulated_articles=not feed)
        ).run()


def _create_listener(port: int) -> socket.socket:
    """Return a listening socket. Bind early, so that a port in use fails before training."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InvalidInputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}; choose another --port"
        ) from error

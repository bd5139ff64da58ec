"""`newsstand serve`: gunicorn and, in the embedded deployment, the background process."""

import errno
import gc
import logging
import math
import os
import socket
import subprocess
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from threadpoolctl import threadpool_limits

from indexer.fork_safety import disconnect_all
from indexer.repositories.api_keys import API_KEYS, create_key
from indexer.repositories.purges import run_pending_purge
from newsstand.errors import InvalidInputError, StoreUnavailableError
from newsstand.logging_config import configure_logging
from newsstand.settings import Settings
from newsstand.settings.api import ApiSettings
from service.app import create_app
from service.container import ServiceContainer
from service.http.concurrency_limiter import THREAD_COUNT
from service.server.gunicorn_worker import GunicornWorker
from service.server.runtime_directory import create_runtime_directory
from workers.runners.launcher import BACKGROUND, start_process

_RESTART_DELAY_SECONDS = 1.0
_BIND_TIMEOUT_SECONDS = 5.0


class Server(BaseApplication):  # type: ignore[misc]
    """The gunicorn application. It loads before the fork, so that workers start immediately."""

    def __init__(self, settings: Settings, shared_directory: Path, listener: socket.socket) -> None:
        self.container = ServiceContainer(settings, shared_directory)
        self._listener = listener
        super().__init__()

    def load_config(self) -> None:
        """Set gunicorn's options from the settings."""
        api_settings = self.container.settings.api
        options = {
            "bind": f"fd://{self._listener.detach()}",
            "workers": api_settings.workers,
            "worker_class": GunicornWorker,
            "threads": THREAD_COUNT,
            "preload_app": True,
            "control_socket_disable": True,
            "loglevel": "warning",
            "graceful_timeout": 5,
            "when_ready": lambda _: self._print_startup_message(),
            "pre_fork": _assign_worker_index,
            "post_worker_init": self._start_worker,
            "on_exit": lambda _: self._purge_erased_data(),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        """Return the Flask application, with the cache loaded."""
        gunicorn_logger = logging.getLogger("gunicorn.error")
        gunicorn_logger.handlers, gunicorn_logger.propagate = [], True
        app = create_app(self.container)
        self.container.cache.update()
        disconnect_all()  # Now, because a frozen client would never be finalized.
        gc.freeze()  # Otherwise GC traverses the catalogue and triggers copy-on-write.
        gc.enable()
        return app

    def _print_startup_message(self) -> None:
        container, url = self.container, f"http://{_format_address(self.container.settings.api)}"
        # If the store is down, the server still starts, and keeps retrying.
        with suppress(StoreUnavailableError):
            container.signer.get_secret()
            if container.cache.is_ready and not (
                container.settings.admin_key or API_KEYS.get_many(container.store)
            ):
                key = create_key(container.store, "first", ["admin"])
                print(f"Your admin key, shown only this once:\n\n    {key}\n")
        print(
            f"Listening on {url} (console: {url}/console/, API reference: {url}/docs)", flush=True
        )

    def _purge_erased_data(self) -> None:
        with suppress(StoreUnavailableError):  # The requests are stored, so the next start retries.
            run_pending_purge(self.container.store)

    def _start_worker(self, worker: GunicornWorker) -> None:
        self.container.metrics.bind_worker(worker.worker_index)
        self.container.cache.update()  # A replacement worker inherits a stale cache.
        self.container.start()


class Supervisor(Arbiter):  # type: ignore[misc]
    """gunicorn's arbiter, which also supervises the background process if there is no broker."""

    _background_process: subprocess.Popen[bytes] | None = None
    _started_at = -math.inf

    def manage_workers(self) -> None:
        """Start missing workers, and restart the background process if it has exited."""
        super().manage_workers()
        settings = self.app.container.settings
        is_running = (
            self._background_process is not None and self._background_process.poll() is None
        )
        if not (
            settings.broker.url
            or is_running
            or time.monotonic() - self._started_at < _RESTART_DELAY_SECONDS
        ):
            self._background_process, self._started_at = (
                start_process(BACKGROUND, settings),
                time.monotonic(),
            )

    def stop(self, graceful: bool = True) -> Any:
        """Terminate the background process, and stop the workers."""
        if self._background_process:
            self._background_process.terminate()
        return super().stop(graceful)


def serve(settings: Settings) -> None:
    """Run the server until it is stopped."""
    listener = _open_listener(settings.api)
    configure_logging()
    # A request's arrays are small: more BLAS threads would only contend with the other workers.
    threadpool_limits(1)
    with create_runtime_directory() as shared_directory:
        Supervisor(Server(settings, shared_directory, listener)).run()


def _assign_worker_index(arbiter: Arbiter, worker: GunicornWorker) -> None:
    used_indices = {other.worker_index for other in arbiter.WORKERS.values()}
    worker.worker_index = next(index for index in count() if index not in used_indices)


def _open_listener(api_settings: ApiSettings) -> socket.socket:
    """Return a listening socket. It retries, as a killed server's workers briefly hold the port."""
    family = socket.AF_INET6 if ":" in api_settings.host else socket.AF_INET
    deadline = time.monotonic() + _BIND_TIMEOUT_SECONDS
    while True:
        try:
            return socket.create_server(
                (api_settings.host, api_settings.port), family=family, backlog=2048
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                cause = os.strerror(code) if (code := error.errno or 0) > 0 else "Unknown address"
                raise InvalidInputError(
                    f"Cannot listen on {_format_address(api_settings)}: {cause}; "
                    "choose another --port or --host"
                ) from error
            time.sleep(0.1)


def _format_address(api_settings: ApiSettings) -> str:
    return (
        f"[{api_settings.host}]:{api_settings.port}"
        if ":" in api_settings.host
        else f"{api_settings.host}:{api_settings.port}"
    )

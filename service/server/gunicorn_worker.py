"""A gunicorn worker whose event loop does all socket I/O, and whose threads run whole requests."""

import asyncio
import math
import os
import resource
import socket
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from gunicorn.workers.base import Worker

from service.server.connections import ConnectionRegistry, HttpConnection
from service.server.request_parser import ParsedRequest
from service.server.wsgi import RenderedResponse, build_connection_environ, render_response

_STAGGER_TIMEOUT_SECONDS = 0.005
_REQUESTS_PER_RECONNECT = 100
_TICK_SECONDS = 0.25
_STOP_TIMEOUT_SECONDS = 2.0
"""How long a stopping worker waits for its clients."""
_MAX_CONNECTIONS = 4096
_RESERVED_DESCRIPTORS = 200
"""For the store, the broker and files."""
_MIN_BUFFERED_BYTES = 120_000_000


class StaggeredExecutor(ThreadPoolExecutor):
    """Starts a task when the previous one finishes or times out, to limit GIL contention."""

    def submit(self, *args: Any, **kwargs: Any) -> Future[Any]:
        """Return the task's future when it is done, or after `_STAGGER_TIMEOUT_SECONDS`."""
        future = super().submit(*args, **kwargs)
        with suppress(TimeoutError):
            future.exception(_STAGGER_TIMEOUT_SECONDS)
        return future


class GunicornWorker(Worker):  # type: ignore[misc]
    """Unlike gunicorn's threaded worker, it never lets a thread wait for a client."""

    alive: bool
    worker_index: int
    """The worker's slot in the shared metrics. A replacement worker reuses the index."""

    def run(self) -> None:
        """Serve until the worker is stopped or its master dies."""
        settings = self.app.container.settings
        self._max_body_bytes = settings.api.max_body_bytes
        self._registry = ConnectionRegistry(
            raise_descriptor_limit(_MAX_CONNECTIONS + _RESERVED_DESCRIPTORS)
            - _RESERVED_DESCRIPTORS,
            max(self.cfg.threads * self._max_body_bytes, _MIN_BUFFERED_BYTES),
        )
        # In a cluster every request waits for the engine, and those waits should overlap.
        executor_class = ThreadPoolExecutor if settings.store.url else StaggeredExecutor
        self._executor = executor_class(self.cfg.threads)
        self._accept_tasks: set[asyncio.Task[Any]] = set()
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        for listener in self.sockets:
            listener.setblocking(False)
            loop.add_reader(listener.fileno(), self._accept_connection, listener)
        while self.alive and os.getppid() == self.ppid:
            self.notify()
            self._registry.close_expired(time.monotonic())
            await asyncio.sleep(_TICK_SECONDS)

        self.alive, stop_time = False, time.monotonic()
        for listener in self.sockets:
            loop.remove_reader(listener.fileno())
            listener.close()
        while (self._registry or self._accept_tasks) and (
            elapsed_seconds := time.monotonic() - stop_time
        ) < self.cfg.graceful_timeout:
            if elapsed_seconds > _STOP_TIMEOUT_SECONDS:
                self._registry.close_expired(math.inf)
            await asyncio.sleep(_TICK_SECONDS)

    def _accept_connection(self, listener: socket.socket) -> None:
        """Accept one connection. `loop.create_server` takes all, and leaves other workers idle."""
        try:
            client, client_address = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        create_connection = partial(
            HttpConnection,
            self._registry,
            self._start_request,
            build_connection_environ(listener.getsockname(), client_address),
            self._max_body_bytes,
        )
        task = asyncio.create_task(
            asyncio.get_running_loop().connect_accepted_socket(create_connection, client)
        )
        self._accept_tasks.add(task)
        task.add_done_callback(self._accept_tasks.discard)

    def _start_request(
        self, request: ParsedRequest, connection_environ: Mapping[str, Any]
    ) -> Future[RenderedResponse]:
        self.nr += 1
        # Without periodic reconnects, all keep-alive connections could remain on one worker.
        if not self.alive or self.nr % _REQUESTS_PER_RECONNECT == 0:
            request = request._replace(keep_alive=False)
        return self._executor.submit(render_response, self.wsgi, request, connection_environ)


def raise_descriptor_limit(count: int) -> int:
    """Allow `count` open files if the hard limit does, and return how many of them are allowed."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = min(count, hard_limit)
    if soft_limit < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard_limit))
    return count

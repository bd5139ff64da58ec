"""The service for tests: a real `newsstand serve`, or the same app in this process."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import httpx

from service.app import create_app
from service.container import ServiceContainer
from tests.support.deployments import settings_to_environment
from tests.support.failure_guard import watch_log
from tests.support.servers import find_free_port
from workers.jobs.link_stories import StoryLinker
from workers.jobs.process_changes import catch_up

ADMIN_KEY = "the-admin-key-of-tests"
_STORY_LINKERS = WeakKeyDictionary()


def make_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


def build_process_environment(settings):
    inherited = {name: value for name, value in os.environ.items() if "NEWSSTAND_" not in name}
    return inherited | settings_to_environment(settings) | {"OMP_NUM_THREADS": "1"}


@dataclass
class RunningServer:
    url: str
    key: str
    client: httpx.Client
    """Configured with `url` and `key`."""
    process: subprocess.Popen
    log_path: Path

    @property
    def output(self):
        return self.log_path.read_text()


@contextmanager
def run_server(settings, *, key=ADMIN_KEY, port=None, environment=None):
    """Run `newsstand serve` on a free port. With `key=""` it has no admin_key."""
    port, key = port or find_free_port(), settings.admin_key or key
    settings = settings.with_overrides({"admin_key": key, "api": {"port": port}})
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.NamedTemporaryFile(suffix=".log") as log,
        watch_log(Path(log.name)),
        httpx.Client(
            base_url=url, headers=make_auth_header(key) if key else {}, timeout=60
        ) as client,
    ):
        process = subprocess.Popen(
            [sys.executable, "-m", "service.cli", "serve"],
            env=build_process_environment(settings) | (environment or {}),
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        server = RunningServer(url, key, client, process, Path(log.name))
        try:
            wait_until(lambda: "Listening" in server.output or process.poll() is not None, 90)
            assert process.poll() is None, server.output
            client.get("/healthz").raise_for_status()
            yield server
        finally:
            client.close()
            process.terminate()
            process.wait(60)


@contextmanager
def run_in_process(settings):
    """Yield a container and an HTTP client. No background job runs: see `run_pending_jobs`."""
    key = settings.admin_key or ADMIN_KEY
    container = ServiceContainer(settings.with_overrides({"admin_key": key}))
    app = create_app(container)
    container.cache.update()

    def call_app(environ, start_response):
        environ["PATH_INFO"] = environ["PATH_INFO"].encode().decode("latin-1")  # PEP 3333
        return app(environ, start_response)

    transport = httpx.WSGITransport(call_app)
    with httpx.Client(
        transport=transport, base_url="http://127.0.0.1", headers=make_auth_header(key)
    ) as client:
        yield container, client


def run_pending_jobs(container):
    """Run the pending background work synchronously."""
    container.served_queue.flush()
    if container not in _STORY_LINKERS:
        _STORY_LINKERS[container] = StoryLinker(container.store, container.settings.feed)
    _STORY_LINKERS[container].refresh()
    catch_up(container.store, container.cache.model_registry.load_active())
    container.cache.update()


def wait_until(condition, timeout_seconds=20):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result

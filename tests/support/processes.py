"""A full deployment as subprocesses on loopback, with handles for fault injection."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.failure_guard import watch_log
from tests.support.servers import Valkey
from tests.support.serving import RunningServer, build_process_environment, run_server
from workers.context import AppContext

TIMEOUT_SECONDS = 240


class CommandProcess:
    """A `newsstand` subprocess that is killed on context exit."""

    def __init__(self, settings, *arguments, environment=None):
        self._command = [sys.executable, "-m", "service.cli", *map(str, arguments)]
        self._environment = build_process_environment(settings) | (environment or {})
        self._log_path = settings.home_directory.parent / f"{arguments[0]}-{id(self)}.log"

    def __enter__(self):
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(watch_log(self._log_path))
        return self.start()

    def __exit__(self, *_):
        with self._exit_stack:
            self.kill()

    def start(self):
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_for_output(self, text):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while text not in self.output:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.002)

    @property
    def output(self):
        return self._log_path.read_text()


def run_command(settings, *arguments, timeout_seconds=TIMEOUT_SECONDS, environment=None):
    with CommandProcess(settings, *arguments, environment=environment) as command:
        assert command.process.wait(timeout_seconds) == 0, command.output
    return command.output


def make_patched_environment(directory, code):
    """Return environment variables that make Python run `code` at startup."""
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(directory)}


@dataclass
class Deployment:
    context: AppContext
    api: RunningServer
    broker: Valkey | None = None
    celery_processes: dict[str, CommandProcess] = field(default_factory=dict)

    def get_api_worker_pids(self):
        return _find_child_pids(self.api.process.pid, b"service.cli")

    def get_background_pids(self):
        """Return a list with the embedded background process's pid, or empty if it is dead."""
        return _find_child_pids(self.api.process.pid, b"workers.runners.embedded\0background")


@contextmanager
def run_deployment(context, *, worker_queues=("default,training",), environment=None):
    """Run `newsstand serve`; on a cluster, also a broker, beat and each of `worker_queues`."""
    with ExitStack() as stack:
        broker, celery_processes, settings = None, {}, context.settings
        if settings.store.url:
            broker = stack.enter_context(Valkey())
            settings = context.settings = settings.with_overrides({"broker": {"url": broker.url}})
            celery_processes["beat"] = stack.enter_context(CommandProcess(settings, "beat"))
            for queues in worker_queues:
                worker = CommandProcess(
                    settings, "worker", "--queues", queues, environment=environment
                )
                celery_processes[queues] = stack.enter_context(worker)
        api = stack.enter_context(run_server(settings, environment=environment))
        yield Deployment(context, api, broker, celery_processes)


def _find_child_pids(parent_pid, cmdline_substring):
    child_pids = []
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            ppid = int((directory / "stat").read_text().rpartition(")")[2].split()[1])
            if ppid == parent_pid and cmdline_substring in (directory / "cmdline").read_bytes():
                child_pids.append(int(directory.name))
    return sorted(child_pids)

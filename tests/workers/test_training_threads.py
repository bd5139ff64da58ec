import pytest

from newsstand.settings import Settings
from tests.support.processes import CommandProcess, make_patched_environment
from workers.context import AppContext
from workers.runners.celery_app import CeleryApp
from workers.scheduling import RETRAIN, request_run

# Replaces the training run with a report of the threads that its libraries would use.
REPORT_THREADS = f"""
import os, sys
if sys.orig_argv[-1] == {RETRAIN!r}:
    import numpy, threadpoolctl
    print("threads:", threadpoolctl.threadpool_info()[0]["num_threads"], flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize(("queues", "thread_count"), [("training", 2), ("default,training", 1)])
def test_only_a_dedicated_trainer_uses_several_cores(tmp_path, redis_url, queues, thread_count):
    settings = Settings(home=str(tmp_path / "home")).with_overrides(
        {"broker": {"url": redis_url}, "store": {"prefix": f"threads{thread_count}"}}
    )
    request_run(AppContext(settings).store, RETRAIN)
    environment = make_patched_environment(tmp_path, REPORT_THREADS) | {"OMP_NUM_THREADS": "2"}
    with CommandProcess(settings, "worker", "--queues", queues, environment=environment) as worker:
        app = CeleryApp(settings)
        app.send_task("run", [RETRAIN], queue=app.get_queue_name("training"))
        worker.wait_for_output("threads: ")
    assert f"threads: {thread_count}" in worker.output

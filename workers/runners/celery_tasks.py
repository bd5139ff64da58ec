"""Celery's processes: beat sends recurring jobs, and workers run them and the API's tasks.

A message cannot address the holder of a partition, so each worker polls for its own partitions.
"""

import logging
import os
import socket
from collections.abc import Collection
from contextlib import suppress

from celery import bootsteps
from celery.beat import ScheduleEntry, Scheduler, SchedulingError
from celery.signals import setup_logging

from newsstand.errors import StoreUnavailableError
from newsstand.logging_config import configure_logging
from newsstand.settings import Settings
from workers.runners.celery_app import MESSAGE_TTL_SECONDS, CeleryApp
from workers.scheduling import BUILD_STATES, RETRAIN, SHARED_POLL_INTERVALS, WORKER_POLL_INTERVALS

_MIN_POLL_SECONDS = 0.5
"""Each poll that finds changes refreshes an index, which is costly for the search engine."""
_POLL_INTERVALS = {
    job: max(seconds, _MIN_POLL_SECONDS) for job, seconds in WORKER_POLL_INTERVALS.items()
} | {BUILD_STATES: 2.0}

logger = logging.getLogger(__name__)
setup_logging.connect(lambda **_: configure_logging(), weak=False)


class QuietScheduler(Scheduler):  # type: ignore[misc]
    """A scheduler with no state file, which logs a broker outage once instead of per message."""

    _is_failing = False

    def apply_entry(self, entry: ScheduleEntry, producer: object = None) -> None:
        """Send one scheduled task."""
        try:
            self.apply_async(entry, producer=producer, advance=False)
        except SchedulingError as error:
            if not self._is_failing:
                logger.error("%s", error)
            self._is_failing = True
        else:
            self._is_failing = False


def run_beat(settings: Settings) -> None:
    """Send the recurring jobs until the process is stopped."""
    app = CeleryApp(settings)
    app.conf.beat_schedule = {
        job: {
            "task": "run",
            "args": [job],
            "schedule": seconds,
            "options": {
                "queue": app.get_queue_name("training" if job == RETRAIN else "default"),
                "expires": MESSAGE_TTL_SECONDS,
            },
        }
        for job, seconds in SHARED_POLL_INTERVALS.items()
    }
    app.Beat(scheduler=QuietScheduler, quiet=True).run()


def run_worker(settings: Settings, queues: Collection[str]) -> int:
    """Consume `queues` and return the exit status. With `default`, also lease partitions."""
    from threadpoolctl import threadpool_limits

    from workers.context import AppContext
    from workers.runners.job_runner import JobRunner

    hostname = f"{settings.store.prefix}-{os.getpid()}@{socket.gethostname()}"
    app = CeleryApp(settings)
    runner = JobRunner(AppContext(settings), hostname, is_dedicated_trainer="default" not in queues)
    for name, task in {"run": runner.run, "encode_articles": runner.encode_articles}.items():
        app.task(task, name=name, shared=False)

    class PartitionJobs(bootsteps.StartStopStep):  # type: ignore[misc]
        def start(self, worker: object) -> None:
            runner.start_threads(_POLL_INTERVALS)

        def stop(self, worker: object) -> None:
            with suppress(StoreUnavailableError):  # The leases then expire.
                runner.leases.release()

    if "default" in queues:
        app.steps["worker"].add(PartitionJobs)
    threadpool_limits(1)
    worker = app.Worker(
        hostname=hostname,
        queues=[app.get_queue_name(queue) for queue in queues],
        pool_cls="threads",
        concurrency=settings.broker.threads,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)

"""The job table shared by the embedded process and Celery."""

import logging
import math
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

from indexer.repositories.job_state import (
    FAILURES,
    describe_error,
    get_run_failure_id,
    record_job_failure,
)
from indexer.repositories.leases import LEASES, Lease, LeaseRecord
from indexer.repositories.partition_leases import PartitionLeases
from newsstand.errors import NewsstandError
from workers.context import AppContext
from workers.jobs.apply_retention import apply_retention
from workers.jobs.build_states import assist_state_builds
from workers.jobs.encode_articles import encode_articles
from workers.jobs.link_stories import StoryLinker
from workers.jobs.maintain_files import purge_files, repair_files
from workers.jobs.poll_feeds import poll_feeds
from workers.jobs.process_changes import has_backlog, process_changes
from workers.jobs.update_counters import CounterUpdater
from workers.runners.launcher import start_process
from workers.scheduling import (
    BUILD_STATES,
    EXPIRE,
    POLL,
    PURGE,
    REFIT,
    REPAIR,
    REPLAY,
    RETRAIN,
    TRAINING_LEASE,
    claim_if_due,
)

_REPAIR_INTERVAL_SECONDS = 600.0
_REPORT_INTERVAL_SECONDS = 3600.0
_REPLAY_RETRY_SECONDS = 10.0
_DEAD_HOLDER_SECONDS = 10.0
"""A live holder renews its lease within this time, even after a clock jump or a store outage."""
_MEMORY_REMEDY = "if it ran out of memory, add some or lower reader.sample_size"

logger = logging.getLogger(__name__)


class JobRunner:
    """Runs jobs and logs their errors. One instance is shared by a process's threads.

    `name` identifies the worker across restarts. By default it is the host and home directory.
    Training uses one core, or all of them with `is_dedicated_trainer`.
    """

    def __init__(
        self, context: AppContext, name: str = "", *, is_dedicated_trainer: bool = False
    ) -> None:
        self._is_dedicated_trainer = is_dedicated_trainer
        name = name or f"{socket.gethostname()}:{context.settings.home_directory}"
        self.leases = PartitionLeases(context.store, name)
        self._story_linker: StoryLinker | None = None
        counter_updater = CounterUpdater(context.store)
        self._store, self._settings = context.store, context.settings
        self._context, self._registry = context, context.model_registry
        self._last_repair_time = -math.inf
        self._expired_lease, self._expired_lease_time = LeaseRecord(), 0.0
        self._replay_process: subprocess.Popen[bytes] | None = None
        self._replay_failure_time = -math.inf
        self._jobs_by_name: dict[str, Callable[[], object]] = {
            "renew_leases": self.leases.get_partitions,
            "sweep": self._process_changes,
            "refresh_counters": lambda: counter_updater.refresh(self.leases.get_partitions()),
            BUILD_STATES: partial(assist_state_builds, context),
            REPLAY: self._start_replay_process_if_needed,
            "link_stories": self._link_stories,
            POLL: self._poll_feeds_if_due,
            RETRAIN: self._train_if_due,
            EXPIRE: self._apply_retention_if_due,
            REPAIR: partial(repair_files, context.store),
            PURGE: partial(purge_files, context.store),
        }
        self._locks = {job: threading.Lock() for job in self._jobs_by_name}
        self._last_errors: dict[str, tuple[str, float]] = {}

    def run(self, job: str) -> None:
        """Run `job` once, unless another thread is running it."""
        if self._locks[job].acquire(blocking=False):
            try:
                self._run_and_log(job, self._jobs_by_name[job])
            finally:
                self._locks[job].release()

    def start_threads(self, intervals: Mapping[str, float]) -> None:
        """Poll each job forever in its own thread, so that a slow job never delays the others."""

        def run_periodically(job: str) -> None:
            while True:
                self.run(job)
                time.sleep(intervals[job])

        for job in intervals:
            threading.Thread(target=run_periodically, args=[job], daemon=True).start()

    def encode_articles(self, ids: Collection[str]) -> None:
        """Encode the articles `ids` with the active generation."""
        self._run_and_log(
            "encode_articles",
            lambda: encode_articles(self._store, self._registry.load_active(), ids, may_defer=True),
        )

    def _process_changes(self) -> None:
        # The pointer is read for each batch, so that an activation takes effect immediately.
        while (partitions := self.leases.get_partitions()) and process_changes(
            self._store, self._registry.load_active(), partitions, may_defer=True
        ):
            pass

    def _link_stories(self) -> None:
        if any(partition.is_first for partition in self.leases.get_partitions()):
            self._story_linker = self._story_linker or StoryLinker(self._store, self._settings.feed)
            self._story_linker.refresh()
        else:
            self._story_linker = None

    def _start_replay_process_if_needed(self) -> None:
        """Deferred replays run in a child process, because a thread would contend for the GIL."""
        if self._replay_process:
            if (status := self._replay_process.poll()) is None:
                return
            self._replay_process = None
            if status:
                self._replay_failure_time = time.monotonic()
                self._report_failure(REPLAY, f"the process ended with status {status}; see the log")
        if (
            time.monotonic() - self._replay_failure_time > _REPLAY_RETRY_SECONDS
            and has_backlog(self._store, self._registry.get_pointer().generation)
            and not Lease(self._store, REPLAY).is_held()
        ):
            self._replay_process = start_process(REPLAY, self._settings)

    def _apply_retention_if_due(self) -> None:
        if claim_if_due(self._store, self._settings, EXPIRE):
            apply_retention(self._context)

    def _poll_feeds_if_due(self) -> None:
        if claim_if_due(self._store, self._settings, POLL):
            poll_feeds(self._store, self._settings)

    def _train_if_due(self) -> None:
        self._report_dead_lease_holder()
        if self._claim_repair() or claim_if_due(self._store, self._settings, RETRAIN):
            self._train_in_child_process(RETRAIN)
        elif claim_if_due(self._store, self._settings, REFIT):
            self._train_in_child_process(REFIT)

    def _train_in_child_process(self, job: str) -> None:
        """The child has low CPU priority, frees its memory on exit, and reports what it catches."""
        status = start_process(job, self._settings, use_all_cores=self._is_dedicated_trainer).wait()
        if status == -signal.SIGKILL:
            self._report_failure(job, f"the process was killed; {_MEMORY_REMEDY}", is_run=True)
        elif status:
            self._report_failure(
                job, f"the process ended with status {status}; see the log", is_run=True
            )

    def _report_dead_lease_holder(self) -> None:
        """Report a run that no parent saw die: one started by hand, or killed with its host."""
        lease = LEASES.get(self._store, TRAINING_LEASE)
        if lease is None or not lease.expires_at or lease.is_current():
            return
        if lease != self._expired_lease:
            self._expired_lease, self._expired_lease_time = lease, time.monotonic()
        elif time.monotonic() - self._expired_lease_time > _DEAD_HOLDER_SECONDS:
            released = LeaseRecord(lease.holder)
            LEASES.update(
                self._store,
                TRAINING_LEASE,
                lambda stored: stored if stored and stored != lease else released,
            )
            failure_ids = [get_run_failure_id(job) for job in (RETRAIN, REFIT)]
            reported = FAILURES.get_many(self._store, failure_ids).values()
            if not any(failure.time >= lease.renewed_at for failure in reported):
                self._report_failure(
                    TRAINING_LEASE, f"a training run or restore was killed; {_MEMORY_REMEDY}"
                )

    def _report_failure(self, job: str, cause: str, *, is_run: bool = False) -> None:
        logger.error("%s: %s", job, cause)
        record_job_failure(self._store, job, cause, is_run=is_run)

    def _claim_repair(self) -> bool:
        """Return whether to retrain now because the active generation's files are unreadable."""
        is_due = time.monotonic() - self._last_repair_time > _REPAIR_INTERVAL_SECONDS
        if is_due and not self._registry.load_if_valid(self._registry.get_pointer().generation):
            self._last_repair_time = time.monotonic()
            return True
        return False

    def _run_and_log(self, job: str, function: Callable[[], object]) -> None:
        """Report a repeated error once an hour, and log the recovery. A later run retries."""
        try:
            function()
        except Exception as error:
            message, report_time = self._last_errors.get(job, (None, 0.0))
            if message != str(error) or time.monotonic() - report_time > _REPORT_INTERVAL_SECONDS:
                logger.error("%s: %s", job, error, exc_info=not isinstance(error, NewsstandError))
                record_job_failure(self._store, job, describe_error(error))
                self._last_errors[job] = str(error), time.monotonic()
        else:
            if self._last_errors.pop(job, None) is not None:
                logger.info("%s: recovered", job)

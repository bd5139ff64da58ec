"""Scheduling of periodic jobs. Last runs are in the store, so each runs once across hosts."""

import math
import time

from indexer.repositories.job_state import LAST_RUNS, LastRun
from indexer.repositories.leases import Lease
from indexer.store import Store
from newsstand.settings import Settings
from newsstand.timestamps import HOUR, MINUTE

RETRAIN, REFIT, EXPIRE, POLL = "retrain", "refit", "expire", "poll"
REPAIR, PURGE, REPLAY, BUILD_STATES = "repair", "purge", "replay", "build_states"

WORKER_POLL_INTERVALS = {
    "renew_leases": 1.0,
    "sweep": 0.25,
    "refresh_counters": 1.0,
    "link_stories": 0.25,
}
"""The jobs that every worker runs for the partitions that it has leased."""

SHARED_POLL_INTERVALS = {
    REPLAY: 1.0,
    POLL: 2.0,
    RETRAIN: 2.0,
    EXPIRE: 30.0,
    REPAIR: 2.0,
    PURGE: 10.0,
}
"""The jobs that any one worker runs."""

POLL_INTERVALS = WORKER_POLL_INTERVALS | SHARED_POLL_INTERVALS
"""The seconds between checks for work, by the job names that `JobRunner.run` accepts."""

TRAINING_LEASE = "training"
"""The lease under which generations are built and dropped."""

QUEUES = ("default", "training")
"""The Celery queues. Training has its own, so that it never delays event processing."""

RETRY_AFTER_SECONDS = 30 * MINUTE
"""An interrupted retraining is due again this long after its start."""

_MAX_CLOCK_SKEW_SECONDS = 10 * MINUTE


def record_run(store: Store, *jobs: str) -> None:
    """Record that each of `jobs` finished now."""
    for job in jobs:
        LAST_RUNS.put(store, job, LastRun(time.time()))


def request_run(store: Store, job: str) -> None:
    """Make `job` due now, even if its schedule is disabled."""
    LAST_RUNS.put(store, job, LastRun(time.time(), is_requested=True))


def claim_if_due(store: Store, settings: Settings, job: str) -> bool:
    """Return whether `job` is due. Of concurrent callers, only one gets True."""
    interval = {
        RETRAIN: settings.schedule.retrain_hours * HOUR,
        REFIT: settings.schedule.refit_hours * HOUR,
        EXPIRE: 10 * MINUTE,
        POLL: settings.poll.minutes * MINUTE if settings.poll.feeds else 0,
    }[job]
    now, is_due = time.time(), False

    def claim(last_run: LastRun | None) -> LastRun:
        nonlocal is_due
        # A new deployment polls immediately, but collects events for one interval before training.
        last_run = last_run or LastRun(now if job in (RETRAIN, REFIT) else 0)
        # A last run in the future was recorded by a wrong clock, and must not stop the schedule.
        elapsed_seconds = now - last_run.time
        if elapsed_seconds < -_MAX_CLOCK_SKEW_SECONDS:
            elapsed_seconds = math.inf
        is_due = last_run.is_requested or 0 < interval <= elapsed_seconds
        if last_run.is_unfinished and elapsed_seconds >= RETRY_AFTER_SECONDS:
            is_due = is_due or not Lease(store, TRAINING_LEASE).is_held()
        return LastRun(now, is_unfinished=job == RETRAIN) if is_due else last_run

    LAST_RUNS.update(store, job, claim)
    return is_due

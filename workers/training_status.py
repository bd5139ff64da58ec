"""Whether a training run is under way, and which have failed."""

import time
from typing import Literal

from indexer.repositories.job_state import FAILURES, LAST_RUNS, Failure, get_run_failure_id
from indexer.repositories.leases import Lease
from indexer.store import Store
from workers.scheduling import REFIT, RETRAIN, TRAINING_LEASE

_STARTUP_TIMEOUT_SECONDS = 120.0
"""The longest time from claiming a run until its process holds the lease."""


def get_training_state(store: Store) -> Literal["running", "pending", "idle"]:
    """Return "pending" from a request until its run holds the lease or has failed."""
    if Lease(store, TRAINING_LEASE).is_held():
        return "running"
    if not (last_run := LAST_RUNS.get(store, RETRAIN)):
        return "idle"
    failure = FAILURES.get(store, get_run_failure_id(RETRAIN))
    is_starting = (
        last_run.is_unfinished
        and abs(time.time() - last_run.time) < _STARTUP_TIMEOUT_SECONDS
        and not (failure and failure.time >= last_run.time)
    )
    return "pending" if last_run.is_requested or is_starting else "idle"


def get_training_failures(store: Store) -> dict[str, Failure]:
    """Return the failures that no later run has superseded, by `RETRAIN` or `REFIT`."""
    failures, last_run = FAILURES.get_many(store), LAST_RUNS.get(store, RETRAIN)
    by_job = {
        job: failure
        for job in (RETRAIN, REFIT)
        if (failure := failures.get(get_run_failure_id(job)))
    }
    # A run that no parent saw die is stored under the lease's name, and is never deleted.
    killed = failures.get(TRAINING_LEASE)
    if killed and not (last_run and last_run.time > killed.time):
        by_job.setdefault(RETRAIN, killed)
    return by_job

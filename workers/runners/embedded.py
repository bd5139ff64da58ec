"""The processes that `start_process` runs: background jobs, deferred replays and training."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress

import msgspec

from indexer.repositories.leases import Lease
from newsstand.errors import ConflictError, NewsstandError, StoreUnavailableError
from newsstand.logging_config import configure_logging
from newsstand.settings import Settings
from newsstand.training.options import TrainingOptions
from workers.context import AppContext
from workers.jobs.process_changes import has_backlog, process_backlog
from workers.runners.job_runner import JobRunner
from workers.runners.launcher import BACKGROUND
from workers.scheduling import POLL_INTERVALS, REPLAY, RETRAIN, record_run

_REPLAY_IDLE_SECONDS = 60.0
"""The replay process exits after this long without work, which frees its memory."""

logger = logging.getLogger("workers")


def run_background_jobs(context: AppContext) -> None:
    """Run every job forever."""
    JobRunner(context).start_threads(POLL_INTERVALS)
    threading.Event().wait()


def run_deferred_replays(context: AppContext) -> None:
    """Process the active generation's backlog, unless another process is doing so.

    The priority is normal: a starved process would hold SQLite's write lock for longer.
    """
    store, registry, last_work_time = context.store, context.model_registry, time.monotonic()
    with suppress(ConflictError), Lease(store, REPLAY):
        while time.monotonic() - last_work_time < _REPLAY_IDLE_SECONDS:
            if has_backlog(store, registry.get_pointer().generation):
                process_backlog(store, registry.load_active())
                last_work_time = time.monotonic()
            else:
                time.sleep(POLL_INTERVALS["sweep"])


def train_on_schedule(context: AppContext, job: str) -> None:
    """Run `job`, either `RETRAIN` or `REFIT`, at low priority, and log the result."""
    from workers.jobs.retrain import refit_active_blends, retrain_models

    os.nice(10)
    try:
        records = {record.id: record for record in context.model_registry.list_records()}
        active_record = records.get(context.model_registry.get_pointer().generation)
        options = TrainingOptions(preset=active_record.preset if active_record else "default")
        result = (
            retrain_models(context, options, refresh_counters=False)
            if job == RETRAIN
            else refit_active_blends(context, options)
        )
    except ConflictError as error:
        logger.info("%s: %s", job, error)
        record_run(context.store, job)
        return
    except Exception as error:
        is_expected = isinstance(error, NewsstandError)
        logger.error("%s: %s", job, error, exc_info=not is_expected)
        # An outage or a lack of memory may be transient, so the run is retried early.
        if is_expected and not isinstance(error, StoreUnavailableError):
            record_run(context.store, job)
        return
    if result.published_id:
        logger.info("%s: published %s", job, result.published_id)
    else:
        logger.warning(
            "%s: rejected by the promotion gate: %s", job, result.report.promotion_result
        )


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(0)


def main() -> None:
    """Run the role in `sys.argv[1]`, reading the parent's pid and the settings from stdin."""
    configure_logging()
    parent_pid, settings = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[int, Settings])
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    if sys.argv[1] == BACKGROUND:
        run_background_jobs(AppContext(settings))
    elif sys.argv[1] == REPLAY:
        run_deferred_replays(AppContext(settings))
    else:
        train_on_schedule(AppContext(settings), sys.argv[1])


if __name__ == "__main__":
    main()

"""Training on the stored log, and publishing the result if it passes the promotion gate."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from msgspec import structs

from indexer.repositories.experiments import get_running_experiment
from indexer.repositories.job_state import (
    FAILURES,
    describe_error,
    get_run_failure_id,
    record_job_failure,
)
from indexer.repositories.leases import Lease
from indexer.repositories.training_data import load_interaction_log
from newsstand.data.interaction_log import InteractionLog
from newsstand.errors import ConflictError, NewsstandError
from newsstand.models.generation import Generation
from newsstand.models.training_report import TrainingReport
from newsstand.training.options import TrainingOptions
from newsstand.training.promotion_gate import check_final_generation
from newsstand.training.run import TrainingResult, refit_blends, train
from workers.context import AppContext
from workers.jobs.activate import prune_generations, publish_generation
from workers.scheduling import REFIT, RETRAIN, TRAINING_LEASE, record_run


@dataclass(frozen=True)
class RetrainResult:
    """The outcome of `retrain_models` or `refit_active_blends`."""

    published_id: str | None
    """The new generation's id or blend version; None if the promotion gate rejected it."""
    report: TrainingReport


def retrain_models(
    context: AppContext,
    options: TrainingOptions,
    *,
    force: bool = False,
    refresh_counters: bool = True,
) -> RetrainResult:
    """Train and publish a generation, and return the result. `force` skips the promotion gate.

    `refresh_counters` rebuilds the counters, so that feeds have them even if no worker runs.
    """
    with _record_outcome(context, RETRAIN), Lease(context.store, TRAINING_LEASE) as lease:
        active_generation = context.model_registry.load_if_valid(
            context.model_registry.get_pointer().generation
        )
        options.on_progress("Reading the log")
        log = load_interaction_log(context.store, options.apply_preset(context.settings))
        experiment = get_running_experiment(context.store)
        experiment_models = sorted(experiment.required_models) if experiment else []
        # Held in a list so that `pop` gives `publish_generation` the only reference to free.
        results = [
            train(
                log,
                context.settings,
                options,
                None if force else active_generation,
                experiment_models,
            )
        ]
        report = results[0].report
        is_rejected = not force and _apply_gate(context, results[0], active_generation, log)
        del log
        if is_rejected:
            record_run(context.store, RETRAIN)
            return RetrainResult(None, report)
        try:
            generation_id = publish_generation(
                context,
                results.pop(),
                lease=lease,
                refresh_counters=refresh_counters,
                on_progress=options.on_progress,
            )
            return RetrainResult(generation_id, report)
        finally:
            with suppress(NewsstandError):  # The next run prunes whatever remains.
                lease.renew()
                prune_generations(context)


def refit_active_blends(
    context: AppContext, options: TrainingOptions, *, force: bool = False
) -> RetrainResult:
    """Refit only the active generation's blends, and return the result. Derived data is kept."""
    with _record_outcome(context, REFIT), Lease(context.store, TRAINING_LEASE) as lease:
        active_generation = context.model_registry.load_active()
        if not active_generation.encoder:
            raise ConflictError("There is no generation to refit; run `newsstand train`")
        options = replace(options, preset=active_generation.preset)
        log = load_interaction_log(context.store, options.apply_preset(context.settings))
        result = refit_blends(log, active_generation, context.settings, options)
        if result is None or not result.report.blends:
            raise ConflictError(
                "Too few clicks have arrived since the last training to refit the blends"
            )
        if not force and _apply_gate(context, result, active_generation, log):
            return RetrainResult(None, result.report)
        stored_report = context.model_registry.get_record(active_generation.id).report
        report = structs.replace(stored_report, blends=stored_report.blends | result.report.blends)
        lease.renew()
        context.model_registry.set_blends(active_generation.id, result.generation.blends, report)
        return RetrainResult(result.generation.blends.version, result.report)


@contextmanager
def _record_outcome(context: AppContext, job: str) -> Iterator[None]:
    """Record a failure for the metrics and `doctor`, or clear the previous one."""
    try:
        yield
    except ConflictError:
        raise  # Another run is in progress, or there is nothing to do.
    except Exception as error:
        record_job_failure(context.store, job, describe_error(error), is_run=True)
        raise
    FAILURES.delete(context.store, get_run_failure_id(job))


def _apply_gate(
    context: AppContext, result: TrainingResult, baseline: Generation | None, log: InteractionLog
) -> bool:
    """Return whether the promotion gate rejects `result`, and if so count the rejection."""
    report = result.report
    if baseline and not (report.promotion_result and report.promotion_result.is_worse):
        rejection = check_final_generation(
            result.generation, baseline, log, result.encodings, context.settings.feed
        )
        report.promotion_result = rejection or report.promotion_result
    if report.promotion_result and report.promotion_result.is_worse:
        context.model_registry.update_pointer(
            lambda pointer: structs.replace(pointer, rejection_count=pointer.rejection_count + 1)
        )
        return True
    return False

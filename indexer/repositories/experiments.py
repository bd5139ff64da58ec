"""Storage of the running experiment and of ended experiments."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import takewhile

from msgspec import structs

from indexer.repositories.audit_log import SYSTEM_ACTOR, record_action
from indexer.repositories.model_registry import (
    ACTIVE_POINTER,
    ACTIVE_POINTER_ID,
    GENERATION_RECORDS,
)
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.records import Event
from newsstand.errors import ConflictError, InvalidInputError, NotFoundError
from newsstand.experiments.assignment import Assignment, Experiment, ExperimentInput
from newsstand.experiments.report import DAYS_PER_WEEK, ExperimentReport, compute_report
from newsstand.settings import Settings
from newsstand.timestamps import DAY, MILLISECOND

EXPERIMENTS = DocumentCollection("experiment", Experiment)
"""Cached by every process. It holds at most one document, so experiments never overlap."""
ENDED_EXPERIMENTS = DocumentCollection("ended_experiment", Experiment)
FINAL_REPORTS = DocumentCollection("final_report", ExperimentReport)
"""The latest full report of each ended experiment, retained after its events expire."""

RUNNING_EXPERIMENT_ID = "running"


def assign_variant(experiments: Mapping[str, Experiment], user_id: str) -> Assignment | None:
    """Return the user's assignment, or None. `experiments` is all of `EXPERIMENTS`."""
    experiment = experiments.get(RUNNING_EXPERIMENT_ID)
    if experiment and user_id and (variant := experiment.get_variant(user_id)):
        return Assignment(experiment.name, variant.name, variant.policy)
    return None


def get_running_experiment(store: Store) -> Experiment | None:
    """Return the running experiment, or None."""
    return EXPERIMENTS.get(store, RUNNING_EXPERIMENT_ID)


def list_experiments(store: Store) -> list[Experiment]:
    """Return all experiments, the most recently started first."""
    experiments = ENDED_EXPERIMENTS.get_many(store)
    if running := get_running_experiment(store):
        experiments[running.name] = running
    return sorted(experiments.values(), key=lambda experiment: -experiment.started_at)


def get_experiment(store: Store, name: str) -> Experiment:
    """Return the experiment called `name`, or raise `NotFoundError`."""
    for experiment in list_experiments(store):
        if experiment.name == name:
            return experiment
    raise NotFoundError(f"There is no experiment {name[:64]!r}; see `newsstand experiments list`")


def start_experiment(
    store: Store, experiment_input: ExperimentInput, actor: str = SYSTEM_ACTOR
) -> Experiment:
    """Start an experiment now with a random seed, and return it."""
    return register_experiment(
        store, experiment_input.to_record(round(time.time(), 3), secrets.randbits(32)), actor
    )


def register_experiment(
    store: Store, experiment: Experiment, actor: str = SYSTEM_ACTOR
) -> Experiment:
    """Validate `experiment`, store it as the running one, and return it."""
    if ENDED_EXPERIMENTS.get(store, experiment.name):
        raise ConflictError(f"name: experiment {experiment.name!r} has run already; choose another")
    pointer = ACTIVE_POINTER.get(store, ACTIVE_POINTER_ID)
    active_record = GENERATION_RECORDS.get(store, pointer.generation) if pointer else None
    models = active_record.models if active_record else ()
    if missing := sorted(experiment.required_models.difference(models)):
        remedy = f"choose from {', '.join(models)}" if models else "run `newsstand train` first"
        raise InvalidInputError(f"model: the active generation has no {missing[0]!r}; {remedy}")

    def insert_if_absent(running: Experiment | None) -> Experiment:
        if running:
            raise ConflictError(f"Experiment {running.name!r} is running; stop it first")
        record_action(store, actor, "start_experiment", experiment=experiment.name)
        return experiment

    return EXPERIMENTS.update(store, RUNNING_EXPERIMENT_ID, insert_if_absent)


def stop_experiment(store: Store, name: str | None = None, actor: str = SYSTEM_ACTOR) -> Experiment:
    """Stop the running experiment and return it. Idempotent if `name` is given."""
    running = get_running_experiment(store)
    if name is not None and (running is None or running.name != name):
        return get_experiment(store, name)
    if running is None:
        raise ConflictError("No experiment is running; see `newsstand experiments list`")
    record_action(store, actor, "stop_experiment", experiment=running.name)
    ended = ENDED_EXPERIMENTS.update(
        store,
        running.name,
        lambda stored: stored or structs.replace(running, stopped_at=round(time.time(), 3)),
    )
    EXPERIMENTS.delete(store, RUNNING_EXPERIMENT_ID)
    return ended


def validate_required_models(store: Store, models: Collection[str]) -> None:
    """Raise `ConflictError` if the running experiment needs a user model not in `models`."""
    running = get_running_experiment(store)
    if running and (missing := sorted(running.required_models.difference(models))):
        raise ConflictError(
            f"Experiment {running.name!r} needs the user model {missing[0]!r}, which that "
            "generation lacks; stop the experiment first"
        )


def build_experiment_report(
    store: Store,
    settings: Settings,
    experiment: Experiment,
    from_day: int = 1,
    throttle: Callable[[Iterable[Event]], Iterable[Event]] = iter,
) -> ExperimentReport:
    """Return the report from day `from_day`, or from the oldest retained event if that is later.

    `throttle` wraps the event scan, so that the caller can limit its CPU use.
    """
    now, start = time.time(), experiment.started_at
    since, until = (
        start + (from_day - 1) * DAY,
        max(experiment.stopped_at or now, start + MILLISECOND),
    )
    if not start <= since < until:
        raise InvalidInputError(f"from_day: choose a day from 1 to {experiment.count_days(now)}")
    is_final = experiment.stopped_at is not None and from_day == 1
    if since < (retention_start := now - settings.retention.event_days * DAY):
        if is_final and (report := FINAL_REPORTS.get(store, experiment.name)):
            return report
        if until <= retention_start:
            raise ConflictError(f"The events of {experiment.name!r} are past retention.event_days")
        since, is_final = retention_start, False
    history_seconds = max(settings.reader.history_days, DAYS_PER_WEEK) * DAY
    report = compute_report(
        experiment,
        throttle(store.events.scan(since - history_seconds, until)),
        since,
        until,
        takewhile(lambda send: send.time < until, store.sends.scan(since)),
        store.events.get_by_user,
    )
    if is_final:
        FINAL_REPORTS.put(store, experiment.name, report)
    return report

"""The lease, the schedule and retention."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from msgspec import structs

from indexer.factory import open_store
from indexer.repositories import leases
from indexer.repositories.job_state import LAST_RUNS, LastRun
from indexer.repositories.leases import LEASES, Lease, LeaseRecord
from newsstand.data.records import ServedList
from newsstand.errors import ConflictError
from newsstand.models.generation import UNTRAINED_GENERATION_ID
from newsstand.timestamps import DAY, HOUR
from tests.support.serving import run_in_process
from tests.support.small_dataset import (
    build_generation,
    get_latest_article_ids,
    make_click,
    run_pending_jobs,
    write_dataset,
)
from workers.jobs.activate import activate_generation
from workers.jobs.apply_retention import apply_retention
from workers.runners import job_runner
from workers.runners.embedded import train_on_schedule
from workers.scheduling import (
    RETRAIN,
    RETRY_AFTER_SECONDS,
    TRAINING_LEASE,
    claim_if_due,
    record_run,
    request_run,
)


@pytest.fixture
def store(deployment):
    return open_store(deployment)


def test_lease_is_exclusive(store, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWAL_INTERVAL_SECONDS", 0.1)
    with (
        Lease(store, "job"),
        pytest.raises(ConflictError, match="busy with job"),
        Lease(store, "job"),
    ):
        pass
    with Lease(store, "job") as lease:
        assert lease.is_held()


def test_lease_of_dead_holder_expires(store):
    expires_at = time.time() + 0.5
    LEASES.put(store, "job", LeaseRecord("dead", expires_at))
    with Lease(store, "job"):
        assert time.time() >= expires_at


def test_lost_lease_cannot_be_renewed(store):
    with Lease(store, "job") as lease:
        LEASES.put(store, "job", LeaseRecord("other holder", 0))
        with pytest.raises(ConflictError):
            lease.renew()


def test_only_one_concurrent_caller_claims_due_job(store, deployment):
    assert not claim_if_due(store, deployment, RETRAIN)
    LAST_RUNS.put(store, RETRAIN, LastRun(time.time() - 25 * HOUR))
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: claim_if_due(store, deployment, RETRAIN), range(4))) == 1


def test_disabled_schedule_runs_only_on_request(store, deployment):
    settings = deployment.with_overrides({"schedule": {"retrain_hours": 0}})
    LAST_RUNS.put(store, RETRAIN, LastRun(0))
    assert not claim_if_due(store, settings, RETRAIN)
    request_run(store, RETRAIN)
    assert [claim_if_due(store, settings, RETRAIN) for _ in range(2)] == [True, False]


def test_interrupted_training_is_due_after_retry_delay(store, deployment):
    def advance_clock():
        last_run = LAST_RUNS.get(store, RETRAIN)
        LAST_RUNS.put(
            store, RETRAIN, structs.replace(last_run, time=last_run.time - RETRY_AFTER_SECONDS)
        )

    request_run(store, RETRAIN)
    assert claim_if_due(store, deployment, RETRAIN)
    advance_clock()
    with Lease(store, TRAINING_LEASE):
        assert not claim_if_due(store, deployment, RETRAIN)
    assert claim_if_due(store, deployment, RETRAIN)
    record_run(store, RETRAIN)
    advance_clock()
    assert not claim_if_due(store, deployment, RETRAIN)


def test_scheduled_training_runs_when_due_and_records_completion(context, monkeypatch):
    def run_in_process(role, _, **options):
        return Mock(wait=lambda: train_on_schedule(context, role) or 0)

    monkeypatch.setattr(job_runner, "start_process", run_in_process)
    monkeypatch.setattr(os, "nice", Mock())
    runner, first_id = job_runner.JobRunner(context), context.model_registry.load_active().id
    runner.run(RETRAIN)
    assert context.model_registry.load_active().id == first_id
    request_run(context.store, RETRAIN)
    runner.run(RETRAIN)
    assert context.model_registry.load_active().id != first_id
    assert not LAST_RUNS.get(context.store, RETRAIN).is_unfinished


def test_retention_uses_received_time_and_deletes_user_states(context):
    store, now, (id,) = context.store, time.time(), get_latest_article_ids(1)
    store.events.add_many(
        [
            make_click("expired", id, age_seconds=91 * DAY, received_at=now - 91 * DAY),
            make_click("imported", id, age_seconds=400 * DAY),
        ]
    )
    store.served_lists.add_many(
        [ServedList(f"{days}", "ann", now - days * DAY, (id,), (0,)) for days in (6, 8)]
    )
    store.sends.add_many(
        [ServedList(f"{days}", "ann", now - days * DAY, (id,), (0,)) for days in (34, 36)]
    )
    run_pending_jobs(context)
    apply_retention(context)
    assert [send.request_id for send in store.sends.scan()] == ["34"]
    assert set(store.events.get_by_user(["expired", "imported"])) == {"imported"}
    assert store.users.load_states(context.model_registry.load_active().id, ["expired"]) == {}
    assert [served.request_id for served in store.served_lists.scan()] == ["6"]


def test_untrained_derived_data_is_dropped_after_activation(deployment):
    context = write_dataset(deployment)
    run_pending_jobs(context)
    apply_retention(context)
    assert context.store.generations.get_encodings(
        UNTRAINED_GENERATION_ID, get_latest_article_ids(1)
    )
    activate_generation(context, build_generation(context))
    apply_retention(context)
    assert not context.store.generations.get_encodings(
        UNTRAINED_GENERATION_ID, get_latest_article_ids(1)
    )


@pytest.mark.expect_logged_error("ZeroDivisionError")
def test_job_error_is_counted_once_while_it_repeats(context, monkeypatch):
    monkeypatch.setattr(job_runner, "process_changes", lambda *_, **__: 1 / 0)
    runner = job_runner.JobRunner(context)
    for _ in range(3):
        runner.run("sweep")

    with run_in_process(context.settings) as (_, client):
        assert 'newsstand_job_errors_total{job="sweep"} 1.0' in client.get("/metrics").text

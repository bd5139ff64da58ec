"""Each failure that a process survives has a log line, a metric and a line in `doctor`."""

import os
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest

from indexer.repositories.leases import LEASES, LeaseRecord
from newsstand.errors import StoreUnavailableError
from newsstand.settings import Settings
from newsstand.training.options import TrainingOptions
from service.serving import batch_queue
from tests.support.commands import get_doctor_lines
from tests.support.deployments import create_cluster_settings
from tests.support.factories import make_served_list
from tests.support.serving import run_in_process
from tests.support.small_dataset import get_training_result, get_user_ids, populate_store
from workers.context import AppContext
from workers.jobs import retrain
from workers.runners import job_runner
from workers.runners.embedded import train_on_schedule
from workers.scheduling import RETRAIN, TRAINING_LEASE, request_run


@pytest.fixture
def context(deployment):
    return AppContext(deployment)


def get_metrics(settings):
    with run_in_process(settings) as (_, client):
        return client.get("/metrics").text


@pytest.mark.expect_logged_error("retrain: ")
@pytest.mark.parametrize("cause", ["MemoryError", "killed"])
def test_failed_training_is_reported_until_one_succeeds(context, monkeypatch, caplog, cause):
    def start_process(role, _, **options):
        if cause == "killed":  # With the signal that the kernel's OOM killer sends.
            return subprocess.Popen([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"])
        return Mock(wait=lambda: train_on_schedule(context, role) or 0)

    monkeypatch.setattr(job_runner, "start_process", start_process)
    monkeypatch.setattr(retrain, "train", Mock(side_effect=MemoryError("MemoryError")))
    monkeypatch.setattr(os, "nice", Mock())
    request_run(context.store, RETRAIN)
    job_runner.JobRunner(context).run(RETRAIN)

    assert cause in caplog.text
    assert 'newsstand_job_errors_total{job="retrain"} 1.0' in get_metrics(context.settings)
    assert cause in get_doctor_lines(context.settings)
    monkeypatch.setattr(retrain, "train", lambda *_: get_training_result())
    retrain.retrain_models(context, TrainingOptions())
    assert cause not in get_doctor_lines(context.settings)


@pytest.mark.expect_logged_error("retrain: ")
def test_failed_check_of_the_schedule_is_not_a_failed_training(tmp_path, monkeypatch):
    context = AppContext(Settings(home=str(tmp_path)))
    monkeypatch.setattr(job_runner, "claim_if_due", Mock(side_effect=StoreUnavailableError("slow")))
    job_runner.JobRunner(context).run(RETRAIN)
    assert get_doctor_lines(context.settings) == ""
    assert "slow" in get_doctor_lines(context.settings, "warning")


@pytest.mark.expect_logged_error("training: .* was killed")
def test_training_killed_without_a_parent_is_reported_once(context, monkeypatch, caplog):
    monkeypatch.setattr(job_runner, "_DEAD_HOLDER_SECONDS", 0)
    LEASES.put(context.store, TRAINING_LEASE, LeaseRecord("dead", time.time() - 1))
    runner = job_runner.JobRunner(context)
    for _ in range(4):
        runner.run(RETRAIN)

    assert caplog.text.count("was killed") == 1
    assert 'newsstand_job_errors_total{job="training"} 1.0' in get_metrics(context.settings)
    assert "was killed" in get_doctor_lines(context.settings, "warning")


def test_rejected_match_is_reported(opensearch_url, tmp_path, monkeypatch, caplog):
    with create_cluster_settings(tmp_path, opensearch_url) as settings:
        settings = populate_store(settings).settings
        with run_in_process(settings) as (container, client):
            rejected_query = {"script_score": {"query": {"match_all": {}}, "script": "return ?"}}
            monkeypatch.setattr(
                "indexer.backends.search.vector_search.build_scope_query", lambda _: rejected_query
            )
            feed = client.get("/v1/feed", params={"user_id": get_user_ids()[0]}).json()
            assert feed["strategy"] == "personal"
            assert "Matching in memory" in caplog.text
            assert 'newsstand_errors_total{stage="match"} 1.0' in client.get("/metrics").text
            container.stop()
        assert "failed a match" in get_doctor_lines(settings, "warning")


def test_served_lists_dropped_in_an_outage_are_reported_after_it(deployment, monkeypatch, caplog):
    with run_in_process(deployment) as (container, client):
        with monkeypatch.context() as outage:
            failing_write = Mock(side_effect=StoreUnavailableError("the disk is full"))
            outage.setattr(container.store.served_lists, "add_many", failing_write)
            outage.setattr(container.store.documents, "put", failing_write)
            container.served_queue.add(make_served_list("r"))
            container.served_queue.flush()
            container.failure_writer.flush()
        assert "Dropping batches while log_served fails" in caplog.text
        assert 'newsstand_errors_total{stage="log_served"} 1.0' in client.get("/metrics").text
        container.stop()
    warnings = get_doctor_lines(deployment, "warning")
    assert "served lists were dropped" in warnings
    assert "the disk is full" in warnings


def test_served_lists_dropped_by_a_full_queue_are_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(batch_queue, "_CAPACITY", 2)
    settings = Settings(home=str(tmp_path))
    with run_in_process(settings) as (container, client):
        container.served_queue.extend(make_served_list(id) for id in "abc")
        container.stop()
        assert "the queue was full" in caplog.text
        assert 'newsstand_errors_total{stage="log_served"} 1.0' in client.get("/metrics").text
    assert "the queue was full" in get_doctor_lines(settings, "warning")

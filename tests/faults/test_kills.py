"""SIGKILL of each kind of process, under load, at seeded random times."""

import json
import os
import random
import signal
import time

import pytest

from indexer.repositories.leases import LEASES
from indexer.repositories.partition_leases import get_worker_leases
from tests.support.deployments import cluster_only_in_soaks
from tests.support.load_generator import LoadGenerator
from tests.support.processes import (
    CommandProcess,
    make_patched_environment,
    run_command,
    run_deployment,
)
from tests.support.small_dataset import get_latest_article_ids, get_newsroom, make_article
from workers.scheduling import TRAINING_LEASE


def iter_fault_rounds(load, round_count):
    rng = random.Random(round_count)
    for _ in range(round_count):
        time.sleep(rng.uniform(0, 0.5))
        yield rng
        load.wait_for_requests()


@pytest.mark.expect_logged_error("SIGKILL")
def test_killed_api_workers_lose_no_writes(context, round_count):
    with run_deployment(context) as running:
        with LoadGenerator(running) as load:
            for _ in iter_fault_rounds(load, round_count):
                load.wait_until(lambda: len(running.get_api_worker_pids()) == 2)
                for pid in running.get_api_worker_pids():
                    os.kill(pid, signal.SIGKILL)
        assert load.rejected_write_count == 0
        load.assert_nothing_lost()


def test_killed_background_process_loses_no_writes(embedded_context, round_count):
    with run_deployment(embedded_context) as running:
        with LoadGenerator(running) as load:
            for rng in iter_fault_rounds(load, round_count):
                load.wait_until_processed()
                time.sleep(rng.uniform(0, 0.3))
                os.kill(*running.get_background_pids(), signal.SIGKILL)
        assert (load.rejected_write_count, load.connection_error_count) == (0, 0)
        load.assert_nothing_lost()


def test_partitions_of_killed_celery_workers_are_taken_over(cluster_context, round_count):
    store, title = cluster_context.store, get_newsroom().articles[-1].title

    def get_lease_sizes():
        return [len(lease.partitions) for lease in get_worker_leases(store)]

    with run_deployment(cluster_context, worker_queues=["default", "default,training"]) as running:
        with LoadGenerator(running) as load:
            for rng in iter_fault_rounds(load, round_count // 2):
                load.wait_until(lambda: get_lease_sizes() == [1, 1])
                load.wait_until_processed()
                for process in running.celery_processes.values():
                    time.sleep(rng.uniform(0, 0.3))
                    process.kill()
                    process.start()  # As a container runtime or systemd would.
            load.wait_until_processed()
            # The first to join holds the first partition, and links the stories.
            first_name = get_worker_leases(store)[0].name
            for name, process in list(running.celery_processes.items()):
                if f"-{process.process.pid}@" in first_name:
                    running.celery_processes.pop(name).kill()
            store.articles.put_many([make_article("copy", -1, title=f"{title}!", source="Wire")])
            load.wait_until(lambda: get_lease_sizes() == [2])
            load.wait_until(lambda: store.articles.get_many(["copy"])["copy"].story_links)
        assert (load.rejected_write_count, load.connection_error_count) == (0, 0)
        load.assert_nothing_lost()


def test_killed_import_completes_on_rerun(context, round_count, tmp_path):
    def count_imported_events():
        return sum(event.request_id == "old" for event in context.store.events.scan(start_time))

    start_time, events_path = time.time() - 1000, tmp_path / "events.jsonl"
    records = [
        {
            "type": "view",
            "user_id": f"old-{index % 70}",
            "article_id": get_latest_article_ids(40)[index % 40],
            "time": start_time + 1 + index / 100,
            "request_id": "old",
        }
        for index in range(1500 * round_count)
    ]
    events_path.write_text("\n".join(map(json.dumps, records)))
    # Small batches slow the import down, so that it is killed partway through.
    small_batch_environment = make_patched_environment(
        tmp_path, "import indexer.ingestion.batch_writer as writer; writer._EVENT_BATCH_SIZE = 3"
    )
    with run_deployment(context) as running:
        with LoadGenerator(running) as load:
            for rng in iter_fault_rounds(load, round_count):
                initial_count = count_imported_events()
                with CommandProcess(
                    context.settings,
                    "import",
                    "events",
                    events_path,
                    environment=small_batch_environment,
                ):
                    load.wait_until(
                        lambda initial_count=initial_count: count_imported_events() > initial_count
                    )
                    time.sleep(rng.uniform(0, 0.05))
            assert count_imported_events() < len(records)
            run_command(context.settings, "import", "events", events_path)
        assert count_imported_events() == len(records)
        assert (load.rejected_write_count, load.connection_error_count) == (0, 0)
        load.assert_nothing_lost()


@cluster_only_in_soaks
def test_killed_training_leaves_no_incomplete_generation(context, round_count):
    stages = ["Storing article vectors", "Reading the log", "Replaying histories", "Encoding"]
    with run_deployment(context) as running:
        with LoadGenerator(running) as load:
            for round_index, rng in enumerate(iter_fault_rounds(load, round_count)):
                with CommandProcess(context.settings, "train") as training:
                    training.wait_for_output(stages[round_index % 4])
                    time.sleep(rng.uniform(0, 0.01))
                LEASES.delete(context.store, TRAINING_LEASE)  # Skip the lease's 20 s expiry.

            run_command(context.settings, "train", "--force")
            load.wait_for_generation(context.model_registry.load_active().id)
        records = context.model_registry.list_records()
        assert {record.status for record in records} == {"ready"}
        assert {path.name for path in context.settings.home_directory.glob("models/*")} == {
            record.id for record in records
        }
        load.assert_uninterrupted()
        load.assert_nothing_lost()

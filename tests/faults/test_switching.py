"""Planned operations under load: retraining, rollback, backup and migration."""

import time

import pytest

from newsstand.models.generation import UNTRAINED_GENERATION_ID
from newsstand.settings import Settings
from newsstand.timestamps import DAY
from tests.support.deployments import create_cluster_settings
from tests.support.load_generator import LoadGenerator
from tests.support.processes import run_command, run_deployment
from tests.support.serving import wait_until
from tests.support.small_dataset import (
    SMALL_SETTINGS,
    assert_equals_rebuild,
    assert_same_feeds,
    get_newsroom,
)
from workers.context import AppContext
from workers.jobs.update_counters import CounterUpdater
from workers.scheduling import RETRAIN, request_run


def get_feed(running, user_id, **query):
    response = running.api.client.get("/v1/feed", params={"user_id": user_id, **query})
    return response.raise_for_status().json()


def get_item_ids(page):
    return [item["id"] for item in page["items"]]


def test_retrain_and_rollback_fail_no_request_and_lose_no_event(context, round_count):
    initial_id = context.model_registry.load_active().id
    with run_deployment(context, worker_queues=["default", "training"]) as running:
        with LoadGenerator(running) as load:
            for round_index in range(round_count // 2):
                run_command(
                    context.settings.with_overrides(
                        {"encoder": {"dimensions": 24, "static": "none"}}
                    ),
                    "train",
                    "--force",
                )
                assert context.model_registry.load_active().dimensions == 24
                load.wait_for_generation(context.model_registry.load_active().id)

                name, title = f"since-{round_index}", get_newsroom().articles[round_index].title
                article = {"id": name, "title": title, "category": name}
                click = {"type": "click", "user_id": name, "article_id": name}
                running.api.client.post("/v1/articles", json=article).raise_for_status()
                running.api.client.post("/v1/events", json=click).raise_for_status()

                run_command(context.settings, "generations", "rollback")
                load.wait_for_generation(initial_id)
                load.wait_until(
                    lambda unique_id=name: get_feed(running, unique_id)["strategy"] == "personal"
                )
                load.wait_until(
                    lambda unique_id=name: (
                        get_item_ids(get_feed(running, "anyone", category=unique_id)) == [unique_id]
                    )
                )
                assert get_item_ids(get_feed(running, name, category=name)) == []
        load.assert_uninterrupted()
        load.assert_nothing_lost()


def test_backup_under_load_contains_all_earlier_acknowledged_writes(context, tmp_path):
    with run_deployment(context) as running, LoadGenerator(running) as load:
        load.wait_for_requests(30)
        events, titles = set(load.acknowledged_events), dict(load.acknowledged_titles)
        run_command(context.settings, "backup", tmp_path / "backup.zip")
    assert (load.rejected_write_count, load.connection_error_count) == (0, 0)

    restored_context = AppContext(
        Settings(home=str(tmp_path / "copy")).with_overrides(SMALL_SETTINGS)
    )
    run_command(restored_context.settings, "restore", tmp_path / "backup.zip")
    assert events <= {event.id for event in restored_context.store.events.scan()}
    assert titles.keys() == restored_context.store.articles.get_many(titles).keys()
    assert_equals_rebuild(restored_context)


@pytest.mark.soak
def test_cluster_imports_trains_and_serves_ebnerd(real_data, opensearch_url, tmp_path):
    light_settings = {
        "encoder": {"dimensions": 64, "epochs": 2},
        "reader": {"memory": 16, "epochs": 1},
        "blend": {"trees": 30, "probe_lists": 1500, "groups": ["freshness", "popularity", "gru"]},
        "feed": {"exploration": 0},
        "schedule": {"refit_hours": 0},
    }
    with create_cluster_settings(tmp_path / "cluster", opensearch_url) as settings:
        context = AppContext(settings.with_overrides(light_settings))
        with run_deployment(context, worker_queues=["default", "training"]) as running:
            print(
                run_command(
                    context.settings,
                    "import",
                    "ebnerd",
                    real_data / "ebnerd",
                    "--shift-to-now",
                    timeout_seconds=1800,
                )
            )
            request_run(context.store, RETRAIN)
            wait_until(
                lambda: (
                    time.sleep(1)
                    or get_feed(running, "anyone")["generation"] != UNTRAINED_GENERATION_ID
                ),
                1800,
            )
            _, end = context.store.events.get_time_range()
            user_ids = sorted(
                {event.user_id for event in context.store.events.scan(end - DAY) if event.is_read}
            )[:50]
            wait_until(
                lambda: {get_feed(running, id)["strategy"] for id in user_ids} == {"personal"}
            )
            assert all(len(get_feed(running, id)["items"]) == 20 for id in user_ids)
            print(
                run_command(context.settings, "doctor"), running.celery_processes["training"].output
            )
            print(run_command(context.settings, "backup", tmp_path / "backup.zip"))

        embedded_context = AppContext(
            Settings(home=str(tmp_path / "embedded")).with_overrides(light_settings)
        )
        run_command(
            embedded_context.settings, "restore", tmp_path / "backup.zip", timeout_seconds=1800
        )
        CounterUpdater(context.store).refresh()
        assert_same_feeds(context, embedded_context, user_ids)

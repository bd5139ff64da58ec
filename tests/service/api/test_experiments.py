import json
import threading
from dataclasses import replace

import pytest
from click.testing import CliRunner

from indexer.repositories.api_keys import create_key
from indexer.repositories.experiments import start_experiment, stop_experiment
from newsstand.errors import ConflictError
from newsstand.experiments.assignment import ExperimentInput, get_paper_variants
from newsstand.settings import Settings
from service.cli import main
from service.serving import reports
from tests.support.api_client import get_article_ids
from tests.support.serving import make_auth_header, run_in_process, wait_until
from tests.support.trained_dataset import get_training_result, populate_store
from workers.jobs.activate import activate_generation, build_derived_data

VARIANTS = [
    {"name": "newest", "percent": 50, "ranking": "newest"},
    {"name": "words", "percent": 50, "model": "bow", "ranking": "relevance"},
]


@pytest.fixture
def embedded_settings(tmp_path):
    return Settings(home=str(tmp_path))


def test_experiment_lifecycle_over_http(deployment):
    populate_store(deployment)
    with run_in_process(deployment) as (container, client):

        def get_feeds():
            ids = [f"reader-{index}" for index in range(40)]
            return client.post("/v1/feeds", json={"user_ids": ids, "limit": 4}).json()["feeds"]

        experiment_input = {"name": "trial", "variants": VARIANTS}
        publisher_headers = make_auth_header(
            create_key(container.store, "cms", ["publish", "read", "events"])
        )
        assert (
            client.post(
                "/v1/experiments", json=experiment_input, headers=publisher_headers
            ).status_code
            == 403
        )
        assert client.post("/v1/experiments", json=experiment_input).status_code == 201
        assert client.post("/v1/experiments", json=experiment_input).status_code == 409

        events, served_feeds = [], get_feeds()
        for variant in "newest", "words":
            user_id = next(id for id, feed in served_feeds.items() if feed["variant"] == variant)
            modules = [{"name": type, "type": type, "limit": 4} for type in ("feed", "trending")]
            page = client.post("/v1/page", json={"user_id": user_id, "modules": modules}).json()
            assert page["variant"] == variant
            assert get_article_ids(page["modules"][0]) == get_article_ids(served_feeds[user_id])
            container.served_queue.flush()
            served_lists = container.store.served_lists.scan(user_id=user_id)
            assert {(served.surface, served.variant) for served in served_lists} == {
                ("feed", variant),
                ("trending", variant),
            }
        for user_id, feed in served_feeds.items():
            ids, dates = (
                [item[field] for item in feed["items"]] for field in ("id", "published_at")
            )
            if feed["variant"] == "newest":
                assert dates == sorted(dates, reverse=True)
            common_fields = {"user_id": user_id, "request_id": feed["request_id"]}
            events.append(common_fields | {"type": "impression", "article_ids": ids})
            clicked_ids = ids[: 2 if feed["variant"] == "words" else 1]
            events += [common_fields | {"type": "click", "article_id": id} for id in clicked_ids]
        client.post("/v1/events", json=events).raise_for_status()
        assert [feed["variant"] for feed in get_feeds().values()] == [
            feed["variant"] for feed in served_feeds.values()
        ]

        assert client.post("/v1/experiments/trial/stop").json()["stopped_at"]
        assert {feed["variant"] for feed in get_feeds().values()} == {None}
        report = wait_until(
            lambda: client.get("/v1/experiments/trial/report").json().get("segments")
        )
        assert [variant_result["metrics"]["ctr"]["value"] for variant_result in report["all"]] == [
            0.25,
            0.5,
        ]
        assert sum(variant_result["readers"] for variant_result in report["all"]) == 40
        assert len(client.get("/v1/experiments").json()["experiments"]) == 1
        assert client.get("/v1/experiments/other/report").status_code == 404
        assert client.get("/v1/experiments/trial/report?from_day=9").status_code == 422


def test_slow_report_returns_202_and_is_computed_once(embedded_settings, monkeypatch):
    monkeypatch.setattr(reports, "WAIT_TIMEOUT_SECONDS", 0.05)
    with run_in_process(embedded_settings) as (container, client):
        release_scan, scans = threading.Event(), []

        def scan_until_released(*time_range):
            scans.append(time_range)
            release_scan.wait(60)
            return []

        monkeypatch.setattr(container.store.events, "scan", scan_until_released)
        variants = [VARIANTS[0], {"name": "control", "percent": 50}]
        client.post("/v1/experiments", json={"name": "trial", "variants": variants})
        assert [client.get("/v1/experiments/trial/report").status_code for _ in range(2)] == [
            202,
            202,
        ]
        assert len(scans) == 1
        release_scan.set()
        wait_until(lambda: client.get("/v1/experiments/trial/report").status_code == 200)


def test_failed_report_increments_error_metric(embedded_settings, monkeypatch):
    def raise_error(*_):
        raise ConflictError("injected")

    with run_in_process(embedded_settings) as (container, client):
        monkeypatch.setattr(container.store.events, "scan", raise_error)
        with pytest.raises(ConflictError, match="injected"):
            container.reports.get_traffic_report()
        assert 'newsstand_errors_total{stage="report"} 1.0' in client.get("/metrics").text


def test_generation_missing_a_running_variants_model_cannot_be_activated(embedded_settings):
    context = populate_store(embedded_settings)
    generation_without_bow = replace(get_training_result().generation, id="without-bow")
    generation_without_bow = replace(
        generation_without_bow,
        user_models={
            name: model
            for name, model in generation_without_bow.user_models.items()
            if name != "bow"
        },
    )
    context.model_registry.add(generation_without_bow, get_training_result().report)
    build_derived_data(context, generation_without_bow, get_training_result().encodings)
    start_experiment(context.store, ExperimentInput("paper", get_paper_variants()))
    with pytest.raises(ConflictError, match="needs the user model 'bow'"):
        activate_generation(context, "without-bow")
    assert context.model_registry.get_pointer().generation != "without-bow"
    stop_experiment(context.store)
    activate_generation(context, "without-bow")
    assert context.model_registry.get_pointer().generation == "without-bow"


def test_cli_starts_reports_and_stops_an_experiment(embedded_settings):
    def run_command(arguments):
        return CliRunner(env={"NEWSSTAND_HOME": embedded_settings.home}).invoke(
            main, f"experiments {arguments}"
        )

    assert "none yet" in run_command("list").output
    assert "newsstand train" in run_command("start paper").output
    assert "percent" in run_command("start x --variant a --variant b=5").output
    start_result = run_command(
        "start x --variant a=10%,ranking=trending --variant b=90,deduplicate=false"
    )
    assert "10% a, 90% b" in start_result.output
    assert run_command("list").output.startswith("* x")
    assert "b against a" in run_command("report x").output
    assert run_command("report x --format csv").output.startswith("experiment,segment,")
    variants = json.loads(run_command("report x --format json").output)["experiment"]["variants"]
    assert [variant["policy"]["deduplicate"] for variant in variants] == [True, False]
    assert run_command("stop").exit_code == 0
    assert "No experiment is running" in run_command("stop").output

"""The commands `newsstand doctor`, `generations`, `worker` and `beat`."""

import time

import pytest
from msgspec import structs

from indexer.repositories.job_state import CHECKPOINTS, DEAD_LETTERS, DeadLetter
from newsstand.settings import Settings
from tests.support.commands import get_doctor_lines, run_command
from tests.support.deployments import create_cluster_settings
from tests.support.http_proxy import HttpProxy
from tests.support.servers import Valkey
from tests.support.small_dataset import (
    get_latest_article_ids,
    make_click,
    populate_store,
    run_pending_jobs,
)


def test_doctor_reports_each_problem_with_its_remedy(context):
    settings, store, active_id = (
        context.settings,
        context.store,
        context.model_registry.load_active().id,
    )
    assert get_doctor_lines(settings) == ""
    assert ("OpenSearch 3" if settings.store.url else "SQLite 3") in get_doctor_lines(
        settings, "ok"
    )

    DEAD_LETTERS.put(store, "x", DeadLetter("article", "bad-article", "ValueError", time.time()))
    warnings = get_doctor_lines(settings, "warning", NEWSSTAND_STORE_ULR="x")
    assert "'bad-article' is set aside" in warnings
    assert "NEWSSTAND_STORE_ULR is not a setting" in warnings
    assert "NEWSSTAND_HOME" not in warnings

    store.events.add_many([make_click("ann", *get_latest_article_ids(1))])
    stale = structs.replace(CHECKPOINTS.get(store, active_id), caught_up_at=time.time() - 600)
    CHECKPOINTS.put(store, active_id, stale)
    assert "10 minutes ago; start `newsstand serve`" in get_doctor_lines(settings)
    run_pending_jobs(context)
    assert get_doctor_lines(settings) == ""

    store.generations.drop(active_id)
    assert "vectors are missing; run `newsstand train" in get_doctor_lines(settings)
    (settings.home_directory / "models" / active_id / "models.safetensors").write_bytes(b"damaged")
    assert "damaged (invalid safetensors data); train again" in get_doctor_lines(settings)


class ProxyWithoutClusterPrivileges(HttpProxy):
    """Allows index-level requests only, like a role with `all` on `PREFIX-*`."""

    def forward(self, method, path, headers, body):
        if path.startswith(("/test", "/_bulk", "/_mget", "/_aliases")):
            return super().forward(method, path, headers, body)
        return 403, b'{"error": {"type": "security_exception"}, "status": 403}'


def test_doctor_needs_monitor_privilege_only_to_detect_vectors(opensearch_url, tmp_path):
    with (
        create_cluster_settings(tmp_path, opensearch_url) as settings,
        ProxyWithoutClusterPrivileges(opensearch_url) as proxy,
    ):
        settings = settings.with_overrides({"store": {"url": proxy.url}})
        assert "denied access (403)" in get_doctor_lines(settings)
        assert get_doctor_lines(settings, NEWSSTAND_STORE_VECTORS="binary") == ""


def test_doctor_recommends_training_when_there_is_no_model(tmp_path):
    settings = Settings(home=str(tmp_path))
    assert get_doctor_lines(settings) == ""
    assert "run `newsstand train`" in get_doctor_lines(settings, "warning")


def test_doctor_reports_unreachable_servers_and_workers_without_passwords(tmp_path):
    with Valkey() as broker:
        settings = Settings(home=str(tmp_path)).with_overrides(
            {"broker": {"url": broker.url, "timeout_seconds": 1}}
        )
        assert "newsstand worker --queues training" in get_doctor_lines(settings)
    stopped_address = f"u:hunter2@127.0.0.1:{broker.port}"
    settings = settings.with_overrides(
        {
            "broker": {"url": f"redis://{stopped_address}"},
            "store": {"url": f"http://{stopped_address}"},
        }
    )
    problems = get_doctor_lines(settings)
    assert "broker.url" in problems
    assert "store.url" in problems
    assert "hunter2" not in problems


def test_generations_commands_list_roll_back_activate_and_prune(tmp_path):
    context = populate_store(Settings(home=str(tmp_path)))
    settings, first_id = context.settings, context.model_registry.load_active().id
    assert run_command(settings, "train").exit_code == 0
    second_id = context.model_registry.load_active().id
    assert f"* {second_id}" in run_command(settings, "generations", "list").output
    assert first_id in run_command(settings, "generations", "rollback").output
    assert "No earlier generation" in run_command(settings, "generations", "rollback").output
    assert (
        "There is no generation 'x'" in run_command(settings, "generations", "activate", "x").output
    )
    assert run_command(settings, "generations", "activate", second_id).exit_code == 0
    assert first_id in run_command(settings, "generations", "prune", "--keep", "1").output
    assert [record.id for record in context.model_registry.list_records()] == [second_id]
    assert "Too few clicks" in run_command(settings, "train", "--blend-only").output


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["worker"], "NEWSSTAND_BROKER_URL"),
        (["beat"], "NEWSSTAND_BROKER_URL"),
        (["worker", "--queues", "clicks"], "use default, training"),
    ],
)
def test_celery_commands_report_invalid_configuration(tmp_path, arguments, remedy):
    result = run_command(Settings(home=str(tmp_path)), *arguments)
    assert (result.exit_code, remedy in result.output) == (1, True)

"""Tests against a real server: multiple processes, background jobs and wall-clock timing."""

import json
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from indexer.repositories.api_keys import create_key, get_key_id, hash_key, revoke_key
from indexer.repositories.model_registry import make_generation_id
from newsstand.settings import Settings
from newsstand.users.state import unpack_state
from tests.support.api_client import (
    ApiClient,
    assert_success,
    get_article_ids,
    get_most_active_user,
    make_article,
    make_populated_settings,
    make_resource_path,
    make_unique_id,
)
from tests.support.serving import (
    build_process_environment,
    make_auth_header,
    run_server,
    wait_until,
)
from tests.support.trained_dataset import get_training_result
from workers.context import AppContext
from workers.jobs.activate import activate_generation, build_derived_data

PROPAGATION_TIMEOUT_SECONDS = 2.0
"""Seconds within which a change reaches every process."""


@pytest.fixture(scope="module", params=["sqlite", "opensearch"])
def context(request, tmp_path_factory):
    with make_populated_settings(request, tmp_path_factory.mktemp("home")) as settings:
        yield AppContext(settings)


@pytest.fixture(scope="module")
def server(context):
    with run_server(context.settings) as running_server:
        yield running_server


@pytest.fixture
def api(server):
    """Opens a new connection for each request, so that requests reach every worker."""
    headers = make_auth_header(server.key) | {"Connection": "close"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=60) as client:
        yield ApiClient(client)


def test_user_id_that_ends_in_preferences_is_exported_and_erased(api):
    other_path = make_resource_path("users", make_unique_id("user"))
    path = f"{other_path}%2Fpreferences"
    for user_path, interest in (path, "golf"), (other_path, "chess"):
        assert_success(api.client.put(f"{user_path}/preferences", json={"interests": [interest]}))
    assert api.get(path)["preferences"]["interests"] == ["golf"]
    assert api.client.delete(f"{other_path}/preferences").status_code == 405
    assert_success(api.client.delete(path))
    assert api.client.get(path).status_code == 404
    assert api.get(f"{other_path}/preferences")["interests"] == ["chess"]


def test_served_list_is_logged(api, context):
    user_id, generation = make_unique_id("user"), context.model_registry.load_active()
    response = api.client.get("/v1/feed", params={"user_id": user_id, "limit": 5})
    (served,) = wait_until(lambda: list(context.store.served_lists.scan(user_id=user_id)))
    assert (
        served.request_id
        == assert_success(response)["request_id"]
        == response.headers["X-Request-Id"]
    )
    assert (list(served.article_ids), served.positions) == (
        get_article_ids(assert_success(response)),
        (0, 1, 2, 3, 4),
    )
    assert (served.generation, served.blend) == (generation.id, generation.blends.version)
    assert served.blend


def test_keep_alive_connections_are_closed_periodically(server):
    responses = [server.client.get("/healthz") for _ in range(200)]
    assert {response.status_code for response in responses} == {200}
    assert 1 <= sum(response.headers["Connection"] == "close" for response in responses) <= 4


def test_changes_propagate_to_every_process_within_two_seconds(api, context):
    category, user_id, generation = (
        make_unique_id("category"),
        make_unique_id("user"),
        context.model_registry.load_active(),
    )
    key = create_key(context.store, "test", ["read"])

    def get_hidden_states():
        return unpack_state(
            context.store.users.load_states(generation.id, [user_id])[user_id].state
        ).hidden_states

    def get_distinct_feeds():
        return {
            frozenset(get_article_ids(api.get_feed(user_id=user_id, category=category)))
            for _ in range(8)
        }

    articles = api.publish(*(make_article(category=category) for _ in range(4)))
    read_id, withdrawn_id, blocked_id, remaining_id = articles
    api.send_event("click", user_id, "article-400")
    before = wait_until(get_hidden_states, 120)  # The background process may still be starting.
    time.sleep(PROPAGATION_TIMEOUT_SECONDS)
    assert get_distinct_feeds() == {frozenset(articles)}
    assert api.client.get("/v1/feed", headers=make_auth_header(key)).status_code == 200

    api.send_event("click", user_id, read_id)
    assert get_distinct_feeds() == {frozenset({withdrawn_id, blocked_id, remaining_id})}
    assert_success(api.client.delete(make_resource_path("articles", withdrawn_id)))
    api.create_rule("block", article_id=blocked_id)
    revoke_key(context.store, get_key_id(hash_key(key)))
    time.sleep(PROPAGATION_TIMEOUT_SECONDS)
    assert get_hidden_states() != before
    assert get_distinct_feeds() == {frozenset({remaining_id})}
    assert {
        api.client.get("/v1/feed", headers=make_auth_header(key)).status_code for _ in range(8)
    } == {401}


def test_pagination_has_no_repeats_under_concurrent_writes_and_a_generation_switch(api, context):
    user_id, stop_event, published = (
        get_most_active_user(0),
        threading.Event(),
        [make_article() for _ in range(700)],
    )
    api.publish(*published)
    wait_until(
        lambda: get_article_ids(api.post("/v1/rank", {"article_ids": [published[-1]["id"]]}))
    )
    time.sleep(PROPAGATION_TIMEOUT_SECONDS)

    def write_continuously():
        while not stop_event.wait(0.1):
            api.publish(new_article := make_article(), published.pop() | {"summary": "Corrected"})
            api.send_event("click", make_unique_id("user"), new_article["id"])

    def switch_generation():
        generation = replace(get_training_result().generation, id=make_generation_id())
        context.model_registry.add(generation, get_training_result().report)
        build_derived_data(context, generation, get_training_result().encodings)
        activate_generation(context, generation.id)
        wait_until(lambda: all(api.get_feed()["generation"] == generation.id for _ in range(8)))

    writer, pages = threading.Thread(target=write_continuously), []
    writer.start()
    try:
        for page in api.get_all_pages(user_id=user_id, limit=25):
            pages.append(page)
            api.send_event(
                "click", user_id, get_article_ids(page)[3], request_id=page["request_id"]
            )
            if len(pages) == 10:
                switch_generation()
    finally:
        stop_event.set()
        writer.join()

    served_ids = [id for page in pages for id in get_article_ids(page)]
    assert len(served_ids) == len(set(served_ids)) == 600
    # Workers switch independently, so intermediate pages may come from either generation.
    assert pages[0]["generation"] == pages[9]["generation"] != pages[-1]["generation"]
    assert max(len(page["next_cursor"] or "") for page in pages) < 3300
    url_id = next(id for id in served_ids if id.startswith("https://"))
    assert api.get(make_resource_path("articles", url_id))["id"] == url_id


def test_metrics_sum_requests_of_all_processes(api, server):
    def scrape_metrics():
        families = text_string_to_metric_families(api.client.get("/metrics").text)
        return {
            (sample.name.removeprefix("newsstand_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def get_rejecting_process_ids():
        lines = [json.loads(line) for line in server.output.splitlines() if line.startswith("{")]
        return {line["process"] for line in lines if line.get("route") == "/v1/trending"}

    api.get_feed(user_id=get_most_active_user(1))
    before, request_count = scrape_metrics(), 0
    while len(get_rejecting_process_ids()) < 2:
        assert request_count < 500, "one worker handled every request"
        api.get_feed(user_id=get_most_active_user(1))
        api.client.get("/v1/trending?limit=0")
        request_count += 1
    for after in [scrape_metrics() for _ in range(4)]:
        assert after["request_seconds_count", "GET", "/v1/trending", "422"] == request_count
        for name in [
            ("feeds_total", "personal"),
            *(
                ("feed_stage_seconds_count", stage)
                for stage in ("identify", "match", "rank", "deduplicate")
            ),
        ]:
            assert after[name] - before[name] == request_count
    for gauge in "fallback_share", "gate_refusals", "set_aside_records":
        assert after[gauge,] == 0
    assert 0 < after["model_age_seconds",] < 3600
    assert 0 < after["processing_lag_seconds",] < 3600


def test_logs_are_json_with_request_ids_and_no_secrets(api, server):
    response = api.client.get("/v1/users/ann@example.com?token=secret-in-a-url")
    api.client.get(
        "/v1/feed?user_id=ann@example.com", headers=make_auth_header("ns_mistyped-secret")
    )
    lines = [json.loads(line) for line in server.output.splitlines()[1:]]
    (line,) = [
        record for record in lines if record.get("request_id") == response.headers["X-Request-Id"]
    ]
    assert (line["method"], line["status"]) == ("GET", 422)
    assert not [record for record in lines if record.get("status") == 200]
    assert not re.search(f"secret|ann@|{server.key}", server.output)


def test_chunked_body_over_the_limit_is_rejected(tmp_path):
    settings = Settings(home=str(tmp_path)).with_overrides({"api": {"max_body_bytes": 1000}})
    with run_server(settings) as server:
        body = json.dumps(make_article()).encode()
        assert server.client.post("/v1/articles", content=iter([body])).status_code == 200
        padded = iter([body, b" " * 1000])
        assert server.client.post("/v1/articles", content=padded).status_code == 413


def test_serving_never_imports_torch(context):
    script = f"""
import sys
import service.server.application
from newsstand.settings import load_settings
from service.container import ServiceContainer
from service.serving.queries import FeedQuery
container = ServiceContainer(load_settings())
container.cache.update()
user_id = {get_most_active_user(1)!r}
for query in FeedQuery(user_id, explain=True), FeedQuery(recent=["article-400"]):
    assert container.recommendations.get_feed(query).strategy == "personal"
assert container.related.get_related("article-400", FeedQuery()).items
assert "torch" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script], env=build_process_environment(context.settings), check=True
    )


def test_first_key_is_printed_once_and_stale_runtime_directory_is_removed(tmp_path):
    settings, environment = Settings(home=str(tmp_path / "home")), {"TMPDIR": str(tmp_path)}
    with run_server(settings, key="", environment=environment) as first:
        (key,) = re.findall(r"ns_\S+", first.output)
        assert first.url in first.output
        assert first.client.get("/v1/feed").status_code == 401
        port = first.client.base_url.port
        port_conflict = subprocess.run(
            [sys.executable, "-m", "service.cli", "serve", "--port", str(port)],
            env=build_process_environment(settings),
            capture_output=True,
            text=True,
        )
        assert (
            port_conflict.returncode,
            port_conflict.stdout,
            port_conflict.stderr.count("\n"),
        ) == (1, "", 1)
        assert "--port" in port_conflict.stderr
        (stale_directory,) = Path(tmp_path).glob("newsstand-*")
        first.process.kill()

    with run_server(settings, key="", port=port, environment=environment) as second:
        assert "ns_" not in second.output
        assert second.client.get("/v1/feed", headers=make_auth_header(key)).status_code == 200
    assert not stale_directory.exists()
    assert list(tmp_path.glob("newsstand-*")) == []

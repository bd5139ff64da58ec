"""Data that commit 1740a96 wrote stays readable, and is written back under the same keys.

See `fixtures/format_v1/README.md`. A failure here means that users' stored data would break:
change the code, never the fixtures.
"""

import gc
import importlib
import json
import lzma
import pkgutil
import sqlite3
import tarfile
from base64 import b64decode
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import httpx
import msgspec
import numpy as np
import pytest
import safetensors.numpy
import time_machine
from click.testing import CliRunner

import indexer
from indexer.factory import open_store
from indexer.repositories.audit_log import SYSTEM_ACTOR
from indexer.store.collection import DocumentCollection
from newsstand.counters.user_trust import MAX_TRUST, UserTrustTable
from newsstand.data.urls import get_url_key
from newsstand.settings import Settings
from service.cli import main
from tests.support.deployments import (
    create_cluster_settings,
    settings_to_environment,
)
from tests.support.serving import run_in_process, run_pending_jobs

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format_v1"
BACKUP_PATH = FIXTURE_DIRECTORY / "backup.zip"
RELEASED_PROFILE_FIELD_COUNT = 14
# The fixture generation's own threshold, which selects the cosine rule that it was served with.
RELEASED_DEDUPLICATION = {"feed": {"duplicate_threshold": 0.5}}
FIXTURE_TIME = 1768478400.0  # 2026-01-15T12:00:00Z


@pytest.fixture(autouse=True)
def frozen_clock():
    with time_machine.travel(FIXTURE_TIME, tick=False):
        yield


@pytest.fixture
def embedded_settings(tmp_path):
    """Settings of a copy of the released home directory."""
    extract_archive("home.tar.xz", tmp_path / "released")
    return Settings(home=str(tmp_path / "released")).with_overrides(RELEASED_DEDUPLICATION)


@pytest.fixture
def search_settings(tmp_path, opensearch_url):
    """Settings of a search store with no indices."""
    with create_cluster_settings(tmp_path / "search", opensearch_url) as settings:
        yield settings.with_overrides(RELEASED_DEDUPLICATION)


def extract_archive(name, output_directory):
    with tarfile.open(FIXTURE_DIRECTORY / name) as archive:
        archive.extractall(output_directory, filter="data")


@pytest.fixture(autouse=True)
def trust_every_user(monkeypatch):
    """The released counters weighed all users equally, and a restore rebuilds them."""
    monkeypatch.setattr(
        UserTrustTable, "record_visits", lambda self, _, times: np.full(len(times), MAX_TRUST)
    )


def run_command(settings, *arguments):
    result = CliRunner().invoke(
        main,
        list(map(str, arguments)),
        env=settings_to_environment(settings),
        catch_exceptions=False,
    )
    assert result.exit_code == 0, result.output


def read_index_dump(prefix):
    """The dumped indices by name, with `prefix` as their `store.prefix`."""
    dump = lzma.decompress((FIXTURE_DIRECTORY / "indices.json.xz").read_bytes()).decode()
    return json.loads(dump.replace("{prefix}", prefix))


def load_index_dump(settings):
    extract_archive("models.tar.xz", settings.home)
    with httpx.Client(base_url=settings.store.url, timeout=60) as client:
        for name, index in read_index_dump(settings.store.prefix).items():
            documents = index.pop("documents")
            client.put(f"/{name}", json=index).raise_for_status()
            lines = []
            for id, source in documents.items():
                lines += [{"index": {"_id": id}}, source]
            if lines:
                response = client.post(
                    f"/{name}/_bulk?refresh=true",
                    content=msgspec.json.Encoder().encode_lines(lines),
                    headers={"Content-Type": "application/x-ndjson"},
                )
                assert not response.raise_for_status().json()["errors"]


def send_request(client, request):
    """The status and JSON body, without the values that differ between runs or CPUs."""
    response = client.request(**request)
    is_json = "json" in response.headers.get("Content-Type", "")
    if not (is_json and response.is_success):
        return {"status": response.status_code}
    body = response.json()
    body.pop("request_id", None)
    for state in body.get("generations", {}).values():
        state["memories"] = {name: len(b64decode(data)) for name, data in state["memories"].items()}
    return {"status": response.status_code, "body": body}


def flatten_json(value, path=""):
    """The leaves of `value` by path, so that a failed comparison names the field."""
    if not (isinstance(value, dict | list) and value):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf_path: leaf
        for key, child in children
        for leaf_path, leaf in flatten_json(child, f"{path}/{key}").items()
    }


def assert_has_released_values(actual, released, message, tolerance=0):
    """A later version may add keys, but keeps every released key and its value."""
    actual, released = flatten_json(actual), flatten_json(released)
    expected = {
        path: pytest.approx(value, abs=tolerance, rel=0) if isinstance(value, float) else value
        for path, value in released.items()
    }
    assert {path: actual[path] for path in expected if path in actual} == expected, message


def assert_released_responses(client, source):
    """Replay `expected.json`. `source` selects the responses that depend on the fixture."""
    for case in json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes()):
        expected = case.get("overrides", {}).get(source, case["response"])
        actual = send_request(client, case["request"])
        if "items" in expected.get("body", {}):
            assert len(actual["body"]["items"]) == len(expected["body"]["items"]), case["request"]
            # CHANGELOG.md lists what is computed differently now: trending, related and reasons.
            if expected["body"]["strategy"] == "trending":
                del expected["body"]["items"]
            for item in expected["body"].get("items", ()):
                item.pop("reasons", None)
            if expected["body"]["strategy"] == "related":
                expected["body"]["items"] = [
                    {"id": item["id"]} for item in expected["body"]["items"][:4]
                ]
        if source.startswith("backup") and "entries" in expected.get("body", {}):
            entries = expected["body"]["entries"]
            entries.insert(0, {"actor": SYSTEM_ACTOR})  # A restore records its own activation.
            if case["request"]["url"].endswith("?limit=1"):
                del entries[1:]
        if case["request"]["url"].endswith("/report"):  # A partial day is not extrapolated now.
            for outcome in expected["body"]["days"][-1]["outcomes"]:
                for name in "sessions", "total_duration":
                    del outcome["metrics"][name]["value"]
        assert_has_released_values(actual, expected, case["request"], tolerance=1e-3)


def read_model_file(content):
    """The JSON header and the arrays of a safetensors file."""
    arrays = safetensors.numpy.load(content)
    del arrays["checksum"], arrays["file/format"]  # They change with the header and the version.
    return json.loads(arrays.pop("file/header").tobytes()), arrays


def query_database(settings, name, sql):
    with closing(sqlite3.connect(Path(settings.home, name))) as connection:
        return connection.execute(sql).fetchall()


def collect_field_paths(value, path=""):
    """The paths of all keys in `value`, with list indices omitted."""
    if isinstance(value, list):
        return {found for item in value for found in collect_field_paths(item, path)}
    if not isinstance(value, dict):
        return {path}
    if "packed" in value:
        value = value | {"packed": msgspec.msgpack.decode(b64decode(value["packed"]))}
    return {found for key in value for found in collect_field_paths(value[key], f"{path}/{key}")}


def test_home_directory_gives_released_responses(embedded_settings):
    with run_in_process(embedded_settings) as (_, client):
        assert_released_responses(client, "home")


def test_index_dump_gives_released_responses(search_settings):
    load_index_dump(search_settings)
    with run_in_process(search_settings) as (application, client):
        assert_released_responses(client, "indices")
        # The stored cursors name other index UUIDs, so this sweep decodes every record.
        run_pending_jobs(application)


@pytest.mark.parametrize("backend", ["embedded_settings", "search_settings"])
def test_released_store_gains_story_threads(request, backend):
    settings = request.getfixturevalue(backend)
    if backend == "search_settings":
        load_index_dump(settings)
    with run_in_process(settings) as (container, client):
        item = client.get("/v1/trending").json()["items"][0]
        archived = {"id": "old", "title": "Old", "published_at": 1e9, "story_id": item["story_id"]}
        client.post("/v1/articles", json=archived).raise_for_status()
        list(container.store.articles.scan())  # A scan refreshes a search index.
        thread = client.get(f"/v1/stories/{item['story_id']}").json()["items"]
        assert [article["id"] for article in thread] == [item["id"], "old"]


@pytest.mark.parametrize("backend", ["embedded_settings", "search_settings"])
def test_released_articles_are_searchable_before_and_after_reindexing(request, backend):
    settings = request.getfixturevalue(backend)
    if backend == "search_settings":
        load_index_dump(settings)
    store = open_store(settings)
    articles = list(store.articles.scan())
    article = next(article for article in articles if get_url_key(article.url))
    for _ in range(2):
        assert store.articles.search(f"{article.url}#top", 5) == [article]
        assert article in store.articles.search(f"“{article.title.replace('e', 'é')}”", 5)
        store.articles.update_search_index()
    assert list(store.articles.scan()) == articles
    if backend == "search_settings":
        url = f"{settings.store.url}/{settings.store.prefix}-articles/_count?q=_exists_:search_url"
        assert httpx.get(url).json()["count"] == len(articles)


def test_backup_restores_into_embedded_store(tmp_path, embedded_settings):
    settings = Settings(home=str(tmp_path / "restored")).with_overrides(RELEASED_DEDUPLICATION)
    run_command(settings, "restore", BACKUP_PATH)

    # User states are positional arrays: rebuilding them detects reordered fields.
    def read_states(settings):
        sql = "SELECT generation, user_id, state FROM states"
        rows = query_database(settings, "derived.db", sql)
        states = {(generation, id): msgspec.msgpack.decode(state) for generation, id, state in rows}
        return {
            key: (state[0][:RELEASED_PROFILE_FIELD_COUNT], sorted(state[1]), state[2])
            for key, state in states.items()
        }

    rebuilt_states, released_states = read_states(settings), read_states(embedded_settings)
    assert rebuilt_states
    for key, state in rebuilt_states.items():
        assert state == released_states[key], key
    with run_in_process(settings) as (_, client):
        assert_released_responses(client, "backup_in_sqlite")


def test_backup_restores_into_search_store_with_released_index_fields(search_settings):
    run_command(search_settings, "restore", BACKUP_PATH)

    url, prefix = search_settings.store.url, search_settings.store.prefix
    dump = read_index_dump(prefix)
    with httpx.Client(base_url=url, timeout=60) as client:
        client.post(f"/{prefix}-*/_refresh").raise_for_status()
        for name in dump:
            index = client.get(f"/{name}").json()[name]
            assert_has_released_values(index["mappings"], dump[name]["mappings"], name)
            assert index["aliases"] == dump[name]["aliases"], name
            hits = client.get(f"/{name}/_search?size=10000").json()["hits"]["hits"]
            actual_paths = collect_field_paths([hit["_source"] for hit in hits])
            assert actual_paths >= collect_field_paths(list(dump[name]["documents"].values())), name
    with run_in_process(search_settings) as (_, client):
        assert_released_responses(client, "backup_in_opensearch")


def test_documents_keep_their_kinds_and_keys(embedded_settings):
    """msgspec ignores an unknown key, so only re-encoding detects a renamed optional field."""
    store = open_store(embedded_settings)
    for module in pkgutil.walk_packages(indexer.__path__, "indexer."):
        importlib.import_module(module.name)  # Creates the collections that it declares.
    collections = {item.kind: item for item in gc.get_objects() if type(item) is DocumentCollection}
    rows = query_database(embedded_settings, "facts.db", "SELECT kind, id, body FROM documents")
    assert {kind for kind, _, _ in rows} <= set(collections)
    for kind, id, body in rows:
        encoded = msgspec.json.encode(collections[kind].get(store, id))
        assert_has_released_values(json.loads(encoded), json.loads(body), (kind, id))


def test_new_backup_has_released_records_and_model_files(tmp_path, embedded_settings):
    """A backup decodes and re-encodes every article, event, served list and model file."""
    run_command(embedded_settings, "backup", tmp_path / "backup.zip")

    with ZipFile(tmp_path / "backup.zip") as actual, ZipFile(BACKUP_PATH) as expected:
        assert set(actual.namelist()) >= set(expected.namelist())
        for name in expected.namelist():
            if name.endswith(".safetensors"):
                actual_header, actual_arrays = read_model_file(actual.read(name))
                expected_header, expected_arrays = read_model_file(expected.read(name))
                assert_has_released_values(actual_header, expected_header, name)
                assert sorted(actual_arrays) == sorted(expected_arrays), name
                for key, array in expected_arrays.items():
                    np.testing.assert_array_equal(actual_arrays[key], array, key, strict=True)
            else:
                lines = actual.read(name).splitlines(), expected.read(name).splitlines()
                for actual_line, expected_line in zip(*lines, strict=True):
                    assert_has_released_values(
                        json.loads(actual_line), json.loads(expected_line), name
                    )

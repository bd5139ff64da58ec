"""Model files on a real S3-compatible server, across the server's fork."""

import os
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from indexer.repositories.model_files import ModelFiles
from indexer.repositories.model_registry import make_generation_id
from newsstand.errors import CorruptDataError, StoreUnavailableError
from tests.support.servers import SeaweedFs
from tests.support.serving import run_server, wait_until
from tests.support.trained_dataset import get_training_result
from workers.context import AppContext
from workers.jobs.activate import activate_generation, build_derived_data

MODELS_URL = "s3://newsstand/models"


@pytest.fixture(scope="module", autouse=True)
def object_store():
    with SeaweedFs() as server, pytest.MonkeyPatch.context() as monkeypatch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in server.client_environment.items():
            monkeypatch.setenv(name, value)
        yield


def publish_copy_of_generation(context):
    result = get_training_result()
    generation = replace(result.generation, id=make_generation_id())
    context.model_registry.add(generation, result.report)
    build_derived_data(context, generation, result.encodings)
    activate_generation(context, generation.id)
    return generation.id


def list_connections(pid):
    """Return the process's open SQLite files, and the remote addresses of its TCP connections."""
    targets = {os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    sockets = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    return [target for target in targets if ".db" in target] + [
        columns[2]
        for columns in sockets
        if f"/proc/{pid}/fd/socket:[{columns[9]}]" in targets and columns[2] != "00000000:0000"
    ]


def test_workers_load_a_newer_generation_and_inherit_no_connection(deployment, redis_url):
    settings = deployment.with_overrides({"models_url": MODELS_URL})
    if settings.store.url:
        settings = settings.with_overrides({"broker": {"url": redis_url}})
    context = AppContext(settings)
    first_id = publish_copy_of_generation(context)
    with run_server(settings) as server:

        def get_generation_ids():
            headers = {"Connection": "close"}
            responses = [server.client.get("/v1/feed", headers=headers) for _ in range(8)]
            return {response.json()["generation"] for response in responses}

        assert get_generation_ids() == {first_id}
        if Path("/proc/self/net/tcp").exists():
            assert list_connections(server.process.pid) == []
        second_id = publish_copy_of_generation(context)
        wait_until(lambda: get_generation_ids() == {second_id})


def test_files_written_by_another_process_are_listed_and_deleted():
    files, other_files = ModelFiles(MODELS_URL), ModelFiles(MODELS_URL)
    files.write("g", "retained", b"1")
    files.delete_except("g", ["retained"])
    other_files.write("g", "stale", b"2")
    files.delete_except("g", ["retained"])
    with pytest.raises(CorruptDataError, match="missing"):
        files.read("g", "stale", bytes)
    assert files.read("g", "retained", bytes) == b"1"
    other_files.delete_all("g")
    with pytest.raises(CorruptDataError, match="missing"):
        files.read("g", "retained", bytes)


@pytest.mark.parametrize("fault", ["wrong secret", "unreachable"])
def test_object_store_failure_is_not_mistaken_for_a_missing_file(monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        if fault == "wrong secret":
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        else:
            port = refusing_socket.getsockname()[1]
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        with pytest.raises(StoreUnavailableError, match="newsstand/models/g/name"):
            ModelFiles(MODELS_URL).read("g", "name", bytes)

"""What the embedded store's files contain, and who can read them."""

import os
import random
import re
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest

from indexer.backends.sqlite.database import Database
from indexer.factory import open_store
from indexer.repositories.identities import erase_user
from indexer.repositories.purges import PURGE_REQUESTS, run_pending_purge
from newsstand.settings import Settings
from tests.support.commands import get_doctor_lines
from tests.support.factories import GENERATION, commit_user_state, make_event, make_served_list
from tests.support.serving import build_process_environment, run_server, wait_until


@pytest.fixture
def settings(tmp_path):
    return Settings(home=str(tmp_path))


def find_user_ids(directory):
    """Return the ids in any file. Another process reads them, as closing a file drops its locks."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    content = subprocess.run(["cat", *paths], capture_output=True).stdout
    return {match.decode() for match in re.findall(rb"user-\d{6}", content)}


def test_purge_removes_erased_ids_from_pages_and_logs_during_reads_and_writes(store, tmp_path):
    rng, stop_event = random.Random(0), Event()
    user_ids = [f"user-{number}" for number in rng.sample(range(100_000, 1_000_000), 1500)]
    for batch_index in range(20):
        batch = rng.choices(user_ids, k=1000)
        store.events.add_many(
            [make_event(f"{batch_index}-{index}", id) for index, id in enumerate(batch)]
        )
        store.served_lists.add_many([make_served_list("r", id) for id in batch])
    erased_ids = set(user_ids[:400])
    commit_user_state(store, user_ids[0])
    suspended_scan = store.events.scan()
    next(suspended_scan)
    for user_id in erased_ids:
        store.users.delete(user_id)
    expected_count = store.events.count()

    def write_until_stopped():
        write_count = 0
        while not stop_event.is_set():
            user_id = rng.choice(user_ids[400:])
            write_count += store.events.add_many([make_event(f"new-{write_count}", user_id)])
            store.users.load_states(GENERATION, [user_id])
        return write_count

    with ThreadPoolExecutor() as executor:
        writer = executor.submit(write_until_stopped)
        try:
            wait_until(store.files.purge_deleted)
        finally:
            stop_event.set()
    assert find_user_ids(tmp_path) & erased_ids == set()
    assert sum(1 for _ in store.events.scan()) == expected_count + writer.result()
    for name in "facts", "derived", "served":
        assert Database(tmp_path, name).select("PRAGMA integrity_check") == [("ok",)]


def test_purge_blocked_by_another_program_is_reported_and_retried(store, settings, tmp_path):
    store.events.add_many([make_event("e", "user-123456")])
    with closing(sqlite3.connect(tmp_path / "facts.db")) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT * FROM events").fetchall()
        erase_user(store, "user-123456")
        run_pending_purge(store)
        (request_id,) = PURGE_REQUESTS.get_many(store)
    PURGE_REQUESTS.put(store, request_id, time.time() - 61)
    assert "erased data is still in the store's files" in get_doctor_lines(settings)
    run_pending_purge(store)
    assert find_user_ids(tmp_path) == set()
    assert get_doctor_lines(settings) == ""


def test_server_purges_erased_ids_while_it_runs_and_when_it_stops(settings, tmp_path):
    user_ids = ["user-111111", "user-222222"]
    with run_server(settings) as server:
        server.client.post("/v1/articles", json={"id": "a", "title": "Harbour reopens"})
        for user_id in user_ids:
            server.client.get("/v1/feed", params={"user_id": user_id})
            click = {"type": "click", "user_id": user_id, "article_id": "a"}
            server.client.post("/v1/events", json=click)
        assert find_user_ids(tmp_path) == set(user_ids)
        server.client.delete(f"/v1/users/{user_ids[0]}")
        wait_until(lambda: find_user_ids(tmp_path) == {user_ids[1]}, 60)
        server.client.delete(f"/v1/users/{user_ids[1]}")
    assert find_user_ids(tmp_path) == set()


@pytest.fixture
def permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.usefixtures("permissive_umask")
def test_files_and_exports_are_private_in_a_world_readable_home(settings, tmp_path):
    def get_exposed_names():
        paths = set(tmp_path.iterdir()) - {tmp_path / "setup.lock"}  # It is empty.
        return [path.name for path in paths if path.stat().st_mode & 0o077]

    tmp_path.chmod(0o755)
    store = open_store(settings)
    store.events.add_many([make_event("e")])
    assert (tmp_path / "facts.db-wal").exists()
    assert get_exposed_names() == []

    for path in tmp_path.iterdir():
        path.chmod(0o644)  # As version 0.1.0 created them.
    with (tmp_path / "events.jsonl").open("wb") as export_file:
        subprocess.run(
            [sys.executable, "-m", "service.cli", "export", "events"],
            env=build_process_environment(settings),
            stdout=export_file,
            check=True,
        )
    assert get_exposed_names() == []

    (tmp_path / "newsstand.toml").write_text('admin_key = "a-key-of-sufficient-length"')
    assert "can read" in get_doctor_lines(settings, "warning")


def test_connections_request_a_full_fsync(tmp_path):
    assert Database(tmp_path, "facts").select("PRAGMA fullfsync") == [(1,)]

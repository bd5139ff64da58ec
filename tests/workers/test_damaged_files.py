"""Damage to the embedded store's files."""

import os
import random
import sqlite3
from contextlib import closing

import pytest

from indexer.backends.sqlite.pages import get_descriptor
from indexer.repositories.identities import erase_user
from indexer.repositories.purges import run_pending_purge
from newsstand.settings import Settings
from tests.support.commands import get_doctor_lines, run_command
from tests.support.factories import make_served_list
from tests.support.serving import run_in_process
from tests.support.small_dataset import (
    assert_equals_rebuild,
    get_latest_article_ids,
    get_user_ids,
    make_click,
    populate_store,
)
from workers.backup.create import create_backup
from workers.runners.job_runner import JobRunner
from workers.scheduling import REPAIR

PAGE_SIZE = 4096
CLICK = {"type": "click", "user_id": "ann", "article_id": "a"}


@pytest.fixture
def context(tmp_path):
    return populate_store(Settings(home=str(tmp_path / "home")))


def get_leaf_pages(path, table):
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf' ORDER BY path"
        return [page_number for (page_number,) in connection.execute(query, [table])]


def damage_file(path, target):
    """Overwrite the header, truncate the file, or overwrite up to four pages of a table."""
    with closing(sqlite3.connect(path)) as connection:
        # The commit makes open connections drop their cached pages.
        connection.execute("PRAGMA user_version = 1")
        assert not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    if target == "truncation":
        os.truncate(path, path.stat().st_size // 2)
        return
    page_numbers = [1] if target == "header" else get_leaf_pages(path, target)
    for number in page_numbers[len(page_numbers) // 2 :][:4]:
        content = random.Random(number).randbytes(PAGE_SIZE)
        os.pwrite(get_descriptor(path), content, (number - 1) * PAGE_SIZE)


def get_feed_response(client):
    return client.get("/v1/feed", params={"user_id": get_user_ids()[1]})


@pytest.mark.expect_logged_error("facts.db is damaged", "The store is down")
@pytest.mark.parametrize("target", ["articles", "header", "documents", "truncation"])
def test_damaged_source_data_is_reported_and_restored(context, tmp_path, target):
    settings, store, backup_path = context.settings, context.store, tmp_path / "backup.zip"
    create_backup(context, backup_path)
    expected_counts = store.count_records()
    damage_file(settings.home_directory / "facts.db", target)

    with run_in_process(settings) as (container, client):
        assert get_feed_response(client).status_code == 503
        assert client.post("/v1/events", json=CLICK).status_code == 503
        assert client.get("/healthz").json()["status"] == "degraded"
        problem = get_doctor_lines(settings)
        assert "facts.db is damaged" in problem
        assert "newsstand restore" in problem

        assert run_command(settings, "restore", str(backup_path)).exit_code == 0
        container.cache.update()
        feed = get_feed_response(client).json()
        assert (feed["strategy"], len(feed["items"])) == ("personal", 20)
        assert client.get("/healthz").json()["status"] == "ok"
    assert store.count_records() == expected_counts
    assert get_doctor_lines(settings) == ""
    assert_equals_rebuild(context)


@pytest.mark.expect_logged_error("facts.db is damaged")
def test_restore_keeps_readable_writes_newer_than_the_backup(context, tmp_path):
    settings, store, backup_path = context.settings, context.store, tmp_path / "backup.zip"
    create_backup(context, backup_path)
    erase_user(store, get_user_ids()[0])
    run_pending_purge(store)
    store.events.add_many([make_click("after-backup", *get_latest_article_ids(1))])
    expected_events = list(store.events.scan())

    with run_in_process(settings) as (container, client):
        damage_file(settings.home_directory / "facts.db", "events")
        assert "facts.db is damaged" in get_doctor_lines(settings)
        container.cache.update()
        assert client.get("/healthz").json()["status"] == "degraded"
        assert len(client.get("/v1/trending").json()["items"]) == 20
        assert client.post("/v1/events", json=CLICK).status_code == 503

        assert "dropped from: events" in run_command(settings, "restore").output
        assert 0.5 < store.events.count() / len(expected_events) < 1
        run_command(settings, "restore", str(backup_path))
        assert list(store.events.scan()) == expected_events
        assert client.post("/v1/events", json=CLICK).status_code == 200

    damaged_copy_path = settings.home_directory / "facts-damaged.db"
    assert b"after-backup" in damaged_copy_path.read_bytes()
    erase_user(store, "after-backup")
    run_pending_purge(store)
    assert not damaged_copy_path.exists()


def test_doctor_finds_damage_within_a_row_and_a_deleted_file(context):
    path = context.settings.home_directory / "facts.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE articles SET record = x'c1' WHERE id = 'article-5'")
    assert "a row of the table articles is invalid" in get_doctor_lines(context.settings)
    for file_path in path.parent.glob("facts.*"):
        file_path.unlink()
    assert "facts.db is damaged" in get_doctor_lines(context.settings)


@pytest.mark.expect_logged_error("derived.db is damaged")
@pytest.mark.parametrize("target", ["encodings", "states", "header", "truncation"])
def test_damaged_derived_data_rebuilds_itself(context, target):
    settings, store, runner = context.settings, context.store, JobRunner(context)
    runner.run("refresh_counters")
    article_ids = get_latest_article_ids(50)
    expected_counter_ids = store.counters.get_many(article_ids).keys()
    with run_in_process(settings) as (container, client):
        damage_file(settings.home_directory / "derived.db", target)
        assert "derived.db is damaged" in get_doctor_lines(settings)
        for job in REPAIR, "sweep", "refresh_counters", "refresh_counters":
            runner.run(job)
        container.cache.update()
        assert get_feed_response(client).json()["strategy"] == "personal"
    assert_equals_rebuild(context)
    assert store.counters.get_many(article_ids).keys() == expected_counter_ids
    assert get_doctor_lines(settings) == ""
    assert "has been rebuilt" in get_doctor_lines(settings, "warning")


def test_damaged_served_log_keeps_its_readable_lists(context):
    served_lists = context.store.served_lists
    served_lists.add_many([make_served_list(str(index)) for index in range(1000)])
    damage_file(context.settings.home_directory / "served.db", "served")
    assert "served.db is damaged" in get_doctor_lines(context.settings)
    JobRunner(context).run(REPAIR)
    assert 850 < len(list(served_lists.scan())) < 1000

"""`newsstand backup` and `newsstand restore`, within and between the two stores."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from zipfile import ZipFile

import pytest
from click.testing import CliRunner
from msgspec import structs

from indexer.factory import open_store
from indexer.repositories.api_keys import API_KEYS, create_key, get_key_id, hash_key, revoke_key
from indexer.repositories.identities import erase_user, ingest_events, merge_user, resolve_user_id
from newsstand.data.records import Event, ServedList
from newsstand.errors import CorruptDataError, StoreUnavailableError, UnsupportedFormatError
from newsstand.models import serialization
from newsstand.settings import Settings
from service.cli import main
from tests.support.deployments import settings_to_environment
from tests.support.small_dataset import (
    SMALL_SETTINGS,
    assert_equals_rebuild,
    assert_same_feeds,
    build_generation,
    get_latest_article_ids,
    get_user_ids,
    make_article,
    make_click,
    populate_store,
    run_pending_jobs,
)
from workers.backup import archive
from workers.backup.create import create_backup
from workers.backup.restore import restore_backup
from workers.context import AppContext
from workers.jobs.activate import activate_generation, roll_back_generation
from workers.jobs.update_counters import CounterUpdater


@pytest.fixture
def embedded(tmp_path):
    return populate_store(Settings(home=str(tmp_path / "embedded")))


@pytest.fixture
def empty(deployment):
    return AppContext(deployment.with_overrides(SMALL_SETTINGS))


@pytest.fixture
def backup_path(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups/newsstand.zip"


def run_command(context, *arguments):
    return CliRunner().invoke(
        main, list(map(str, arguments)), env=settings_to_environment(context.settings)
    )


def get_records(context):
    articles = [structs.replace(article, revision=0) for article in context.store.articles.scan()]
    logs = context.store.events, context.store.served_lists, context.store.sends
    return articles, *(list(log.scan()) for log in logs)


def test_round_trip_between_backends_preserves_records_models_and_feeds(
    embedded, empty, backup_path, tmp_path
):
    first_id = embedded.model_registry.load_active().id
    activate_generation(embedded, build_generation(embedded, dimensions=24))
    secret = create_key(embedded.store, "website", ["read"])
    embedded.store.articles.put_many(
        [make_article("undated", 1, published_at=None, body="a\u2028b\r\nc")]
    )
    embedded.store.articles.set_withdrawn(get_latest_article_ids(1)[0], True)
    embedded.store.events.add_many([make_click("guest", "undated", age_seconds=60)])
    embedded.store.served_lists.add_many(
        [ServedList("r", "guest", time.time(), ("undated",), (0,))]
    )
    embedded.store.sends.add_many([ServedList("send-r", "guest", time.time(), ("undated",), (0,))])
    embedded.store.events.add_many([Event("sale", "conversion", "guest", time.time(), ())])
    merge_user(embedded.store, "guest", "ann")
    run_pending_jobs(embedded)
    CounterUpdater(embedded.store).refresh()

    round_trip = AppContext(
        Settings(home=str(tmp_path / "round_trip")).with_overrides(SMALL_SETTINGS)
    )
    for source, target in (embedded, empty), (empty, round_trip):
        assert run_command(source, "backup", backup_path, "--overwrite").exit_code == 0
        assert backup_path.stat().st_mode & 0o077 == 0
        assert (
            f"{source.model_registry.load_active().id} is active"
            in run_command(target, "restore", backup_path).output
        )
        assert "Added 0 articles and 0 events" in run_command(target, "restore", backup_path).output
        assert get_records(target) == get_records(embedded)
        assert target.model_registry.list_records() == embedded.model_registry.list_records()
        assert API_KEYS.get(target.store, hash_key(secret)).name == "website"
        assert resolve_user_id(target.store, "guest") == "ann"
        assert_equals_rebuild(target)
        assert_same_feeds(embedded, target)
    assert roll_back_generation(empty) == first_id
    assert_equals_rebuild(empty)


def test_old_backup_does_not_undo_erasures_withdrawals_or_revocations(context, backup_path):
    store, (corrected, withdrawn), (erased, merged, *_) = (
        context.store,
        get_latest_article_ids(2),
        get_user_ids(),
    )
    key_hash = hash_key(create_key(store, "leaked", ["admin"]))
    create_backup(context, backup_path)
    store.articles.put_many([make_article(corrected, title="Corrected")])
    store.articles.set_withdrawn(withdrawn, True)
    erase_user(store, erased)
    merge_user(store, merged, "ann")
    ingest_events(store, [make_click(erased, corrected, age_seconds=-1)])
    revoke_key(store, get_key_id(key_hash))
    newer = build_generation(context)
    activate_generation(context, newer)
    before = get_records(context)

    assert restore_backup(context, backup_path).active_generation_id == newer
    assert get_records(context) == before
    assert API_KEYS.get(store, key_hash).revoked_at
    assert_equals_rebuild(context)


def test_erasures_and_withdrawals_in_backup_apply_to_target_store(embedded, context, backup_path):
    (withdrawn,), (erased, returned, merged, *_) = get_latest_article_ids(1), get_user_ids()
    key_hash = hash_key(create_key(context.store, "leaked", ["admin"]))
    API_KEYS.put(embedded.store, key_hash, API_KEYS.get(context.store, key_hash))
    revoke_key(embedded.store, get_key_id(key_hash))
    context.store.served_lists.add_many([ServedList("r", erased, time.time(), (withdrawn,), (0,))])
    embedded.store.articles.set_withdrawn(withdrawn, True)
    erase_user(embedded.store, erased)
    erase_user(embedded.store, returned)
    merge_user(embedded.store, merged, "ann")
    later_click = make_click(returned, withdrawn, age_seconds=-1)
    context.store.events.add_many([later_click])
    run_pending_jobs(context)
    create_backup(embedded, backup_path)

    restore_backup(context, backup_path)
    assert context.store.articles.get_many([withdrawn])[withdrawn].withdrawn
    assert context.store.events.get_by_user([erased, returned, merged]) == {returned: [later_click]}
    assert [event for event in get_records(context)[1] if event != later_click] == get_records(
        embedded
    )[1]
    assert list(context.store.served_lists.scan()) == []
    assert API_KEYS.get(context.store, key_hash).revoked_at
    assert_equals_rebuild(context)


def test_erasures_and_withdrawals_during_backup_are_included(
    context, backup_path, tmp_path, monkeypatch
):
    (withdrawn,), erased, scan = (
        get_latest_article_ids(1),
        get_user_ids()[0],
        context.store.served_lists.scan,
    )

    def modify_and_scan(*arguments, **options):
        monkeypatch.undo()
        context.store.articles.set_withdrawn(withdrawn, True)
        erase_user(context.store, erased)
        return scan(*arguments, **options)

    monkeypatch.setattr(context.store.served_lists, "scan", modify_and_scan)
    create_backup(context, backup_path)
    target = AppContext(Settings(home=str(tmp_path / "target")))
    restore_backup(target, backup_path)
    assert get_records(target) == get_records(context)


def test_backup_omits_excluded_kinds_and_includes_unknown_kinds(tmp_path, backup_path):
    store = open_store(Settings(home=str(tmp_path)))
    excluded_kinds = [
        "console_session",
        "feed-validators",
        "lease",
        "progress",
        "schedule",
        "set-aside",
    ]
    for kind in *excluded_kinds, "key", "unknown":
        store.documents.put(kind, "id", b"{}")
    # A new interpreter has not yet imported the modules that declare these kinds.
    script = f"""
from pathlib import Path
from newsstand.settings import Settings
from workers.backup.create import create_backup
from workers.context import AppContext
create_backup(AppContext(Settings(home={str(tmp_path)!r})), Path({str(backup_path)!r}))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    with ZipFile(backup_path) as file:
        lines = file.read("documents.jsonl").splitlines()
    assert [json.loads(line)["kind"] for line in lines] == ["key", "unknown"]


def test_failed_backup_preserves_existing_file(embedded, backup_path, tmp_path, monkeypatch):
    def fail():
        raise StoreUnavailableError("unavailable")

    create_backup(embedded, backup_path)
    original_content = backup_path.read_bytes()
    assert "--overwrite" in run_command(embedded, "backup", backup_path).output
    misconfigured = AppContext(Settings(home=str(tmp_path / "elsewhere")))
    assert (
        "NEWSSTAND_HOME" in run_command(misconfigured, "backup", backup_path, "--overwrite").output
    )
    monkeypatch.setattr(embedded.store.events, "scan", fail)
    with pytest.raises(StoreUnavailableError):
        create_backup(embedded, backup_path)
    assert [path.read_bytes() for path in backup_path.parent.iterdir()] == [original_content]


def test_backup_skips_corrupt_model_and_restore_repairs_it(embedded, backup_path):
    create_backup(embedded, backup_path)
    (model,) = embedded.settings.home_directory.glob("models/*/models.safetensors")
    model.write_bytes(b"damaged")
    result = run_command(embedded, "backup", backup_path.with_name("later.zip"))
    assert (result.exit_code, "is skipped" in result.output) == (0, True)
    assert run_command(embedded, "restore", backup_path).exit_code == 0
    assert_equals_rebuild(AppContext(embedded.settings))


@pytest.mark.parametrize(
    "defect", ["truncated", "bit flip", "no manifest", "invalid id", "newer", "newer model"]
)
def test_invalid_backup_is_rejected_without_writes(
    embedded, backup_path, tmp_path, monkeypatch, defect
):
    with monkeypatch.context() as patch:
        if defect.startswith("newer"):
            patch.setattr(archive if defect == "newer" else serialization, "FORMAT_VERSION", 99)
        create_backup(embedded, backup_path)
    content = bytearray(backup_path.read_bytes())
    if defect == "truncated":
        backup_path.write_bytes(content[:-100])
    elif defect == "bit flip":
        with ZipFile(backup_path) as original:
            content[original.getinfo("events.jsonl").header_offset + 500] ^= 1
        backup_path.write_bytes(content)
    elif defect in ("no manifest", "invalid id"):
        with ZipFile(backup_path) as original:
            manifest = json.loads(original.read("manifest.json"))
        manifest["generations"][0]["id"] = "../elsewhere"
        with ZipFile(backup_path, "w") as other:
            other.writestr(
                "manifest.json" if defect == "invalid id" else "notes", json.dumps(manifest)
            )

    target = AppContext(Settings(home=str(tmp_path / "target")))
    with pytest.raises(
        CorruptDataError, match="upgrade" if "newer" in defect else "damaged"
    ) as error:
        restore_backup(target, backup_path)
    assert isinstance(error.value, UnsupportedFormatError) == ("newer" in defect)
    assert (get_records(target), target.model_registry.list_records()) == (([], [], [], []), [])


def test_embedded_store_with_newer_format_is_rejected_and_unmodified(tmp_path):
    settings = Settings(home=str(tmp_path))
    open_store(settings)
    with closing(sqlite3.connect(tmp_path / "facts.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    files = {path: path.read_bytes() for path in tmp_path.glob("*.db")}
    with pytest.raises(UnsupportedFormatError, match="upgrade"):
        open_store(settings)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.db")} == files

"""Preferences in retention and in backups."""

import time

from indexer.repositories.identities import erase_user
from indexer.repositories.preferences import (
    delete_expired_preferences,
    get_preferences,
    put_preferences,
)
from newsstand.data.preferences import NO_PREFERENCES, Preferences
from tests.support.factories import make_event, make_served_list
from workers.backup.create import create_backup
from workers.backup.restore import restore_backup
from workers.context import AppContext

GOLF, TENNIS = Preferences(interests=("golf",)), Preferences(interests=("tennis",))


def test_retention_deletes_only_the_old_preferences_of_inactive_users(store):
    user_ids = ["inactive", "reader", "subscriber"]
    for user_id in user_ids:
        put_preferences(store, user_id, GOLF)
    cutoff_time = time.time()
    put_preferences(store, "new", GOLF)
    store.events.add_many([make_event("click", "reader", time=cutoff_time + 1)])
    store.sends.add_many([make_served_list("send", "subscriber", cutoff_time + 1)])
    delete_expired_preferences(store, cutoff_time)
    actual = [get_preferences(store, user_id) for user_id in (*user_ids, "new")]
    assert actual == [NO_PREFERENCES, GOLF, GOLF, GOLF]


def test_restore_keeps_the_latest_preferences_and_erasures(deployment, tmp_path):
    source = AppContext(
        deployment.with_overrides({"home": str(tmp_path / "a"), "store": {"url": ""}})
    )
    target, user_ids = AppContext(deployment), ["missing", "older", "newer", "erased"]
    put_preferences(target.store, "older", TENNIS)
    for user_id in user_ids:
        put_preferences(source.store, user_id, GOLF)
    create_backup(source, tmp_path / "backup.zip")
    put_preferences(target.store, "newer", TENNIS)
    erase_user(target.store, "erased")
    restore_backup(target, tmp_path / "backup.zip")
    actual = [get_preferences(target.store, user_id) for user_id in user_ids]
    assert actual == [GOLF, GOLF, TENNIS, NO_PREFERENCES]

import time

import pytest

from indexer.repositories.identities import erase_user, merge_user
from newsstand.timestamps import DAY
from tests.support.api_client import (
    ApiClient,
    assert_success,
    get_article_ids,
    get_most_active_user,
    make_resource_path,
    make_unique_id,
)
from tests.support.serving import run_in_process
from workers.context import AppContext
from workers.jobs.apply_retention import apply_retention
from workers.jobs.update_users import update_users


def test_merge_assigns_past_and_future_events_to_the_account(api):
    anonymous_id, account_id = make_unique_id("anonymous"), make_unique_id("account")
    first_article_id, second_article_id = get_article_ids(api.get_feed(user_id=anonymous_id))[:2]
    api.send_event("click", anonymous_id, first_article_id)
    api.run_pending_jobs()
    api.post("/v1/merge", {"anonymous_id": anonymous_id, "user_id": account_id})
    api.send_event("click", anonymous_id, second_article_id)
    api.run_pending_jobs()

    for user_id in anonymous_id, account_id:
        feed = api.get_feed(user_id=user_id)
        assert feed["strategy"] == "personal"
        assert not {first_article_id, second_article_id} & set(get_article_ids(feed))
    export = api.get(make_resource_path("users", anonymous_id))
    assert (export["user_id"], export["merged_ids"]) == (account_id, [anonymous_id])
    assert (len(export["events"]), len(export["served"])) == (2, 3)
    second_merge = api.client.post(
        "/v1/merge", json={"anonymous_id": anonymous_id, "user_id": "other"}
    )
    assert second_merge.status_code == 409


def test_feed_of_a_known_user_reads_the_store_once(api, monkeypatch):
    api.get_feed(user_id=get_most_active_user(1))
    store, calls = api.container.store, []
    for interface, name in [
        (store.users, "load_states"),
        (store.documents, "get_many"),
        (store.articles, "get_many"),
        (store.generations, "get_encodings"),
        (store.events, "get_by_user"),
    ]:
        original_method = getattr(interface, name)
        monkeypatch.setattr(
            interface,
            name,
            lambda *args, name=name, method=original_method: calls.append(name) or method(*args),
        )
    api.get_feed(user_id=get_most_active_user(1))
    assert calls == ["load_states"]


def test_erasure_deletes_all_exported_data_and_rejects_resent_events(api):
    user_id, anonymous_id = f"/{make_unique_id('user')}/ø@example.com", make_unique_id("anonymous")
    store, generation = api.container.store, api.container.cache.snapshot.generation
    feed, event_time = api.get_feed(user_id=user_id), time.time()
    api.send_event("click", user_id, get_article_ids(feed)[0], time=event_time)
    api.post("/v1/merge", {"anonymous_id": anonymous_id, "user_id": user_id})
    api.run_pending_jobs()
    export = api.get(make_resource_path("users", user_id))
    assert [event["article_id"] for event in export["events"]] == get_article_ids(feed)[:1]
    assert [served["request_id"] for served in export["served"]] == [feed["request_id"]]
    assert export["generations"][generation.id]["browses"] == 1

    api.get_feed(user_id=user_id)  # Its served list is still queued.
    assert_success(api.client.delete(make_resource_path("users", user_id)))
    for erased_id in user_id, anonymous_id:
        assert (
            api.send_event("click", erased_id, get_article_ids(feed)[0], time=event_time)["new"]
            == 0
        )
    update_users(store, generation, [user_id])
    api.run_pending_jobs()
    for erased_id in user_id, anonymous_id:
        assert api.client.get(make_resource_path("users", erased_id)).status_code == 404
    assert api.get_feed(user_id=user_id)["strategy"] == "popular"


@pytest.mark.parametrize(
    "fields", [{}, {"time": "2999-01-01T00:00:00Z"}], ids=["untimed", "future"]
)
def test_retried_event_does_not_restore_erased_user(api, fields):
    user_id, anonymous_id = make_unique_id("user"), make_unique_id("anonymous")

    def send_click(sender_id, event_name):
        event_id = f"{sender_id}-{event_name}"
        return api.send_event("click", sender_id, "article-1", event_id=event_id, **fields)["new"]

    assert [send_click(id, "first") for id in (user_id, anonymous_id)] == [1, 1]
    api.post("/v1/merge", {"anonymous_id": anonymous_id, "user_id": user_id})
    assert_success(api.client.delete(make_resource_path("users", user_id)))
    for erased_id in user_id, anonymous_id:
        assert send_click(erased_id, "first") == 0
        assert api.client.get(make_resource_path("users", erased_id)).status_code == 404
    assert send_click(user_id, "second") == 1


@pytest.mark.parametrize("race", ["erase", "merge"])
def test_in_flight_event_respects_concurrent_erasure_or_merge(api, monkeypatch, race):
    user_id, account_id, store = (
        make_unique_id("user"),
        make_unique_id("account"),
        api.container.store,
    )
    add_events = store.events.add_many

    def add_events_after_race(events, **options):
        erase_user(store, user_id) if race == "erase" else merge_user(store, user_id, account_id)
        return add_events(events, **options)

    monkeypatch.setattr(store.events, "add_many", add_events_after_race)
    api.send_event("click", user_id, "article-1", event_id=user_id)
    monkeypatch.undo()
    api.send_event("click", user_id, "article-1", event_id=user_id)  # A retry.
    assert list(store.events.get_by_user([user_id, account_id])) == (
        [] if race == "erase" else [account_id]
    )


def test_retention_period_counts_from_event_arrival(deployment, monkeypatch):
    settings, now = deployment.with_overrides({"retention": {"event_days": 2}}), time.time()
    with run_in_process(settings) as (container, client):
        ApiClient(client, container).send_event("view", "ann", "a", time=now - 100 * DAY)
        for days in (0.1, 0.9, 1.8, 2.1):  # A step of more than a day would be a clock jump.
            monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
            apply_retention(AppContext(settings, container.store))
            assert client.get("/v1/users/ann").status_code == (200 if days < 2 else 404)

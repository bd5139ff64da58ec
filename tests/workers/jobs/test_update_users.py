"""User states equal a replay of the events, regardless of order and repetition of updates."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import structs

from indexer.factory import open_store
from indexer.repositories.identities import erase_user, merge_user
from indexer.repositories.job_state import DEAD_LETTERS, get_processing_lag
from indexer.store import StateUpdate
from newsstand.data.records import hash_article_id
from newsstand.errors import StoreUnavailableError
from newsstand.models.generation import Generation
from newsstand.timestamps import DAY, HOUR
from tests.support.small_dataset import (
    assert_equals_rebuild,
    assert_same_hidden_states,
    get_feed,
    get_latest_article_ids,
    get_user_state,
    load_serving_cache,
    make_article,
    make_click,
    run_pending_jobs,
    write_dataset,
)
from workers.jobs import encode_articles
from workers.jobs import update_users as update_users_module
from workers.jobs.process_changes import process_changes
from workers.jobs.update_users import update_users


def update_user_states(context, *user_ids):
    update_users(context.store, context.model_registry.load_active(), user_ids)


def test_adaptive_batching_covers_every_user(context, monkeypatch):
    monkeypatch.setattr(update_users_module, "_INITIAL_BATCH_SIZE", 2)
    monkeypatch.setattr(update_users_module, "_EVENTS_PER_BATCH", 6)
    context.store.events.add_many(
        [
            make_click(f"new-{n:02}", id)
            for n in range(12)
            for id in get_latest_article_ids(1 + n // 2)
        ]
    )
    run_pending_jobs(context)
    assert_equals_rebuild(context)


def test_late_and_reordered_events_give_same_state_as_sorted_events(context):
    ordered = [
        make_click("ann", id, age_seconds=(9 - index) * HOUR)
        for index, id in enumerate(get_latest_article_ids(8))
    ]
    shuffled = [structs.replace(event, id=f"bob-{event.id}", user_id="bob") for event in ordered]
    reversed_events = [
        make_click("cy", id, age_seconds=index * HOUR)
        for index, id in enumerate(get_latest_article_ids(8))
    ]
    random.Random(0).shuffle(shuffled)
    context.store.events.add_many(ordered + reversed_events)
    for event in shuffled:
        context.store.events.add_many([event, event])
        update_user_states(context, "bob")
    run_pending_jobs(context)

    ann, bob = get_user_state(context, "ann"), get_user_state(context, "bob")
    assert_same_hidden_states(context.model_registry.load_active(), bob, ann)
    assert bob.profile == ann.profile
    assert get_user_state(context, "cy").hidden_states["gru"] != ann.hidden_states["gru"]
    assert_equals_rebuild(context)


def test_click_and_following_view_count_as_one_read(context):
    (id,) = get_latest_article_ids(1)
    context.store.events.add_many(
        [make_click("ann", id, age_seconds=2, type="view"), make_click("bob", id, age_seconds=3)]
    )
    update_user_states(context, "ann")
    context.store.events.add_many([make_click("ann", id, age_seconds=3)])
    run_pending_jobs(context)
    assert get_user_state(context, "ann").profile.read_count == 1
    assert_same_hidden_states(
        context.model_registry.load_active(),
        get_user_state(context, "ann"),
        get_user_state(context, "bob"),
    )


def test_late_or_corrected_article_triggers_replay(context):
    context.store.events.add_many(
        [make_click("ann", "late", age_seconds=HOUR), make_click("ann", *get_latest_article_ids(1))]
    )
    hidden_states = []
    for version in (
        [],
        [make_article("late", template_index=1)],
        [make_article("late", template_index=50)],
    ):
        context.store.articles.put_many(version)
        run_pending_jobs(context)
        assert_equals_rebuild(context)
        hidden_states.append(get_user_state(context, "ann").hidden_states["gru"])
    assert len(set(hidden_states)) == 3


def test_correction_reverted_before_processing_leaves_state_unchanged(context):
    context.store.articles.put_many([make_article("new", template_index=1)])
    run_pending_jobs(context)
    context.store.articles.put_many([make_article("new", template_index=50)])
    context.store.events.add_many([make_click("ann", "new")])
    update_user_states(context, "ann")
    context.store.articles.put_many([make_article("new", template_index=1)])
    run_pending_jobs(context)
    assert_equals_rebuild(context)


def test_interrupted_correction_is_completed_by_next_run(context, monkeypatch):
    context.store.articles.put_many([make_article("new", template_index=1)])
    context.store.events.add_many([make_click("ann", "new")])
    run_pending_jobs(context)
    context.store.articles.put_many([make_article("new", template_index=50)])

    def fail(*_, **__):
        raise StoreUnavailableError("unavailable")

    with monkeypatch.context() as patch:
        patch.setattr(encode_articles, "update_users", fail)
        with pytest.raises(StoreUnavailableError):
            run_pending_jobs(context)
    run_pending_jobs(context)
    assert_equals_rebuild(context)


def test_concurrent_updates_of_one_user_lose_no_events(context):
    generation = context.model_registry.load_active()

    def run_worker(ids):
        store = open_store(context.settings)
        for id in ids:
            store.events.add_many([make_click("ann", id)])
            update_users(store, generation, ["ann"])

    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(run_worker, [get_latest_article_ids(20)[:10], get_latest_article_ids(20)[10:]])
        )
    assert get_user_state(context, "ann").profile.read_count == 20
    assert_equals_rebuild(context)


def test_read_article_leaves_feed_before_state_update_user_states(context):
    cache = load_serving_cache(context)
    first = get_feed(cache, "ann")[0]
    context.store.events.add_many([make_click("ann", first)])
    assert first not in get_feed(cache, "ann", limit=100)


def test_merge_and_erasure_update_states(context):
    first_id, second_id, third_id = get_latest_article_ids(3)
    context.store.events.add_many(
        [
            make_click("guest", first_id, HOUR),
            make_click("ann", second_id),
            make_click("bob", third_id),
        ]
    )
    run_pending_jobs(context)
    merge_user(context.store, "guest", "ann")
    erase_user(context.store, "bob")
    run_pending_jobs(context)
    assert get_user_state(context, "ann").profile.recent_reads == [
        hash_article_id(first_id),
        hash_article_id(second_id),
    ]
    assert (
        context.store.users.load_states(context.model_registry.load_active().id, ["guest", "bob"])
        == {}
    )
    assert_equals_rebuild(context)


def test_user_can_be_replayed_after_last_received_event_expires(context):
    expired_time = time.time() - 100 * DAY
    context.store.articles.put_many([make_article("new", template_index=1)])
    context.store.events.add_many(
        [make_click("ann", "new"), make_click("guest", "new", 100 * DAY, received_at=expired_time)]
    )
    merge_user(context.store, "guest", "ann")
    run_pending_jobs(context)
    assert context.store.events.delete_expired(expired_time + 1) == 1
    context.store.articles.put_many([make_article("new", template_index=50)])
    run_pending_jobs(context)
    assert_equals_rebuild(context)


def test_corrupt_state_is_rebuilt(context):
    generation = context.model_registry.load_active().id
    context.store.events.add_many([make_click("ann", get_latest_article_ids(2)[0], HOUR)])
    version_token = context.store.users.load_states(generation, ["ann"])["ann"].version_token
    context.store.users.put_states(generation, [StateUpdate("ann", b"\xc1", version_token)])
    context.store.events.add_many([make_click("ann", get_latest_article_ids(2)[1])])
    run_pending_jobs(context)
    assert get_user_state(context, "ann").profile.read_count == 2


@pytest.mark.expect_logged_error("encoding failed")
def test_failing_article_is_dead_lettered_and_retried_after_correction(context, monkeypatch):
    encode = Generation.encode_articles

    def encode_or_fail(self, articles):
        if any(article.title == "poison" for article in articles):
            raise ValueError("encoding failed")
        return encode(self, articles)

    monkeypatch.setattr(Generation, "encode_articles", encode_or_fail)
    context.store.articles.put_many(
        [make_article("a", 1), make_article("bad", title="poison"), make_article("b", 2)]
    )
    context.store.events.add_many([make_click("ann", "bad", HOUR), make_click("ann", "a")])
    run_pending_jobs(context)
    (dead_letter,) = DEAD_LETTERS.get_many(context.store).values()
    assert (dead_letter.kind, dead_letter.name, dead_letter.error) == (
        "article",
        "bad",
        "ValueError: encoding failed",
    )
    encoded = context.store.generations.get_encodings(
        context.model_registry.load_active().id, ["a", "bad", "b"]
    )
    assert set(encoded) == {"a", "b"}
    assert get_user_state(context, "ann").hidden_states

    context.store.articles.put_many([make_article("bad", 3)])
    run_pending_jobs(context)
    assert DEAD_LETTERS.get_many(context.store) == {}
    assert_equals_rebuild(context)


def test_changes_are_processed_and_lag_is_reported_before_first_training(deployment):
    context = write_dataset(deployment)
    untrained = context.model_registry.load_active()
    assert get_processing_lag(context.store, untrained.id) is None
    start_time = time.time()
    run_pending_jobs(context)
    assert get_processing_lag(context.store, untrained.id) <= time.time() - start_time
    assert not process_changes(context.store, untrained)
    assert_equals_rebuild(context)

"""Contract tests for events, user states, merges and erasures."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import es_mappings
from indexer.backends.search.index import Index
from indexer.backends.search.transport import SearchTransport
from indexer.factory import open_store
from indexer.repositories.identities import (
    erase_user,
    ingest_events,
    ingest_served_lists,
    merge_user,
    resolve_user_id,
)
from indexer.store import StateUpdate
from newsstand.data.partitions import ALL_USERS, make_partitions
from newsstand.data.records import Event
from newsstand.errors import ConflictError
from newsstand.timestamps import DAY
from tests.support.factories import (
    GENERATION,
    NOW,
    commit_user_state,
    get_ids,
    load_user,
    make_event,
    make_served_list,
    read_change_stream,
)


def make_clicks(count, user_id="ann", start=0, **fields):
    numbers = range(start, start + count)
    return [make_event(f"{user_id}{n:04}", user_id, time=NOW + n, **fields) for n in numbers]


def test_event_round_trips_through_every_read_method(store):
    user_id = "讀" * 1024
    impression = Event("é" * 1024, "impression", user_id, 0.5, ("b", "a", "b"), "r", None, False)
    view = make_event("v", user_id, type="view", dwell_seconds=0.0, backfill=True, time=NOW + 1 / 3)
    assert store.events.add_many([view, impression]) == 2
    assert store.events.get_by_user([user_id, "nobody"]) == {user_id: [impression, view]}
    assert list(store.events.scan()) == [impression, view]
    assert load_user(store, user_id).pending_events == [view, impression]
    assert set(read_change_stream(store.events.get_changes, "")[0]) == {view, impression}
    assert store.events.get_time_range() == (0.5, NOW + 1 / 3)
    assert store.events.get_users_by_article(["a"]) == {user_id}
    assert store.events.get_users_by_article(["b"]) == set()


def test_event_id_is_stored_once_regardless_of_time_or_user(store):
    first = make_event("e")
    assert store.events.add_many([first, make_event("e", "bob")]) == 1
    commit_user_state(store)
    months_later = make_event("e", time=NOW + 70 * DAY, received_at=NOW + 70 * DAY)
    assert (
        store.events.add_many([months_later])
        == store.events.add_many([make_event("e", "bob")])
        == 0
    )
    assert list(store.events.scan()) == [first]
    assert load_user(store).pending_events == []
    assert load_user(store, "bob") is None


def test_events_are_scanned_by_time_and_id_across_pages(store):
    events = [make_event(f"{n:04}", f"u{n % 1100}", time=NOW + n // 7) for n in range(2100)]
    assert store.events.add_many(events[::-1]) == 2100
    assert list(store.events.scan()) == events
    assert list(store.events.scan(NOW + 1, NOW + 3)) == events[7:21]
    assert len(store.events.get_users_by_article(["a"])) == 1100
    assert sorted(get_ids(read_change_stream(store.events.get_changes, "", 1500)[0])) == get_ids(
        events
    )
    assert store.count_records().events == 2100


def test_active_users_are_listed_once(store):
    times = {"old": [5], "edge": [5, 10], "new": [20, 30]}
    store.events.add_many(
        [
            make_event(f"{id}{time}", user_id=id, time=time)
            for id, user_times in times.items()
            for time in user_times
        ]
    )
    assert sorted(store.events.get_active_users(10)) == ["edge", "new"]


def test_change_stream_follows_write_order_not_event_time(store):
    store.events.add_many([make_event("before")])
    start = store.events.get_latest_cursor()
    store.events.add_many([make_event("restored", time=5, received_at=9), make_event("new")])
    items, cursor = read_change_stream(store.events.get_changes, start, limit=1)
    assert sorted(get_ids(items)) == ["new", "restored"]
    assert read_change_stream(store.events.get_changes, cursor) == ([], cursor)


def assert_partitions_divide_events(store, events, cursor=""):
    partitions = make_partitions(3)
    cursors = dict.fromkeys(partitions, cursor)
    user_pages = store.events.get_user_changes(cursors, 100)
    for partition in partitions:
        expected = [event for event in events if partition.has_user(event.user_id)]
        user_ids = sorted(event.user_id for event in expected)
        streamed, _ = read_change_stream(
            lambda cursor, limit, key=partition: store.events.get_partition_changes(
                {key: cursor}, limit
            )[key],
            cursor,
            limit=4,
        )
        assert 0 < len(expected) < len(events)
        assert sorted(get_ids(streamed)) == sorted(get_ids(expected))
        assert set(store.events.scan(NOW, partitions=[partition])) == set(expected)
        assert sorted(user_pages[partition].items) == user_ids
        assert sorted(store.events.get_active_users(NOW, partition)) == user_ids


def test_each_event_is_in_one_partition(store):
    store.events.add_many([make_event("before", time=5)])
    cursor = store.events.get_latest_cursor()
    events = [make_event(str(index), f"user-{index}") for index in range(20)]
    store.events.add_many(events)
    assert_partitions_divide_events(store, events, cursor)


def test_partition_changes_end_at_the_given_cursor(store):
    cursors = []
    for id in "abc":
        store.events.add_many([make_event(id)])
        cursors.append(store.events.get_latest_cursor())
    (page,) = store.events.get_partition_changes({ALL_USERS: cursors[0]}, 9, cursors[1]).values()
    assert (get_ids(page.items), page.cursor, page.has_more) == (["b"], cursors[1], False)
    (page,) = store.events.get_partition_changes({ALL_USERS: cursors[2]}, 9, cursors[1]).values()
    assert (page.items, page.cursor) == ([], cursors[2])


def test_events_stored_without_a_bucket_are_in_their_partition(cluster, monkeypatch):
    def load_old_template(name, load_template=es_mappings.load_template):
        template = load_template(name)
        template["mappings"]["properties"].pop("user_bucket", None)
        return template

    events = [make_event(str(index), f"user-{index}") for index in range(20)]
    with monkeypatch.context() as patch:
        patch.setattr(es_mappings, "load_template", load_old_template)
        patch.setattr(Index, "update_mapping", lambda *_: None)
        open_store(cluster).events.add_many(events[:10])
    store = open_store(cluster)
    store.events.add_many(events[10:])
    assert_partitions_divide_events(store, events)
    log = Index(SearchTransport(cluster.store), "events-*")
    assert len(list(log.scan({"exists": {"field": "user_bucket"}}, ["id"]))) == 10


@pytest.mark.parametrize("count", [2, 130])
def test_pending_events_are_those_not_covered_by_state(store, count):
    early, late = make_clicks(count), make_clicks(count, start=-count)
    store.events.add_many(early)
    first = load_user(store)
    assert (first.state, first.pending_events) == (None, early)
    store.events.add_many(late)
    assert (
        store.users.put_states(GENERATION, [StateUpdate("ann", b"\x00\xff", first.version_token)])
        == []
    )
    assert load_user(store)[:2] == (b"\x00\xff", late)
    assert load_user(store, generation="untrained")[:2] == (None, early + late)
    assert store.events.get_by_user(["ann"]) == {"ann": late + early}
    commit_user_state(store, state=b"all")
    assert store.events.add_many(early) == 0
    assert load_user(store)[:2] == (b"all", [])


def test_state_write_with_stale_version_is_rejected(store):
    store.events.add_many([make_event("e"), make_event("f", "bob")])
    for _ in range(2):
        stale_token = load_user(store).version_token
        commit_user_state(store, state=b"winner")
        updates = [
            StateUpdate("ann", b"loser", stale_token),
            StateUpdate("bob", b"b", load_user(store, "bob").version_token),
        ]
        assert store.users.put_states(GENERATION, updates) == ["ann"]
        assert (load_user(store).state, load_user(store, "bob").state) == (b"winner", b"b")


@pytest.mark.parametrize("had_state", [False, True])
def test_state_loaded_before_erasure_is_rejected_after_user_returns(store, had_state):
    store.events.add_many([make_event("old")])
    if had_state:
        commit_user_state(store)
    stale_token = load_user(store).version_token
    store.users.delete("ann")
    store.events.add_many([make_event("new")])
    if had_state:
        commit_user_state(store, state=b"fresh")
    before = load_user(store)[:2]
    assert store.users.put_states(GENERATION, [StateUpdate("ann", b"erased", stale_token)]) == [
        "ann"
    ]
    assert load_user(store)[:2] == before


def test_concurrent_writes_store_and_deliver_each_event_once(store):
    events, applied_events = make_clicks(120), []
    batches = [events[n : n + 10] for n in range(0, 120, 10) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        added = [pool.submit(store.events.add_many, batch) for batch in batches]
        finished = False
        while not finished:
            finished = all(future.done() for future in added)
            if (user := load_user(store)) and user.pending_events:
                assert (
                    store.users.put_states(
                        GENERATION, [StateUpdate("ann", b"s", user.version_token)]
                    )
                    == []
                )
                applied_events += user.pending_events
    assert sum(future.result() for future in added) == 120
    assert sorted(get_ids(applied_events)) == get_ids(store.events.scan()) == get_ids(events)


def test_concurrent_id_conflict_is_won_by_one_user(store):
    user_ids = ["ann", "bob", "cy", "di"]
    with ThreadPoolExecutor(4) as pool:
        added = pool.map(lambda name: store.events.add_many([make_event("e", name)]), user_ids)
    assert sum(added) == 1
    (stored,) = store.events.scan()
    assert store.events.get_by_user(user_ids) == {stored.user_id: [stored]}


def test_reassigned_events_are_pending_for_target_user(store):
    store.events.add_many([make_event("own"), *make_clicks(70, "guest")])
    store.served_lists.add_many([make_served_list("r", "guest")])
    commit_user_state(store)
    commit_user_state(store, "guest")
    stale_token, cursor = load_user(store, "guest").version_token, store.events.get_latest_cursor()
    store.users.reassign("guest", "ann")
    store.users.reassign("guest", "ann")
    moved = get_ids(make_clicks(70, "guest"))
    assert store.users.put_states(GENERATION, [StateUpdate("guest", b"s", stale_token)]) == [
        "guest"
    ]
    assert load_user(store, "guest") is None
    assert (load_user(store).state, sorted(get_ids(load_user(store).pending_events))) == (
        b"state",
        moved,
    )
    streamed = read_change_stream(store.events.get_changes, cursor)[0]
    assert sorted((e.id, e.user_id) for e in streamed) == [(id, "ann") for id in moved]
    assert list(store.served_lists.scan()) == [make_served_list("r", "ann")]
    assert store.count_records().events == 71


def test_deleting_user_preserves_other_users(store):
    store.events.add_many([*make_clicks(70), make_event("b", "bob")])
    store.served_lists.add_many([make_served_list("r"), make_served_list("s", "bob")])
    for generation in GENERATION, "untrained":
        commit_user_state(store, generation=generation)
    store.users.delete("ann")
    assert load_user(store) is load_user(store, generation="untrained") is None
    assert store.events.get_by_user(["ann"]) == {}
    assert get_ids(store.events.scan()) == ["b"]
    assert list(store.served_lists.scan()) == [make_served_list("s", "bob")]


def test_expiry_uses_arrival_time_and_deletes_inactive_users(store):
    retained = make_event("retained", time=NOW - 400 * DAY)
    expired = make_event("expired", "bob", received_at=NOW - 1)
    store.events.add_many([*make_clicks(60, received_at=NOW - 100 * DAY), expired, retained])
    commit_user_state(store)
    commit_user_state(store, "bob")
    assert store.events.delete_expired(NOW) == 61
    assert store.events.get_by_user(["ann", "bob"]) == {"ann": [retained]}
    assert (
        list(store.events.scan())
        == load_user(store, generation="untrained").pending_events
        == [retained]
    )
    assert load_user(store)[:2] == (b"state", [])
    assert load_user(store, "bob") is None


def test_merge_assigns_past_and_future_events_to_account(store):
    ingest_events(store, [make_event("past", "guest")])
    merge_user(store, "guest", "ann")
    merge_user(store, "guest", "ann")
    ingest_events(store, [make_event("soon", "guest")])
    assert resolve_user_id(store, "guest") == resolve_user_id(store, "ann") == "ann"
    assert store.events.get_by_user(["guest", "ann"]) == {
        "ann": [make_event("past"), make_event("soon")]
    }
    for merged_id in "guest", "ann":
        with pytest.raises(ConflictError):
            merge_user(store, merged_id, "bob")


def test_erasure_covers_aliases_and_replays_but_not_later_events(store):
    old = [make_event("e", "guest", time=1000), make_event("f", "ann", time=1000)]
    ingest_events(store, old)
    merge_user(store, "guest", "ann")
    erase_user(store, "guest")
    assert ingest_events(store, old) == 0
    ingest_served_lists(store, [make_served_list("r", time=1000)])
    assert list(store.served_lists.scan()) == []
    assert list(store.events.scan()) == []
    assert all(
        b"guest" not in document.body for document in store.documents.get_many("identity").values()
    )
    assert ingest_events(store, [make_event("g", "guest", time=time.time() + 1)]) == 1
    assert list(store.events.get_by_user(["guest", "ann"])) == ["guest"]

"""Counters are summed over partitions and stored, so every process reads the same values."""

import time
import zlib
from dataclasses import replace

import numpy as np
import pytest

from indexer.factory import open_store
from indexer.repositories.identities import erase_user, ingest_events, merge_user
from newsstand.counters import unknown_articles
from newsstand.counters.aggregator import CounterAggregator
from newsstand.counters.table import CLICKS, DAILY_SCALE_INDEX, CounterTable, compute_decayed_counts
from newsstand.data.partitions import compute_user_hash, find_partition, make_partitions
from newsstand.data.records import Article, Event
from newsstand.errors import StoreUnavailableError
from newsstand.settings import Settings
from newsstand.timestamps import DAY
from tests.support.deployments import cluster_only_in_soaks
from tests.support.small_dataset import get_events, load_serving_cache, make_click
from workers.context import AppContext
from workers.jobs import update_counters
from workers.jobs.apply_retention import apply_retention
from workers.jobs.partition_counters import PartitionCounters
from workers.jobs.update_counters import CounterUpdater
from workers.jobs.write_throttle import WriteThrottle


@pytest.fixture
def store(deployment):
    """One partition on SQLite, and two on the search engine."""
    return open_store(deployment)


def add_clicks(store, user_numbers, article_id="a"):
    store.events.add_many([make_click(f"user-{number}", article_id) for number in user_numbers])


def assert_equals_one_aggregator(store):
    expected, actual, now = CounterAggregator(), CounterTable(), time.time()
    expected.add_events(store.events.scan())
    ids, stored = expected.article_ids, store.counters.get_many(expected.article_ids)
    actual.load({id: stored[id] for id in ids})
    tables = actual.array[: len(ids)], expected.array[: len(ids)]
    np.testing.assert_allclose(*(compute_decayed_counts(table, now) for table in tables), atol=1e-9)
    for field in "last_times", "user_count", "covisited_keys", "covisitation_counts":
        np.testing.assert_allclose(*(table[field] for table in tables), rtol=1e-12)


def get_click_count(store, article_id="a"):
    table = CounterTable()
    table.load(store.counters.get_many([article_id]))
    row = table.get_or_add_row(article_id)
    return round(
        float(compute_decayed_counts(table.array, time.time())[row, CLICKS, DAILY_SCALE_INDEX]), 1
    )


def test_duplicate_clicks_are_counted_once(store):
    updater, first_click = CounterUpdater(store), make_click("ann", "a", age_seconds=9)
    for batch in (
        [first_click],
        [first_click, make_click("ann", "a")],
        [make_click("ann", "a", age_seconds=20), make_click("bob", "a")],
    ):
        store.events.add_many(batch)
        updater.refresh()
    assert get_click_count(store) == 2


def test_counters_are_shared_by_workers_and_survive_restart(store, deployment):
    updaters = [CounterUpdater(open_store(deployment)) for _ in range(2)]
    for index in range(4):
        store.events.add_many([make_click(f"user-{index}", "a")])
        updaters[index % 2].refresh()
        assert get_click_count(store) == index + 1
    store.events.add_many([make_click("user-0", "a"), make_click("another", "a")])
    CounterUpdater(open_store(deployment)).refresh()
    assert get_click_count(store) == 5


def test_failed_write_is_retried_by_next_refresh(store, monkeypatch):
    def fail(*_):
        raise StoreUnavailableError("full")

    updater = CounterUpdater(store)
    store.events.add_many([make_click("ann", "a")])
    with monkeypatch.context() as patch:
        patch.setattr(store.counters, "put_many", fail)
        with pytest.raises(StoreUnavailableError):
            updater.refresh()
    updater.refresh()
    assert get_click_count(store) == 1


@pytest.fixture
def unthrottled(monkeypatch):
    monkeypatch.setattr(WriteThrottle, "is_paused", lambda _: False)


def test_worker_delays_its_next_write_after_writing_many_rows(tmp_path, monkeypatch):
    store = replace(open_store(Settings(home=str(tmp_path))), partitions=make_partitions(2))
    updater, ids = CounterUpdater(store), tuple(map(str, range(1000)))
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    store.events.add_many([Event("list", "impression", "ann", time.time(), ids)])
    updater.refresh(store.partitions)
    store.events.add_many([make_click("ann", "a")])
    for seconds, expected_count in (9, 0), (10, 1):
        monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: seconds)
        updater.refresh(store.partitions)
        assert get_click_count(store) == expected_count


@pytest.mark.usefixtures("unthrottled")
def test_four_workers_equal_one_aggregator(store):
    store, events = replace(store, partitions=make_partitions(4)), get_events()
    updaters = {partition: CounterUpdater(store) for partition in store.partitions}
    for batch in events[: len(events) // 2], events[len(events) // 2 :]:
        store.events.add_many(batch)
        for partition, updater in [*updaters.items()] * 2:  # The second pass completes the sums.
            updater.refresh([partition])
    assert_equals_one_aggregator(store)


@pytest.mark.parametrize("total", [1, 3, 7, 256])
def test_each_id_has_one_partition(total):
    for id in map(str, range(2000)):
        assert find_partition(id, total).has_user(id)


def test_stored_counters_stay_until_all_of_a_new_number_of_partitions_are_counted(
    store, deployment
):
    add_clicks(store, range(9))
    CounterUpdater(store).refresh()
    resized = replace(store, partitions=make_partitions(3))
    add_clicks(store, [9])
    CounterUpdater(resized).refresh(resized.partitions[1:])
    assert get_click_count(store) == 9
    CounterUpdater(resized).refresh()
    assert get_click_count(store) == 10
    apply_retention(AppContext(deployment, store))
    assert len(store.blobs.get_names()) == len(store.partitions)


def test_restart_resumes_from_the_checkpoint_without_a_scan(store, monkeypatch):
    updater = CounterUpdater(store)
    for user_numbers in range(4), range(2, 6):
        add_clicks(store, user_numbers)
        updater.refresh()
    add_clicks(store, range(8))
    monkeypatch.setattr(update_counters, "_Rebuild", None)
    CounterUpdater(store).refresh()
    assert get_click_count(store) == 8


def test_restart_rewrites_only_the_rows_that_its_predecessor_had_not_stored(store):
    updater = CounterUpdater(store)
    for article_id in "abc":  # Only the first pass writes a checkpoint.
        store.events.add_many([make_click(f"{article_id}-{n}", article_id) for n in range(6)])
        updater.refresh()
    add_clicks(store, range(6), "d")
    cursor, successor = store.counters.get_latest_cursor(), CounterUpdater(store)
    successor.refresh()
    # The predecessor's last sum follows its last rows, and so may be repeated.
    assert dict(store.counters.get_changes(cursor, 100).items).keys() - {"c"} == {"d"}
    add_clicks(store, range(6), "b")
    successor.refresh()
    assert_equals_one_aggregator(store)


def test_restart_subtracts_a_user_who_was_erased_after_the_last_write(store):
    updater = CounterUpdater(store)
    for article_id in "ab":
        add_clicks(store, range(12), article_id)
        updater.refresh()
    erase_user(store, "user-0")
    CounterUpdater(store).refresh()
    assert (get_click_count(store), get_click_count(store, "b")) == (11, 11)


@cluster_only_in_soaks
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: zlib.compress(zlib.decompress(data).replace(b"<f8", b"<f4")),
        None,
    ],
)
def test_damaged_or_missing_checkpoint_is_rebuilt(store, damage):
    add_clicks(store, range(6))
    CounterUpdater(store).refresh()
    data = store.blobs.get("counters-0")
    store.blobs.delete("counters-0")
    if damage:
        store.blobs.put("counters-0", 1, damage(data))
    add_clicks(store, range(9))
    CounterUpdater(store).refresh()
    assert get_click_count(store) == 9
    assert b"<f8" in zlib.decompress(store.blobs.get("counters-0"))


def test_paused_worker_overwrites_neither_rows_nor_checkpoints(store, monkeypatch):
    def publish_after_takeover(*arguments):
        monkeypatch.undo()
        add_clicks(store, range(12))
        CounterUpdater(store).refresh()
        checkpoints.update({name: store.blobs.get(name) for name in store.blobs.get_names()})
        PartitionCounters.publish(*arguments)

    add_clicks(store, range(6))
    checkpoints = {}
    monkeypatch.setattr(PartitionCounters, "publish", publish_after_takeover)
    CounterUpdater(store).refresh()
    assert get_click_count(store) == 12
    assert checkpoints == {name: store.blobs.get(name) for name in store.blobs.get_names()} != {}


def test_erasure_reaches_counters_and_checkpoints(store):
    def is_in_checkpoints(user_id):
        checkpoints = b"".join(map(zlib.decompress, map(store.blobs.get, store.blobs.get_names())))
        return compute_user_hash(user_id).to_bytes(8, "little")[1:] in checkpoints

    updater = CounterUpdater(store)
    add_clicks(store, range(6))
    store.events.add_many([make_click("user-0", "a", type="impression")])
    updater.refresh()
    assert is_in_checkpoints("user-0")
    erase_user(store, "user-0")
    updater.refresh()
    assert get_click_count(store) == 5
    assert (is_in_checkpoints("user-0"), is_in_checkpoints("user-1")) == (False, True)
    erase_user(store, "user-1")
    ingest_events(store, [make_click("user-1", "b")])
    CounterUpdater(store).refresh()
    assert (get_click_count(store), get_click_count(store, "b")) == (4, 1)


@cluster_only_in_soaks
def test_merged_users_count_once(store):
    updater = CounterUpdater(store)
    add_clicks(store, range(6))
    add_clicks(store, [1], "b")
    updater.refresh()
    for number in range(1, 5):
        merge_user(store, f"user-{number}", "user-0")
    updater.refresh()
    assert (get_click_count(store), get_click_count(store, "b")) == (2, 1)


@cluster_only_in_soaks
@pytest.mark.usefixtures("unthrottled")
def test_import_of_earlier_events_is_recounted_without_pausing_updates(store, monkeypatch):
    """The import establishes the site, so that the first clicks were those of new users."""
    updater = CounterUpdater(store)
    add_clicks(store, range(6))
    updater.refresh(store.partitions)
    store.events.add_many([make_click(f"regular-{index}", "old", DAY) for index in range(30)])
    monkeypatch.setattr(update_counters, "EVENT_BATCH_SIZE", 10)
    totals = []
    for index in range(1, 6):
        store.events.add_many([make_click(f"regular-{index}", "b")])
        updater.refresh(store.partitions)
        assert get_click_count(store, "b") == pytest.approx(0.505 * index, abs=0.06)
        totals.append(get_click_count(store))
    assert (totals[0], totals[-1]) == (6, 0.1)
    assert_equals_one_aggregator(store)


def add_unknown_impression(store):
    now, ids = time.time(), tuple(f"unknown-{index}" for index in range(100))
    store.events.add_many([Event("flood", "impression", "bot", now - 60, ids, received_at=now)])


def test_unknown_ids_get_a_bounded_number_of_rows(store, deployment, monkeypatch):
    monkeypatch.setattr(unknown_articles, "MAX_UNKNOWN_ARTICLES", 5)
    store.articles.put_many([Article("a", "Stored", received_at=time.time())])
    serving_cache, updater = load_serving_cache(AppContext(deployment)), CounterUpdater(store)
    updater.refresh()
    add_unknown_impression(store)
    store.events.add_many([make_click("ann", "a")])
    for current_updater in updater, CounterUpdater(store):  # The second simulates a restart.
        current_updater.refresh()
        assert len(dict(store.counters.get_changes("", 1000).items)) == 1 + 5
        assert get_click_count(store) == 1
    serving_cache.update()
    counters = serving_cache.snapshot.catalogue.counters
    assert counters.array["user_count"].tolist() == [1]


def test_rejected_events_are_counted_once_their_article_arrives(store, monkeypatch):
    monkeypatch.setattr(unknown_articles, "MAX_UNKNOWN_ARTICLES", 5)
    add_unknown_impression(store)
    store.events.add_many([make_click("bot", "a")])
    updater = CounterUpdater(store)
    updater.refresh()
    assert get_click_count(store) == 0
    store.articles.put_many([Article("a", "Late", received_at=time.time())])
    CounterUpdater(store).refresh()  # The checkpoint has the rejected ids.
    assert get_click_count(store) == 1

"""Workers share the partitions, take over each other's, and help to build a generation."""

import time
from dataclasses import replace

import pytest

from indexer.factory import open_store
from indexer.repositories import partition_leases
from indexer.repositories.job_state import CHECKPOINTS, COPY_RATES, get_processing_lag
from indexer.repositories.partition_leases import PartitionLeases
from newsstand.data.partitions import make_partitions
from newsstand.settings import Settings
from newsstand.stories.index import SignatureIndex
from tests.support.small_dataset import (
    assert_equals_rebuild,
    get_latest_article_ids,
    get_newsroom,
    get_user_ids,
    make_article,
    make_click,
    populate_store,
    run_pending_jobs,
)
from workers.context import AppContext
from workers.jobs import build_states, process_changes
from workers.jobs.activate import build_derived_data
from workers.runners.job_runner import JobRunner
from workers.scheduling import BUILD_STATES


@pytest.fixture(autouse=True)
def renew_at_every_call(monkeypatch):
    monkeypatch.setattr(partition_leases, "RENEWAL_INTERVAL_SECONDS", 0)


@pytest.fixture
def context(tmp_path):
    """Four partitions, on the quicker store. The fault tests run them on a cluster."""
    context = populate_store(Settings(home=str(tmp_path)))
    return AppContext(context.settings, replace(context.store, partitions=make_partitions(4)))


def advance_clock(monkeypatch, seconds):
    monkeypatch.setattr(time, "time", lambda get_time=time.time: get_time() + seconds)


def rebalance(*leases):
    """Return each worker's partition numbers, once all have renewed twice."""
    for lease in leases * 2:
        lease.get_partitions()
    return [[partition.number for partition in lease.get_partitions()] for lease in leases]


def test_partitions_are_shared_and_taken_over(deployment, monkeypatch):
    store = replace(open_store(deployment), partitions=make_partitions(8))
    first, second, third = (PartitionLeases(store, name) for name in "abc")
    assert rebalance(first) == [list(range(8))]
    assert rebalance(second) == [[]]
    assert rebalance(first, second, third) == [[0, 1, 2], [4, 5, 6], [3, 7]]
    third.release()
    assert rebalance(first, second, third) == [[0, 1, 2, 3], [4, 5, 6, 7], []]
    advance_clock(monkeypatch, partition_leases.TTL_SECONDS)
    assert rebalance(second) == [list(range(8))]
    assert rebalance(first) == [[]]


def test_restarted_worker_does_not_wait_for_its_own_lease(tmp_path):
    store = replace(open_store(Settings(home=str(tmp_path))), partitions=make_partitions(2))
    old, new = PartitionLeases(store, "a"), PartitionLeases(store, "a")
    assert rebalance(old) == rebalance(new) == [[0, 1]]
    assert rebalance(old, new) == [[1], [0]]


def test_each_worker_updates_its_own_users_and_one_links_stories(context, monkeypatch):
    store, generation_id = context.store, context.model_registry.get_pointer().generation
    first, second = JobRunner(context, "first"), JobRunner(context, "second")
    assert rebalance(first.leases, second.leases) == [[0, 1], [2, 3]]
    title = f"{get_newsroom().articles[-1].title}!"
    store.articles.put_many([make_article("copy", template_index=-1, title=title, source="Wire")])
    store.events.add_many([make_click(user_id, "copy") for user_id in get_user_ids()])
    start_time, searches, search = time.time(), [], SignatureIndex.search
    monkeypatch.setattr(SignatureIndex, "search", lambda *args: searches.append(1) or search(*args))
    COPY_RATES.put(store, "articles", 0.5)

    for job in "sweep", "link_stories":
        second.run(job)
    users = store.users.load_states(generation_id, get_user_ids())
    assert {id for id, user in users.items() if user.pending_events} == {
        id for id in users if any(partition.has_user(id) for partition in store.partitions[:2])
    }
    assert get_processing_lag(store, generation_id) > time.time() - start_time
    assert not searches

    for job in "sweep", "link_stories":
        first.run(job)
    assert CHECKPOINTS.get(store, generation_id).caught_up_at > start_time
    assert store.articles.get_many(["copy"])["copy"].story_links.duplicate_ids
    assert (len(searches), COPY_RATES.get(store, "articles")) == (1, pytest.approx(0.5025))
    assert_equals_rebuild(context)


def test_paused_worker_does_not_move_a_cursor_back(context, monkeypatch):
    store, generation = context.store, context.model_registry.load_active()
    (article_id,), checkpoints = get_latest_article_ids(1), []

    def update_after_takeover(*arguments, may_defer):
        monkeypatch.undo()
        store.events.add_many([make_click(user_id, article_id) for user_id in get_user_ids()])
        run_pending_jobs(context)
        checkpoints.append(CHECKPOINTS.get(store, generation.id))
        return process_changes.update_users(*arguments, may_defer=may_defer)

    store.events.add_many([make_click("ann", article_id)])
    monkeypatch.setattr(process_changes, "update_users", update_after_takeover)
    process_changes.process_changes(store, generation)
    assert [CHECKPOINTS.get(store, generation.id)] == checkpoints


def test_workers_build_states_and_a_dead_workers_claim_expires(context, monkeypatch):
    generation, messages = context.model_registry.load_active(), []

    def run_workers(message):
        if message.startswith("Replaying"):
            messages.append(message)
        if len(messages) == 1:
            assert build_states._claim_partition(context.store, generation.id).number == 1
            JobRunner(context).run(BUILD_STATES)
            advance_clock(monkeypatch, 61)

    context.store.generations.drop(generation.id)
    build_derived_data(context, generation, {}, run_workers)
    assert [message[-6:] for message in messages] == ["1 of 4", "2 of 4"]
    assert_equals_rebuild(context)

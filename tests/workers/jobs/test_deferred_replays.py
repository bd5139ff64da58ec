"""Long replays are deferred, so that they delay no other user, and are then completed."""

import pytest

from indexer.repositories.job_state import get_processing_lag
from newsstand.timestamps import HOUR
from tests.support.serving import wait_until
from tests.support.small_dataset import (
    assert_equals_rebuild,
    get_latest_article_ids,
    get_user_state,
    make_article,
    make_click,
    run_pending_jobs,
)
from workers.jobs import encode_articles, process_changes, update_users
from workers.jobs.process_changes import has_backlog, process_backlog
from workers.runners import job_runner
from workers.runners.job_runner import JobRunner
from workers.scheduling import REPLAY


@pytest.fixture
def runner(context, monkeypatch):
    """A runner for which only the history of "heavy", who read "story", is too long to replay."""
    context.store.articles.put_many([make_article("story", template_index=1)])
    context.store.events.add_many(
        [make_click("heavy", id, HOUR) for id in ["story", *get_latest_article_ids(10)]]
        + [make_click("light", "story", HOUR)]
    )
    run_pending_jobs(context)
    monkeypatch.setattr(update_users, "MAX_INLINE_COST", 5)
    return JobRunner(context)


def get_active_id(context):
    return context.model_registry.get_pointer().generation


def get_packed_state(context, user_id):
    return context.store.users.load_states(get_active_id(context), [user_id])[user_id].state


def test_late_event_of_heavy_user_is_replayed_by_child_process(context, runner, monkeypatch):
    old_state, (article_id,) = get_packed_state(context, "heavy"), get_latest_article_ids(1)
    context.store.events.add_many(
        [make_click(user_id, article_id, 2 * HOUR) for user_id in ("heavy", "light", "new")]
    )
    runner.run("sweep")
    assert get_packed_state(context, "heavy") == old_state
    assert get_user_state(context, "light").profile.read_count == 2
    assert get_user_state(context, "new").profile.read_count == 1

    processes, start_process = [], job_runner.start_process
    monkeypatch.setattr(
        job_runner,
        "start_process",
        lambda *arguments: processes.append(start_process(*arguments)) or processes[-1],
    )
    try:
        for _ in range(2):
            runner.run(REPLAY)
        wait_until(lambda: not has_backlog(context.store, get_active_id(context)), 120)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert len(processes) == 1
    assert_equals_rebuild(context)


def test_correction_with_many_users_is_deferred_and_counts_as_lag(context, runner, monkeypatch):
    monkeypatch.setattr(encode_articles, "_MAX_INLINE_USERS", 1)
    runner.run("sweep")
    old_state = get_packed_state(context, "light")
    lag = get_processing_lag(context.store, get_active_id(context))
    context.store.articles.put_many([make_article("story", template_index=50)])
    context.store.events.add_many([make_click("new", "story")])
    runner.encode_articles(["story"])  # Celery's task
    runner.run("sweep")
    assert get_packed_state(context, "light") == old_state
    assert get_user_state(context, "new").profile.read_count == 1
    assert get_processing_lag(context.store, get_active_id(context)) > lag
    run_pending_jobs(context)
    assert not has_backlog(context.store, get_active_id(context))
    assert_equals_rebuild(context)


def test_deferral_during_the_last_backlog_batch_is_not_lost(context, runner, monkeypatch):
    def defer_late_click(age_seconds):
        context.store.events.add_many([make_click("heavy", "story", age_seconds)])
        runner.run("sweep")

    def update_then_defer(*arguments, may_defer):
        has_deferred = update_users.update_users(*arguments, may_defer=may_defer)
        if not may_defer:
            defer_late_click(3 * HOUR)
        return has_deferred

    defer_late_click(2 * HOUR)
    with monkeypatch.context() as patch:
        patch.setattr(process_changes, "update_users", update_then_defer)
        process_backlog(context.store, context.model_registry.load_active())
    run_pending_jobs(context)
    assert_equals_rebuild(context)


def test_replay_completes_while_its_user_keeps_clicking(context, runner, monkeypatch):
    context.store.articles.put_many([make_article("story", template_index=50)])
    runner.run("sweep")
    get_by_user = context.store.events.get_by_user

    def click_during_replay(user_ids):
        if "heavy" in user_ids:
            context.store.events.add_many([make_click("heavy", "story")])
            runner.run("sweep")
        return get_by_user(user_ids)

    with monkeypatch.context() as patch:
        patch.setattr(context.store.events, "get_by_user", click_during_replay)
        process_backlog(context.store, context.model_registry.load_active())
    run_pending_jobs(context)
    assert_equals_rebuild(context)

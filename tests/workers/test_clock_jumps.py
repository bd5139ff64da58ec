"""Jumps of the wall clock, simulated by replacing `time.time` in this process."""

import time

import pytest

from indexer.repositories.clock_history import update_clock_history
from indexer.repositories.job_state import get_processing_lag
from indexer.repositories.leases import LEASES, Lease, LeaseRecord
from indexer.repositories.training_data import load_interaction_log
from newsstand.counters.table import CounterTable
from newsstand.data.records import ServedList
from newsstand.timestamps import DAY, HOUR
from tests.support.commands import get_doctor_lines, run_command
from tests.support.small_dataset import make_article, make_click, run_pending_jobs
from workers.context import AppContext
from workers.jobs.apply_retention import apply_retention
from workers.jobs.update_counters import CounterUpdater
from workers.scheduling import EXPIRE, REFIT, RETRAIN, claim_if_due, record_run

YEAR = 365 * DAY


@pytest.fixture
def set_clock_offset(monkeypatch):
    get_real_time = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: get_real_time() + seconds)


@pytest.fixture
def context(deployment):
    """One article, one event and one served list, with retention periods of 3 days."""
    retention = {"event_days": 3, "served_days": 3, "send_days": 3}
    context = AppContext(
        deployment.with_overrides({"retention": retention, "reader": {"history_days": 3}})
    )
    context.store.articles.put_many([make_article("a")])
    context.store.events.add_many([make_click("ann", "a")])
    context.store.served_lists.add_many([ServedList("r", "ann", time.time(), ("a",), (0,))])
    return context


def get_user_ids(context):
    return {event.user_id for event in context.store.events.scan()}


def get_clock_problems(context):
    return [line for line in get_doctor_lines(context.settings).splitlines() if " clock " in line]


def test_forward_jump_deletes_nothing_and_retention_resumes_after_correction(
    context, set_clock_offset, caplog
):
    set_clock_offset(YEAR)  # Before the first retention run.
    assert "365 days" in get_clock_problems(context)[0]
    for _ in range(2):
        apply_retention(context)
    assert context.store.count_records() == (1, 1, 1)
    assert caplog.text.count("The clock moved") == 1
    assert get_clock_problems(context)

    set_clock_offset(0)
    context.store.events.add_many([make_click("old", "a", received_at=time.time() - 4 * DAY)])
    apply_retention(context)
    assert get_user_ids(context) == {"ann"}
    assert not get_clock_problems(context)


def test_retention_counts_elapsed_time_while_clock_stays_wrong(context, set_clock_offset):
    set_clock_offset(YEAR)
    apply_retention(context)
    for days in 0.9, 1.8, 2.7, 3.6:
        set_clock_offset(YEAR + days * DAY)
        apply_retention(context)
        assert get_user_ids(context) == ({"ann"} if days < 3 else set())
    assert not get_clock_problems(context)


def test_accepted_downtime_counts_toward_retention(context, set_clock_offset):
    set_clock_offset(YEAR)
    apply_retention(context)
    assert "it jumped" not in run_command(context.settings, "doctor", "--accept-clock").output
    apply_retention(context)
    assert context.store.count_records() == (1, 0, 0)


@pytest.mark.parametrize("receives_event", [False, True])
def test_backward_jump_loses_no_event(context, set_clock_offset, receives_event):
    apply_retention(context)
    set_clock_offset(-YEAR)
    apply_retention(context)
    assert "set back" in get_clock_problems(context)[0]
    if receives_event:
        context.store.events.add_many([make_click("bob", "a")])
    set_clock_offset(0)
    apply_retention(context)
    assert get_user_ids(context) == ({"ann", "bob"} if receives_event else {"ann"})
    assert bool(update_clock_history(context.store, DAY, print).gaps) == receives_event


def test_jobs_and_leases_resume_after_correction(context, set_clock_offset):
    store, settings, counter_updater = (
        context.store,
        context.settings,
        CounterUpdater(context.store),
    )
    set_clock_offset(YEAR)
    record_run(store, RETRAIN, REFIT, EXPIRE)
    LEASES.put(store, "job", LeaseRecord("dead", time.time() + 20))
    store.events.add_many([make_click("future", "a")])
    run_pending_jobs(context)
    counter_updater.refresh()

    set_clock_offset(0)
    assert get_processing_lag(store, context.model_registry.get_pointer().generation) > HOUR
    run_pending_jobs(context)
    assert get_processing_lag(store, context.model_registry.get_pointer().generation) < HOUR
    for job in RETRAIN, REFIT, EXPIRE:
        assert [claim_if_due(store, settings, job) for _ in range(2)] == [True, False]
    assert not Lease(store, "job").is_held()
    with Lease(store, "job") as lease:
        assert lease.is_held()
    assert set(load_interaction_log(store, settings).events_by_user) == {"ann"}
    for _ in range(2):
        counter_updater.refresh()
    counters = CounterTable()
    counters.load(store.counters.get_many(["a"]))
    assert counters.array["as_of"][0] <= time.time()
    assert "events are dated up to" in get_doctor_lines(settings, "warning")

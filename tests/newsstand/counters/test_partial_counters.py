"""Counters add up across partitions, resume from their state, and remove users."""

import random

import msgspec
import numpy as np
import pytest

from newsstand.counters import unknown_articles
from newsstand.counters.aggregator import CounterAggregator
from newsstand.counters.partial_counters import sum_partials
from newsstand.counters.table import COUNTER_DTYPE, compute_decayed_counts
from newsstand.data.partitions import compute_user_hash, make_partitions
from newsstand.data.records import Event
from newsstand.timestamps import DAY

NOW = 1_700_000_000.0


def make_events(user_count, event_count=4000, days=1.9):
    rng, events = random.Random(user_count), []
    for index in range(event_count):
        type = rng.choice(["impression", "click", "view"])
        ids = tuple(map(str, rng.sample(range(25), 5 if type == "impression" else 1)))
        time = NOW - days * DAY * (1 - index / event_count)
        events.append(Event(str(index), type, f"user-{rng.randrange(user_count)}", time, ids))
    return events


def aggregate(events, **options):
    aggregator = CounterAggregator(**options)
    aggregator.add_events(events)
    return aggregator


def get_rows(aggregator, partition_count=1):
    aggregator.mark_changed(aggregator.article_ids)
    return next(aggregator.iter_changed_rows(partition_count), {})


def assert_same_rows(actual, expected, fields=COUNTER_DTYPE.names):
    assert actual.keys() == expected.keys()
    size = COUNTER_DTYPE.itemsize
    tables = [
        np.frombuffer(b"".join(rows[id][:size] for id in expected), COUNTER_DTYPE)
        for rows in (actual, expected)
    ]
    np.testing.assert_allclose(*(compute_decayed_counts(table, NOW) for table in tables), atol=1e-9)
    for field in set(fields) - {"counts"}:
        np.testing.assert_allclose(tables[0][field], tables[1][field], rtol=1e-12, err_msg=field)


@pytest.mark.parametrize("user_count", [6, 300, 3000])
def test_sum_of_partitions_equals_one_aggregator(user_count):
    """With 6 users, the site has 20 visits long before any partition has."""
    surge = [Event(f"surge-{n}", "click", f"new-{n}", NOW + n / 1000, ("0",)) for n in range(400)]
    events, terms = make_events(user_count) + surge, {}

    def scan_events(since, until):
        return (event for event in events if since <= event.time < until)

    for partition in make_partitions(8):
        own_events = (event for event in events if partition.has_user(event.user_id))
        for id, row in get_rows(aggregate(own_events, scan_events=scan_events), 8).items():
            terms.setdefault(id, []).append(row)
    actual, expected, size = (
        sum_partials(terms),
        get_rows(aggregate(events)),
        COUNTER_DTYPE.itemsize,
    )
    assert_same_rows(actual, expected)
    assert all(actual[id][size:] == row[size:] for id, row in expected.items())


def test_resumed_aggregator_equals_an_uninterrupted_one():
    inactive = Event("old", "click", "user-1", NOW - 9 * DAY, ("inactive",))
    events, resumed = make_events(300), CounterAggregator()
    resumed.load_state(aggregate([inactive, *events[:3000]]).get_state(events[3000].time))
    assert not list(resumed.iter_changed_rows())
    resumed.add_events(events[2900:])
    assert get_rows(resumed) == get_rows(aggregate(events))


def test_state_does_not_grow_with_the_length_of_the_log():
    short_size, long_size = (
        len(msgspec.msgpack.encode(aggregate(make_events(300, 500 * days, days)).get_state(NOW)))
        for days in (6, 60)
    )
    assert long_size < 1.1 * short_size


def test_removed_user_is_subtracted_and_absent_from_the_state():
    events, user_hash = make_events(30, 1500), compute_user_hash("user-7")
    others = aggregate(event for event in events if event.user_id != "user-7")
    aggregator = aggregate(events)
    aggregator.remove_user(user_hash, NOW)
    assert_same_rows(get_rows(aggregator), get_rows(others), fields=["user_count"])
    state, expected_state = aggregator.get_state(NOW), others.get_state(NOW)
    assert len(state.last_interactions) == len(expected_state.last_interactions)
    assert user_hash.to_bytes(8, "little")[1:] not in msgspec.msgpack.encode(state)
    actual_samples, expected_samples = (
        counters.get_impression_samples(np.array([counters.get_or_add_row("0")]))[0].tobytes()
        for counters in (aggregator, others)
    )
    assert actual_samples == expected_samples


def test_removal_keeps_later_events():
    clicks = [Event(id, "click", "ann", NOW + offset, (id,)) for id, offset in (("a", 0), ("b", 2))]
    aggregator = aggregate(clicks)
    aggregator.remove_user(compute_user_hash("ann"), NOW + 1)
    assert aggregator.array["user_count"][:2].tolist() == [0, 1]


def test_unknown_ids_that_expire_or_are_stored_leave_the_limit(monkeypatch):
    monkeypatch.setattr(unknown_articles, "MAX_UNKNOWN_ARTICLES", 2)
    first = aggregate(
        [Event(id, "view", "ann", time, (id,)) for id, time in (("a", NOW - 8 * DAY), ("b", NOW))],
        find_stored_ids=lambda ids: [],
    )
    resumed = CounterAggregator(lambda ids: {"b"} & set(ids))
    resumed.load_state(first.get_state(NOW))
    resumed.add_events([Event("list", "impression", "ann", NOW, ("c", "d", "e"))])
    assert list(get_rows(resumed)) == ["b", "c", "d"]

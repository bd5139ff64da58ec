import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsstand.counters import last_interactions
from newsstand.counters.aggregator import CounterAggregator
from newsstand.counters.impression_samples import (
    SAMPLES_PER_ARTICLE,
    estimate_overlap,
)
from newsstand.counters.table import (
    CLICKS,
    DECAY_TIME_CONSTANTS,
    HOURLY_SCALE_INDEX,
    IMPRESSIONS,
    READS,
    CounterTable,
    compute_decayed_counts,
)
from newsstand.data.records import Event, hash_article_id

NOW = 1_000_000.0


def make_event(type, user_id, age, *article_ids, **fields):
    return Event(f"{type}{user_id}{age}", type, user_id, NOW - age, article_ids, **fields)


def get_counts(table, id):
    row = table.get_or_add_row(id)
    return compute_decayed_counts(table.array, NOW)[row]


def aggregate_batches(*batches):
    aggregator = CounterAggregator()
    for batch in batches:
        aggregator.add_events(batch)
    return aggregator


event_strategy = st.builds(
    make_event,
    st.sampled_from(["view", "click", "impression"]),
    st.sampled_from("uvw"),
    st.integers(0, 90_000),
    st.sampled_from("ab"),
)


@given(st.lists(st.lists(event_strategy, max_size=6), max_size=5))
def test_each_user_counts_once_at_latest_timestamp_in_any_event_order(batches):
    aggregator, events = (
        aggregate_batches(*batches, *batches),
        [event for batch in batches for event in batch],
    )
    event_types_by_counter = {
        IMPRESSIONS: ["impression"],
        CLICKS: ["click"],
        READS: ["view", "click"],
    }
    for counter_type, event_types in event_types_by_counter.items():
        matching_events = [
            event for event in events if event.type in event_types and event.article_ids == ("a",)
        ]
        last_times = {
            event.user_id: event.time
            for event in sorted(matching_events, key=lambda event: event.time)
        }
        expected = [
            sum(np.exp((time - NOW) / scale) for time in last_times.values())
            for scale in DECAY_TIME_CONSTANTS.values()
        ]
        np.testing.assert_allclose(get_counts(aggregator, "a")[counter_type], expected, atol=1e-9)


def test_repeated_clicks_by_one_user_count_once():
    aggregator = aggregate_batches(
        [make_event("click", "u", age, "a") for age in range(500, -1, -1)]
    )
    assert get_counts(aggregator, "a")[CLICKS, HOURLY_SCALE_INDEX] == pytest.approx(1)


def test_backfilled_events_and_dislikes_are_not_counted():
    aggregator = aggregate_batches(
        [make_event("view", "u", 1, "a", backfill=True), make_event("dislike", "v", 1, "a")]
    )
    assert not get_counts(aggregator, "a").any()


def test_packed_counters_and_covisitation_round_trip():
    reads = [("u", 30, "a"), ("u", 20, "b"), ("v", 15, "a"), ("v", 12, "c"), ("v", 10, "b")]
    aggregator, replica = (
        aggregate_batches([make_event("click", *read) for read in reads]),
        CounterTable(),
    )
    replica.load(*aggregator.iter_changed_rows())
    np.testing.assert_array_equal(get_counts(replica, "b"), get_counts(aggregator, "b"))
    row = replica.array[replica.get_or_add_row("a")]
    assert row["covisited_keys"][:2].tolist() == [hash_article_id("b"), hash_article_id("c")]
    assert row["covisitation_counts"][:3].tolist() == [2, 1, 0]
    assert not list(aggregator.iter_changed_rows())


def test_impression_samples_hold_latest_users_in_any_event_order():
    events = [
        make_event("impression", f"u{age}", age, "a", "b", f"other{age}") for age in range(1, 400)
    ]
    events += [make_event("impression", "u1", 0.9, "a", "c"), make_event("click", "u2", 1, "a")]
    aggregator, replica = aggregate_batches(events[::-1]), CounterTable()
    (earlier_packed,), (packed,) = (
        aggregate_batches(events[:9]).iter_changed_rows(),
        aggregate_batches(events).iter_changed_rows(),
    )
    replica.load(earlier_packed)
    replica.track_impression_samples(["a", "unknown"], lambda _: earlier_packed)
    replica.load(packed)
    rows = np.array([replica.get_or_add_row(id) for id in "ab"])
    tracked, counts = replica.get_impression_samples(rows)
    assert counts.tolist() == [len(tracked), 0]
    expected, _ = aggregator.get_impression_samples(np.array([aggregator.get_or_add_row("a")]))
    assert tracked.tobytes() == expected.tobytes()

    samples = tracked[::-1]
    assert (NOW - samples["time"]).round(1).tolist() == [0.9, *range(2, SAMPLES_PER_ARTICLE + 1)]
    assert np.flatnonzero(samples["clicked"]).tolist() == [1]
    overlaps = estimate_overlap(samples, np.array([hash_article_id(id) for id in "abz"]))
    assert overlaps[:3].round().tolist() == [1, 2, 2]


def test_unacknowledged_changed_rows_are_yielded_again():
    aggregator = aggregate_batches([make_event("click", "u", 1, "a")])
    assert (
        next(aggregator.iter_changed_rows()).keys()
        == next(aggregator.iter_changed_rows()).keys()
        == {"a"}
    )


def test_full_interaction_table_evicts_oldest_and_preserves_counts(monkeypatch):
    monkeypatch.setattr(last_interactions, "MAX_INTERACTIONS", 100)
    views = [make_event("view", f"u{age}", age / 100, "a") for age in range(2000, 0, -1)]
    aggregator = aggregate_batches(
        *(views[start : start + 10] for start in range(0, len(views), 10))
    )
    aggregator.add_events(views[-100:])
    assert aggregator.array["user_count"][aggregator.get_or_add_row("a")] == len(views)
    aggregator.add_events(views[:1])
    assert aggregator.array["user_count"][aggregator.get_or_add_row("a")] == len(views) + 1

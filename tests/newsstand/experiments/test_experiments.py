import math
from collections import Counter
from operator import attrgetter

import numpy as np
import pytest
from more_itertools import consume, map_reduce

from newsstand.data.records import Event, event_sort_key
from newsstand.errors import InvalidInputError
from newsstand.experiments.assignment import parse_experiment
from newsstand.experiments.lift import METRICS, estimate_lift
from newsstand.experiments.report import compute_report
from newsstand.experiments.sessions import sessionize
from newsstand.experiments.surfaces import SURFACE_METRICS, SurfaceCounter
from newsstand.experiments.traffic import count_traffic
from newsstand.timestamps import DAY, HOUR, MINUTE

START = 1_800_000_000.0
# The ids are hashed, so changing the prefix changes every variant assignment.
USER_IDS = [f"reader-{index}" for index in range(20_000)]


def make_experiment(*percents, seed=0):
    variants = [{"name": f"v{index}", "percent": percent} for index, percent in enumerate(percents)]
    return parse_experiment("test", variants).to_record(START, seed)


def make_impression(seconds, articles="ab", request_id="r", user_id="ann"):
    return Event(f"i{seconds}", "impression", user_id, START + seconds, tuple(articles), request_id)


def make_read(seconds, article="a", dwell=None, type="click", user_id="ann"):
    return Event(f"c{seconds}", type, user_id, START + seconds, (article,), dwell_seconds=dwell)


def summarize_sessions(*events):
    return [
        (session.end - session.start, len(session.click_times), session.displayed_count)
        for session in sessionize(events)
    ]


def simulate_events(seed, user_count=400, get_ctr_multiplier=lambda user_id: 1):
    """Users have widely varying rates, so that one user's sessions are correlated."""
    rng, events = np.random.default_rng(seed), []
    for user_id in USER_IDS[:user_count]:
        ctr, dwell_seconds = rng.beta(1, 9) * get_ctr_multiplier(user_id), rng.uniform(10, 100)
        for hour in rng.choice(48, min(1 + rng.poisson(rng.gamma(1, 4)), 48), False):
            events.append(make_impression(hour * HOUR, "abcdefgh", user_id=user_id))
            for position in np.flatnonzero(rng.random(8) < ctr):
                click_seconds = hour * HOUR + position + 1
                events.append(
                    make_read(click_seconds, "abcdefgh"[position], dwell_seconds, user_id=user_id)
                )
    return sorted(events, key=event_sort_key)


def test_metrics_per_day_are_not_extrapolated_from_part_of_a_day():
    events = [make_impression(1, user_id=user_id) for user_id in USER_IDS[:9]]
    report = compute_report(make_experiment(50, 50), events, START, START + 30)
    for results in report.segments["all"], report.days[0].results:
        assert [result.metrics["sessions"].value for result in results] == [1, 1]


def test_assignment_follows_percentages_and_leaves_remainder_unassigned():
    experiment = make_experiment(1, 60, 19)
    counts = Counter(getattr(experiment.get_variant(user_id), "name", None) for user_id in USER_IDS)
    fractions = {name: count / len(USER_IDS) for name, count in counts.items()}
    assert fractions == pytest.approx({"v0": 0.01, "v1": 0.6, "v2": 0.19, None: 0.2}, rel=0.12)


def test_assignment_is_deterministic_per_seed_and_independent_across_seeds():
    first, same_seed, other_seed = (make_experiment(50, 50, seed=seed) for seed in (1, 1, 2))
    assert all(first.get_variant(id) == same_seed.get_variant(id) for id in USER_IDS)
    agreement_rate = np.mean(
        [first.get_variant(id) == other_seed.get_variant(id) for id in USER_IDS]
    )
    assert agreement_rate == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("name", "second_variant", "expected_message"),
    [
        ("x", {"name": "b", "percent": 51}, "add up to 101"),
        ("x", {"name": "a", "percent": 5}, "must be unique"),
        ("x", {"name": "b", "percent": "nan"}, "percent"),
        ("x", {"name": "b", "percent": 5, "ranking": "best"}, "ranking"),
        ("x", {"name": "b", "percent": 5, "modle": "gru"}, "modle"),
        ("x", {"name": "=SUM(A1)", "percent": 5}, "begins with a letter"),
        ("-x", {"name": "b", "percent": 5}, "begins with a letter"),
        ("x\n", {"name": "b", "percent": 5}, "begins with a letter"),
    ],
)
def test_invalid_experiment_is_rejected(name, second_variant, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        parse_experiment(name, [{"name": "a", "percent": 50}, second_variant]).to_record(START, 0)


def test_session_ends_after_gap_over_ten_minutes():
    assert summarize_sessions(
        make_impression(0), make_impression(600, "c"), make_impression(1201, "d")
    ) == [(600, 0, 3), (0, 0, 1)]


def test_dwell_time_from_click_or_later_view_extends_session():
    next_impression = make_impression(20 * MINUTE, "c")
    assert summarize_sessions(make_impression(0), make_read(10, dwell=900), next_impression) == [
        (1200, 1, 3)
    ]
    assert summarize_sessions(
        make_impression(0), make_read(10), make_read(910, dwell=900, type="view"), next_impression
    ) == [(1200, 1, 3)]


def test_session_awaiting_dwell_time_is_not_evicted_by_other_users():
    other_users_events = [
        make_impression(minute * MINUTE, user_id=f"other{minute}") for minute in range(1, 29)
    ]
    events = [
        make_impression(0),
        make_read(10),
        *other_users_events,
        make_read(29 * MINUTE, dwell=1700, type="view"),
    ]
    assert [
        session.end - session.start for session in sessionize(events) if session.user_id == "ann"
    ] == [1710]


def test_view_without_click_neither_opens_nor_extends_session():
    assert summarize_sessions(make_read(0, dwell=50, type="view")) == []
    assert summarize_sessions(make_impression(0), make_read(5, "z", dwell=50, type="view")) == [
        (0, 0, 2)
    ]


def test_duplicates_count_once_and_click_implies_display():
    events = (
        make_impression(0, "ab"),
        make_impression(1, "bc"),
        make_impression(2, "a", "next"),
        make_read(3),
        make_read(4),
        make_read(5, "z"),
    )
    assert summarize_sessions(*events) == [(5, 2, 5)]


def test_dwell_time_is_capped_at_thirty_minutes():
    assert summarize_sessions(make_read(0, dwell=DAY)) == [(30 * MINUTE, 1, 1)]


def test_traffic_is_aggregated_by_hour():
    events = [
        make_impression(0),
        make_read(5),
        make_impression(2 * HOUR, user_id="bo"),
        make_read(9000, type="view", user_id="cy"),
    ]
    traffic = count_traffic(events, START, 3)
    assert [(hour.sessions, hour.ctr) for hour in traffic.hours] == [(1, 0.5), (0, None), (1, 0)]
    assert (traffic.user_count, traffic.event_count, traffic.total.ctr) == (3, 4, 0.25)


def test_confidence_interval_matches_user_level_bootstrap():
    rng = np.random.default_rng(0)
    displayed = rng.integers(5, 200, (2, 500))
    clicks = rng.binomial(displayed, rng.beta(1, 9, (2, 500)))
    samples = np.zeros((2, 500, 5))
    samples[..., METRICS["ctr"].numerator] = clicks
    samples[..., METRICS["ctr"].denominator] = displayed
    bootstrap_indices = rng.integers(500, size=(2, 4000, 500))
    ctrs = [
        clicks[arm][bootstrap_indices[arm]].sum(1) / displayed[arm][bootstrap_indices[arm]].sum(1)
        for arm in (0, 1)
    ]
    expected = np.quantile(ctrs[1] / ctrs[0] - 1, [0.025, 0.975])
    estimate = estimate_lift(METRICS["ctr"], samples[1], samples[0])
    assert estimate.interval == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("control_percent", [50, 20])
def test_aa_false_positive_rate_is_about_five_percent(control_percent):
    events, false_positives = simulate_events(control_percent), Counter()
    for seed in range(200):
        report = compute_report(
            make_experiment(control_percent, 100 - control_percent, seed=seed),
            events,
            START,
            START + 2 * DAY,
        )
        false_positives.update(
            name
            for name, estimate in report.segments["all"][1].metrics.items()
            if estimate.is_significant
        )
        false_positives["srm"] += report.has_sample_ratio_mismatch
    assert all(3 <= false_positives[name] <= 19 for name in METRICS), false_positives
    assert false_positives["srm"] <= 2


@pytest.mark.parametrize("control_fraction", [0.5, 0.2])
def test_surface_aa_false_positive_rate_is_about_five_percent(control_fraction):
    events = simulate_events(1, 1500)
    # Conversions cluster in the users who click most.
    events += [
        Event("sale", "conversion", event.user_id, event.time, ())
        for event in events
        if event.type == "click" and event.article_ids == ("a",)
    ]
    events.sort(key=event_sort_key)
    counter, histories = SurfaceCounter(), map_reduce(events, attrgetter("user_id"))
    consume(counter.count_and_yield(events))
    counter.add_conversion_credits(lambda ids: {id: histories[id] for id in ids}, START, math.inf)
    sample = counter.build_sample()
    masks = np.random.default_rng(0).random((600, len(sample))) < control_fraction
    for metric in SURFACE_METRICS.values():
        estimates = [estimate_lift(metric, sample[~mask], sample[mask]) for mask in masks]
        assert 0.025 < np.mean([estimate.is_significant for estimate in estimates]) < 0.075


def test_simulated_lift_is_recovered():
    experiment = make_experiment(50, 50)
    events = simulate_events(
        0, 6000, lambda id: 1.25 if experiment.get_variant(id).name == "v1" else 1
    )
    report = compute_report(experiment, events, START, START + 2 * DAY)
    metrics = report.segments["all"][1].metrics
    for name in "ctr", "clicks":
        assert 0.1 < metrics[name].low < 0.25 < metrics[name].high < 0.4
    assert not metrics["sessions"].is_significant
    assert all(day.results[1].metrics["ctr"].is_significant for day in report.days)


def test_missing_users_of_one_variant_flag_sample_ratio_mismatch():
    experiment = make_experiment(50, 50)
    dropped_ids = {id for id in USER_IDS[::4] if experiment.get_variant(id).name == "v1"}
    events = [make_impression(0, user_id=id) for id in USER_IDS[:3000]]
    assert not compute_report(experiment, events, START, START + DAY).has_sample_ratio_mismatch
    retained_events = [event for event in events if event.user_id not in dropped_ids]
    assert compute_report(experiment, retained_events, START, START + DAY).has_sample_ratio_mismatch


def test_empty_log_has_no_metric_values():
    report = compute_report(make_experiment(50, 50), [], START, START + 1.5 * DAY)
    assert [result.metrics["ctr"].value for result in report.segments["all"]] == [None, None]
    assert (len(report.days), report.has_sample_ratio_mismatch) == (2, False)

import csv
import time
from itertools import count

import pytest
from msgspec import structs

from indexer.repositories import experiments
from indexer.repositories.experiments import (
    EXPERIMENTS,
    assign_variant,
    build_experiment_report,
    start_experiment,
    stop_experiment,
)
from newsstand.data.records import Event
from newsstand.errors import ConflictError, InvalidInputError, NotFoundError
from newsstand.experiments.assignment import ExperimentInput, VariantInput, get_paper_variants
from newsstand.experiments.tables import build_lift_table, render_report_csv
from newsstand.timestamps import DAY, HOUR

EXPERIMENT_INPUT = ExperimentInput(
    "first", [VariantInput("hot", 45, ranking="trending"), VariantInput("usual", 45)]
)
START = float(int(time.time())) - 3 * DAY
EXPERIMENT = structs.replace(EXPERIMENT_INPUT.to_record(START, seed=7), stopped_at=START + 2 * DAY)


def make_events():
    """Two users in each variant, one user with only views, and one unassigned user."""

    def iter_user_ids(name):
        ids = (f"reader-{index}" for index in count())
        return (id for id in ids if getattr(EXPERIMENT.get_variant(id), "name", None) == name)

    hot, usual = iter_user_ids("hot"), iter_user_ids("usual")
    heavy, new, medium, light, viewer = next(hot), next(hot), next(usual), next(usual), next(usual)
    rows = [
        *((heavy, -day * DAY + HOUR, "view", "z", None) for day in range(1, 7)),
        *((medium, -day * DAY + HOUR, "click", "z", None) for day in (2, 7)),
        (light, -20 * DAY, "view", "z", None),
        # hot: sessions of 60, 0 and 40 s; 2 clicks of 10 displayed.
        (heavy, 100, "impression", "abcd", None),
        (heavy, 110, "click", "a", 50),
        (heavy, DAY + 100, "impression", "efgh", None),
        (new, 200, "impression", "ab", None),
        (new, 210, "click", "b", 30),
        # usual: sessions of 200 and 100 s; 3 clicks of 6 displayed.
        (medium, 300, "impression", "abc", None),
        (medium, 310, "click", "a", None),
        (medium, 400, "view", "a", 90),
        (medium, 410, "click", "b", 90),
        (light, DAY + 500, "impression", "abc", None),
        (light, DAY + 520, "click", "c", 80),
        (viewer, 600, "view", "a", 500),
        (next(iter_user_ids(None)), 700, "click", "a", 500),
        (light, 2 * DAY + 1, "click", "a", 500),
    ]
    return [
        Event(str(index), type, user_id, START + offset, tuple(ids), "", dwell, received_at=START)
        for index, (user_id, offset, type, ids, dwell) in enumerate(rows)
    ]


def get_metric_values(result):
    return {name: estimate.value for name, estimate in result.metrics.items()}


def test_report_metrics_equal_expected_values(store, settings):
    store.events.add_many(make_events())
    report = build_experiment_report(store, settings, EXPERIMENT)

    hot, usual = report.segments["all"]
    assert get_metric_values(hot) == pytest.approx(
        {"total_duration": 25, "sessions": 0.75, "duration": 100 / 3, "clicks": 2 / 3, "ctr": 0.2}
    )
    assert get_metric_values(usual) == pytest.approx(
        {"total_duration": 75, "sessions": 0.5, "duration": 150, "clicks": 1.5, "ctr": 0.5}
    )
    assert {name: estimate.lift for name, estimate in usual.metrics.items()} == pytest.approx(
        {"total_duration": 2, "sessions": -1 / 3, "duration": 3.5, "clicks": 1.25, "ctr": 1.5}
    )
    assert usual.metrics["ctr"].interval is None
    assert {
        name: [result.user_count for result in pair] for name, pair in report.segments.items()
    } == {
        "all": [2, 2],
        "heavy": [1, 0],
        "medium": [0, 1],
        "light": [0, 1],
        "no_history": [1, 0],
    }
    ctrs = [get_metric_values(result)["ctr"] for day in report.days for result in day.results]
    assert ctrs == pytest.approx([2 / 6, 2 / 3, 0, 1 / 3])
    assert report.days[0].segment_fractions == {
        "hot": {"heavy": 0.5, "medium": 0, "light": 0.5},
        "usual": {"heavy": 0, "medium": 1, "light": 0},
    }
    assert build_lift_table(report, 1)[-2][:4] == ["CTR", "20.00%", "50.00%", "+150.0%"]
    rows = list(csv.DictReader(render_report_csv(report).splitlines()))
    assert len(rows) == (5 + 2) * 2 * 5 + 2 * 2 * 3  # Segments and days, then surfaces.
    assert [rows[9][name] for name in ("variant", "metric", "lift")] == ["usual", "ctr", "1.5"]

    second_day = build_experiment_report(store, settings, EXPERIMENT, from_day=2)
    assert [get_metric_values(result)["duration"] for result in second_day.segments["all"]] == [
        0,
        100,
    ]
    with pytest.raises(InvalidInputError, match="from 1 to 2"):
        build_experiment_report(store, settings, EXPERIMENT, from_day=3)


def test_final_report_is_retained_after_events_expire(store, settings):
    store.events.add_many(make_events())
    short_retention = settings.with_overrides({"retention": {"event_days": 0.5}})
    with pytest.raises(ConflictError, match="retention"):
        build_experiment_report(store, short_retention, EXPERIMENT)
    report = build_experiment_report(store, settings, EXPERIMENT)
    store.events.delete_expired(time.time())
    assert build_experiment_report(store, short_retention, EXPERIMENT) == report


def test_only_one_experiment_runs_and_stopping_ends_assignment(store):
    started = start_experiment(store, EXPERIMENT_INPUT)
    running = EXPERIMENTS.get_many(store)
    assignments = {assign_variant(running, f"reader-{index}") for index in range(300)}
    assert assignments == {
        None,
        *(("first", variant.name, variant.policy) for variant in started.variants),
    }
    assert assign_variant(running, "") is None
    second = structs.replace(EXPERIMENT_INPUT, name="second")
    with pytest.raises(ConflictError, match="stop it first"):
        start_experiment(store, second)

    ended = stop_experiment(store)
    assert not any(
        assign_variant(EXPERIMENTS.get_many(store), f"reader-{index}") for index in range(20)
    )
    with pytest.raises(ConflictError, match="has run already"):
        start_experiment(store, EXPERIMENT_INPUT)
    start_experiment(store, second)
    assert stop_experiment(store, "first") == ended
    with pytest.raises(NotFoundError):
        stop_experiment(store, "third")
    listed = [
        (experiment.name, experiment.stopped_at)
        for experiment in experiments.list_experiments(store)
    ]
    assert listed == [("second", None), ("first", ended.stopped_at)]


def test_variant_with_missing_model_is_rejected(store):
    with pytest.raises(InvalidInputError, match="no 'bow'"):
        start_experiment(store, ExperimentInput("paper", get_paper_variants()))

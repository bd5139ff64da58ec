import csv
from operator import attrgetter

import msgspec
import pytest
from more_itertools import map_reduce

from newsstand.data.impressions import build_impressions
from newsstand.data.records import Event, ServedList, event_sort_key
from newsstand.experiments.assignment import parse_experiment
from newsstand.experiments.report import ExperimentReport, compute_report
from newsstand.experiments.surfaces import (
    MAX_REPORTED_SURFACES,
    SurfaceCounts,
    compute_surface_report,
)
from newsstand.experiments.tables import build_surface_table, render_report_csv
from newsstand.timestamps import DAY, HOUR

START = 1_800_000_000.0
END = START + 2 * DAY
EXPERIMENT = parse_experiment(
    "test", [{"name": "old", "percent": 50}, {"name": "new", "percent": 50}]
).to_record(START, 0)


def make_event(type, seconds, articles="", request_id="", user_id="ann", dwell_seconds=None):
    # A conversion's id sorts before that of a click with the same time.
    id = f"{type != 'conversion'}/{type}/{user_id}/{seconds}"
    return Event(id, type, user_id, START + seconds, tuple(articles), request_id, dwell_seconds)


def split_log(events):
    """Return the period's events, and a loader of whole histories."""
    events = sorted(events, key=event_sort_key)
    histories = map_reduce(events, attrgetter("user_id"))
    return (
        [event for event in events if START <= event.time < END],
        lambda user_ids: {id: histories[id] for id in user_ids},
    )


def compute_site_report(events, sends=()):
    period_events, load_histories = split_log(events)
    return compute_surface_report(period_events, sends, load_histories, START, END)


def test_report_equals_a_hand_computed_case():
    send = ServedList("send-1~weekly", "bob", START, tuple("vwxyz"), tuple(range(5)))
    report = compute_site_report(
        [
            make_event("view", -8 * DAY, "o"),  # Outside the attribution window.
            make_event("view", -6 * DAY, "p"),
            make_event("impression", 0, "abc", "1~home"),
            make_event("impression", 5, "cd", "1~home"),
            make_event("click", 10, "a", "1~home"),
            make_event("click", 11, "a", "1~home"),
            make_event("view", 70, "a", dwell_seconds=60),
            make_event("impression", 71, "ef", "2~next"),
            make_event("click", 72, "e", "2~next", dwell_seconds=9999),
            make_event("click", 80, "b", "1~home", dwell_seconds=20),
            make_event("conversion", 80),
            make_event("view", 90, "q"),  # After the conversion.
            make_event("impression", DAY, "vw", send.request_id, "bob"),
            make_event("click", DAY + 1, "v", send.request_id, "bob"),
            make_event("conversion", DAY + HOUR, "z", user_id="bob"),
            make_event("conversion", 0, "a", "3~home", "cy"),
            make_event("conversion", 0, user_id="di"),
        ],
        [send, send],
    )
    assert report.surfaces == {
        "home": SurfaceCounts(2, 4, 2, 0.5, 2, 40, 1.5),
        "next": SurfaceCounts(1, 2, 1, 0.5, 1, 1800, 0.25),
        "weekly": SurfaceCounts(1, 5, 1, 0.2, 1, None, 1),
        "(none)": SurfaceCounts(2, 0, 0, None, 1, None, 1.25),
    }
    assert report.all_surfaces == SurfaceCounts(4, 11, 4, 4 / 11, 5, 1880 / 3, 4)
    assert report.article_conversions == {"a": 1.25, "v": 1, "b": 0.25, "e": 0.25, "p": 0.25}


def test_excess_surfaces_are_merged_without_displacing_a_later_popular_one():
    events = [make_event("click", index, "a", f"r~junk{index}", "bot") for index in range(500)]
    events += [make_event("click", HOUR, "a", "r~home", user_id) for user_id in ("ann", "bob")]
    surfaces = compute_site_report([*events, make_event("click", 0, "a", "r~\x1b[2J")]).surfaces
    assert len(surfaces) == MAX_REPORTED_SURFACES + 1
    first_name, *_, last_name = surfaces
    assert (first_name, last_name) == ("home", "(other)")
    assert "\x1b[2J" not in surfaces
    assert sum(counts.clicks for counts in surfaces.values()) == 503


def test_experiment_finds_a_lift_only_on_the_affected_surface():
    events, user_ids = [], [f"user-{index}" for index in range(600)]
    user_ids.sort(key=lambda user_id: EXPERIMENT.get_variant(user_id).name)
    for index, user_id in enumerate(user_ids):
        is_treated = EXPERIMENT.get_variant(user_id).name == "new"
        for offset, surface, period in (0, "=top", 4), (10, "next", 2 if is_treated else 4):
            events.append(make_event("impression", offset, "ab", f"r~{surface}", user_id))
            if index % period == 0:
                events.append(make_event("click", offset + 1, surface[0], f"r~{surface}", user_id))
        if index % 2 == 0:
            events.append(make_event("conversion", 20, user_id=user_id))
    period_events, load_histories = split_log(events)
    report = compute_report(EXPERIMENT, period_events, START, END, (), load_histories)

    assert not report.surfaces["=top"][1].metrics["ctr"].is_significant
    for name in "ctr", "conversions":
        assert report.surfaces["next"][1].metrics[name].low > 0.3
    credits = [result.conversions for results in report.surfaces.values() for result in results]
    assert sum(credits) == pytest.approx(300)
    assert [row[0] for row in build_surface_table(report, 1)[1:10:3]] == ["(all)", "=top", "next"]
    rows = csv.DictReader(render_report_csv(report).splitlines())
    assert sum(row["segment"] == "surface:=top" for row in rows) == 6


def test_report_stored_without_surfaces_still_opens():
    stored = msgspec.to_builtins(
        compute_report(EXPERIMENT, [make_event("click", 0, "a")], START, END)
    )
    del stored["surfaces"], stored["all_surfaces"]
    report = msgspec.convert(stored, ExperimentReport)
    assert len(build_surface_table(report, 1)) == 1
    assert "surface:" not in render_report_csv(report)


def test_click_in_a_send_is_not_a_click_on_a_list_of_the_site():
    events = [make_event("impression", 0, "ab", "1~home"), make_event("click", 9, "a", "send-1~w")]
    (impression,) = build_impressions(events)
    assert not impression.clicks

from newsstand.data.impressions import (
    build_impressions,
    build_impressions_from_reads,
    extract_reads,
)
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Event, ServedList
from newsstand.users.profile import UserProfile


def make_event(type, time, *ids, request_id="", dwell_seconds=None):
    return Event(f"{type}{time}", type, "u", time, ids, request_id, dwell_seconds)


def make_served_list(request_id, time, *ids, positions=None):
    return ServedList(request_id, "u", time, ids, positions or tuple(range(len(ids))))


def test_view_shortly_after_click_is_the_same_read():
    events = [
        make_event("click", 0, "a"),
        make_event("view", 5, "b"),
        make_event("view", 22, "a"),
        make_event("view", 9000, "a"),
    ]
    assert [read.time for read in extract_reads(events)] == [0, 5, 9000]


def test_dwell_time_is_the_maximum_within_the_read():
    events = [
        make_event("impression", 0, "a", "b", "c", "d"),
        make_event("click", 1, "a"),
        make_event("click", 2, "b", dwell_seconds=0),
        make_event("click", 3, "c"),
        make_event("click", 4, "d", dwell_seconds=30),
        make_event("view", 10, "d", dwell_seconds=6),
        make_event("view", 1500, "a", dwell_seconds=20),
        make_event("view", 3000, "a", dwell_seconds=90),
        make_event("view", 3001, "a"),
        make_event("view", 9000, "a", dwell_seconds=500),
    ]
    (impression,) = build_impressions(events)
    assert impression.clicks == {"a": 90, "b": 0, "c": None, "d": 30}
    assert [read.dwell_seconds for read in extract_reads(events)] == [90, 0, None, 30, 500]
    assert [impression.clicks for impression in build_impressions_from_reads(events)] == [
        {"a": 90},
        {"b": 0},
        {"c": None},
        {"d": 30},
        {"a": 500},
    ]


def test_click_does_not_inherit_dwell_time_from_earlier_view():
    events = [
        make_event("view", 0, "a", dwell_seconds=60),
        make_event("impression", 70, "a", "b"),
        make_event("click", 71, "a"),
        make_event("view", 73, "a", dwell_seconds=2),
    ]
    assert build_impressions(events)[0].clicks == {"a": 2}


def test_session_ends_ten_minutes_after_last_read():
    profile = UserProfile()
    for time in 1000, 1500, 5000, 5600:
        profile.apply_event(Event(f"e{time}", "view", "ann", time, (f"a{time}",)), 0)
    profile.apply_event(Event("impression", "impression", "ann", 6100, ("a", "b")), 0)
    assert profile.get_session_at(6200) == (2, 1500)
    assert profile.get_session_at(6201) == (0, 5600)


def test_impressions_with_same_request_id_merge_with_served_positions():
    served_list = make_served_list("r", 10, "a", "b", "c", "d", positions=(0, 1, 3, 4))
    events = [
        make_event("impression", 11, "a", request_id="r"),
        make_event("impression", 14, "c", "b", request_id="r"),
        make_event("click", 15, "c", request_id="r"),
    ]
    (impression,) = build_impressions(events, [served_list])
    assert (impression.time, impression.served_ids) == (10, ("a", "b", "c", "d"))
    assert impression.seen_positions == (0, 1, 3)
    assert (impression.seen_ids, set(impression.clicks)) == (("a", "b", "c"), {"c"})


def test_click_is_attributed_by_request_id_or_to_latest_impression_of_article():
    events = [
        make_event("impression", 1, "a", "b", request_id="first"),
        make_event("impression", 2, "a", "b", request_id="second"),
        make_event("impression", 3, "c", "d", request_id="third"),
        make_event("click", 4, "a", request_id="first"),
        make_event("click", 5, "b"),
        make_event("impression", 6, "b", "e", request_id="later"),
    ]
    assert [set(impression.clicks) for impression in build_impressions(events)] == [
        {"a"},
        {"b"},
        set(),
        set(),
    ]


def test_click_only_events_derive_impressions_from_served_lists():
    served_lists = [
        make_served_list("clicked", 1, *"abcdefgh"),
        make_served_list("ignored", 5, *"stu"),
    ]
    (impression,) = build_impressions([make_event("click", 2, "b")], served_lists)
    assert (impression.id, impression.seen_ids, set(impression.clicks)) == (
        "clicked",
        tuple("abcd"),
        {"b"},
    )


def test_served_list_reported_without_request_id_counts_once():
    events = [make_event("impression", 2, "a", "b"), make_event("click", 3, "a")]
    assert len(build_impressions(events, [make_served_list("r", 1, "a", "b")])) == 1


def test_impression_time_is_clamped_to_its_click_time():
    events = [
        make_event("click", 9, "a", request_id="r"),
        make_event("impression", 10, "a", "b", request_id="r"),
    ]
    assert build_impressions(events)[0].time == 9


def test_read_shortly_after_impression_takes_the_impression_time():
    events = [
        make_event("impression", 10, "a", "b"),
        make_event("view", 15, "a"),
        make_event("view", 20, "c"),
        make_event("view", 9000, "b"),
    ]
    labels = [
        (impression.time, set(impression.clicks))
        for impression in InteractionLog.from_events([], events).labeled_impressions
    ]
    assert labels == [(10, {"a"}), (20, {"c"}), (9000, {"b"})]

import tracemalloc

from newsstand.data.records import Article, Event, ServedList
from newsstand.experiments.exposure import ExposureCounter, GroupExposure
from newsstand.experiments.feed_difference import FeedDifference, measure_feed_difference
from newsstand.settings.feed import FeedSettings
from newsstand.timestamps import DAY, HOUR

START = 1_800_000_000.0
ARTICLES = {
    article.id: article
    for article in [
        Article("archived", "t", category="Arts", published_at=START - 90 * DAY),
        Article("expired", "t", category="Arts", published_at=START - 1.9 * DAY),
        Article("lead", "t", category="News", source="Wire", published_at=START - HOUR),
        Article("second", "t", category="News", published_at=START),
        Article("unshown", "t", category="Food", source="Wire", published_at=START + HOUR),
        Article("withdrawn", "t", published_at=START, withdrawn=True),
        Article("embargoed", "t", published_at=START + 2 * DAY),
    ]
}


def create_counter():
    return ExposureCounter(lambda ids: {id: ARTICLES[id] for id in ids if id in ARTICLES})


def make_event(type, user_id, article_ids, seconds=0, request_id="r", **fields):
    time = START + seconds
    return Event(
        f"e{seconds}", type, user_id, time, tuple(article_ids.split()), request_id, **fields
    )


def make_feed(user_id, article_ids, seconds=0, offset=0, strategy="personal", **fields):
    ids, positions = tuple(article_ids), tuple(range(offset, offset + len(article_ids)))
    return ServedList("r", user_id, START + seconds, ids, positions, strategy=strategy, **fields)


def test_report_counts_each_article_once_per_list_and_lists_unshown_live_articles():
    counter = create_counter()
    assert counter.add_events(
        [
            make_event("impression", "ann", "lead second unknown"),
            make_event("impression", "ann", "lead", 1),
            make_event("click", "ann", "lead", 2),
            make_event("click", "ann", "lead", 3),
            make_event("impression", "bob", "lead archived", 4),
            make_event("impression", "bob", "unshown", 5, backfill=True),
            make_event("impression", "cat", "lead", 6, "send-1"),
        ]
    )
    counter.add_lists([make_feed("cat", ["lead"])])
    report = counter.build_report(
        ARTICLES.values(), FeedSettings(), START, START + DAY, "impressions", FeedDifference([])
    )
    assert report.total == GroupExposure(4, 1, 5, 1)
    assert (report.half_exposure_count, report.unshown_article_ids) == (1, ["unshown"])
    assert [count for count in report.impressions_by_decile if count] == [3, 1, 1]
    assert next(iter(report.top_articles.items())) == ("lead", GroupExposure(1, 0, 3, 1))
    assert list(report.categories.groups.items()) == [
        ("News", GroupExposure(2, 0, 4, 1)),
        ("Arts", GroupExposure(1, 0, 1, 0)),
        ("Food", GroupExposure(1, 1, 0, 0)),
    ]
    assert report.sources.groups["Wire"] == GroupExposure(2, 1, 3, 1)


def test_memory_does_not_grow_with_users_or_unknown_ids():
    def measure_peak_bytes(event_count):
        tracemalloc.start()
        create_counter().add_events(
            make_event("impression", f"user-{index}", f"lead unknown-{index}", 60 * index)
            for index in range(event_count)
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(15_000) < 1.5 * measure_peak_bytes(1500)


def test_feed_difference_compares_only_first_pages_of_two_users_on_one_surface():
    difference = measure_feed_difference(
        [
            make_feed("ann", "abcdefghijkl"),
            make_feed("bob", "mnopqrstuv", 1, offset=10),
            make_feed("bob", "mnopqrstuv", 2, strategy="related"),
            make_feed("bob", "mnopqrstuv", 3, surface="app"),
            make_feed("bob", "jihgfedxyz", 4),
            make_feed("bob", "abcde", 5),
            make_feed("cat", "vwxyz", 6),
            make_feed("dan", "vwxyz", 7 + HOUR),
        ]
    )
    assert difference.pair_counts == [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1]
    assert difference.mean == 6.5

import random
from dataclasses import replace

import pytest
from msgspec import structs

from newsstand.catalogue import CandidatePool
from newsstand.data.records import Event, hash_article_id
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.models.generation import Generation
from newsstand.pipeline.feed import build_feed
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.stories import index
from newsstand.stories.clusterer import StoryClusterer, link_stories
from newsstand.timestamps import DAY, HOUR, MINUTE
from newsstand.users.context import UserContext
from tests.support.catalogues import NOW, build_catalogue, get_feed_ids, make_article, make_event
from tests.support.factories import make_filters
from tests.support.story_cases import DEVELOPMENTS, SERIES

REPORT = "Central bank raises interest rates to tame inflation"
RETELLING = "Interest rates raised as central bank fights inflation"


def link_catalogue(articles, filler_count=0, **options):
    """Return a catalogue of `articles`, and of older, unrelated ones with the ids "other N"."""
    fillers = [make_article(f"other {n}", age=DAY) for n in range(filler_count)]
    return build_catalogue(list(link_stories([*fillers, *articles])), **options)


def get_feed(catalogue, events=(), **request):
    user = UserContext.from_store(catalogue.generation, None, events)
    pool = CandidatePool.from_catalogue(catalogue, NOW)
    return build_feed(pool, user, FeedRequest(NOW, **request))


def make_wire_pair(first=REPORT, second=RETELLING, gap=5 * MINUTE, sources="AB"):
    return [
        make_article("first", first, MINUTE + gap, source=sources[0]),
        make_article("second", second, MINUTE, source=sources[1]),
    ]


def test_duplicate_is_skipped_on_a_page_after_a_read_and_after_an_exclusion():
    catalogue = link_catalogue(make_wire_pair())
    assert get_feed_ids(catalogue) == ["second"]
    assert get_feed_ids(catalogue, [make_event("click", "first")]) == []
    assert get_feed_ids(catalogue, [make_event("dislike", "second")]) == []
    assert get_feed_ids(catalogue, context_keys=[hash_article_id("first")]) == []
    assert get_feed_ids(catalogue, blocked_keys={hash_article_id("second")}) == ["first"]
    assert len(get_feed_ids(catalogue, policy=RankingPolicy(deduplicate=False))) == 2


def test_verbatim_copy_is_skipped_before_it_is_linked():
    assert get_feed_ids(build_catalogue(make_wire_pair(second=REPORT, sources="AA"))) == ["second"]


def test_many_copies_are_one_report():
    copies = [
        make_article(str(n), f"{REPORT} - Paper{n}", source=f"The Paper{n}") for n in range(40)
    ]
    assert len(get_feed_ids(link_catalogue(copies))) == 1


@pytest.mark.parametrize(
    "articles",
    [
        make_wire_pair(sources="AA"),
        make_wire_pair(gap=20 * HOUR),
        make_wire_pair(second=REPORT, gap=DAY, sources="AA"),
        make_wire_pair("Tarrant found guilty of fraud", "Tarrant found not guilty of fraud"),
        make_wire_pair("Boil water notice issued", "Boil water notice lifted", gap=HOUR),
        make_wire_pair("Boil water notice issued", "Boil water notice has been lifted", gap=HOUR),
        make_wire_pair(
            "Rail strike will go ahead on Friday", "Rail strike won't go ahead on Friday"
        ),
        make_wire_pair("Weather in Ashby this weekend", "Weather in Kelso this weekend"),
        make_wire_pair("Blast kills 12 in Harwick", "Blast kills 3 in Dunmore"),
        make_wire_pair("Boil water notice issued", "Boil water notice lifted", sources=("", "")),
    ],
)
def test_different_report_is_not_a_duplicate(articles):
    assert get_feed_ids(link_catalogue(articles), [make_event("click", "first")]) == ["second"]


@pytest.mark.parametrize("source", ["Local", ""])
@pytest.mark.parametrize(("report", "development"), DEVELOPMENTS)
def test_development_replaces_a_popular_report_and_is_an_update(report, development, source):
    articles = make_wire_pair(report, development, 3 * HOUR, (source, source))
    clicks = ["first"] * 50 + [f"other {n}" for n in range(30)] * 10
    # In title case, a word is known to be no name only once it has been seen in lower case.
    lowercase_words = make_article("words", "Permits are issued or cancelled", age=DAY)
    catalogue = link_catalogue([lowercase_words, *articles], 30, clicks=clicks)

    new_user_ids = get_feed_ids(catalogue, limit=10)
    assert new_user_ids[0] == "second"
    assert "first" not in new_user_ids
    feed = get_feed(catalogue, [make_event("click", "first")], limit=10)
    assert feed.update_rows == {catalogue.find_row("second")} == {feed.items[2].row}
    assert "first" not in get_feed_ids(catalogue, [make_event("click", "second")], limit=10)


def test_development_in_the_same_batch_replaces_the_report():
    catalogue = link_catalogue(make_wire_pair(*DEVELOPMENTS[0], 0, "AA"), 30, clicks=["first"] * 9)
    assert get_feed_ids(catalogue, limit=1) == ["second"]
    assert "second" in get_feed_ids(catalogue, [make_event("click", "first")], limit=3)


def test_excluded_report_does_not_hide_its_development_and_a_boosted_one_stays():
    catalogue = link_catalogue(make_wire_pair(*DEVELOPMENTS[0], HOUR, "AA"), 30)
    key = hash_article_id("first")
    assert get_feed_ids(catalogue, limit=1, context_keys=[key]) == ["second"]
    assert get_feed_ids(catalogue, limit=1, boosts={key: 100}) == ["first"]


def test_later_version_from_another_source_waits_for_the_whole_scroll():
    catalogue = link_catalogue(make_wire_pair(second=f"{REPORT} again", gap=2 * HOUR), 30)
    assert len(set(catalogue.stories.ids[-2:])) == 1
    assert "second" not in get_feed_ids(catalogue, context_keys=[hash_article_id("first")])


def test_slow_series_is_not_one_story():
    titles = [title for title, _ in SERIES["horoscopes"][:6]]
    articles = [make_article(title, title, (9 - n) * HOUR) for n, title in enumerate(titles)]
    assert len(set(link_catalogue(articles).stories.ids)) == 6


def test_syndicated_body_under_another_title_is_a_duplicate():
    body = (
        "Policymakers voted seven to two on Thursday, citing stubborn wage growth and energy costs."
    )
    articles = make_wire_pair("Bank raises key rate by half a point", "Bank lifts key rate again")
    catalogue = link_catalogue([structs.replace(article, body=body) for article in articles])
    assert get_feed_ids(catalogue) == ["second"]


def test_article_that_is_edited_before_linking_joins_its_story():
    first, second = make_wire_pair(*DEVELOPMENTS[0], HOUR, "AA")
    edited = structs.replace(second, summary="Tests are clear.", received_at=NOW)
    assert len(set(link_catalogue([first, edited.merge_with_stored(second)]).stories.ids)) == 1


def test_ignored_update_loses_its_position():
    articles = make_wire_pair(*DEVELOPMENTS[0], 3 * HOUR, "AA")
    catalogue = link_catalogue(articles, 30, clicks=[f"other {n}" for n in range(30)] * 20)
    impressions = [Event(str(n), "impression", "u", NOW - n * HOUR, ("second",)) for n in (1, 2)]
    assert "second" not in get_feed_ids(catalogue, [make_event("click", "first"), *impressions])


def test_development_must_pass_the_filters_and_blocks():
    first, second = make_wire_pair(*DEVELOPMENTS[0], 3 * HOUR, "AA")
    catalogue = link_catalogue([structs.replace(first, category="local"), second])
    assert get_feed_ids(catalogue, filters=make_filters("category:local")) == ["first"]
    assert get_feed_ids(catalogue, blocked_keys={hash_article_id("second")}) == ["first"]
    embargoed = structs.replace(second, published_at=NOW + HOUR)
    assert get_feed_ids(link_catalogue([first, embargoed])) == ["first"]


def test_withdrawn_report_does_not_hide_its_correction():
    first, second = make_wire_pair()
    articles = [structs.replace(first, withdrawn=True), second]
    for settings in {}, {"duplicate_threshold": 0.3}:
        catalogue = link_catalogue(articles, **settings)
        assert get_feed_ids(catalogue, [make_event("click", "first")]) == ["second"]


@pytest.mark.parametrize("source", ["Local", ""])
@pytest.mark.parametrize("name", SERIES)
def test_series_is_served_whole(name, source):
    articles = [
        make_article(str(n), title, HOUR - n, summary=summary, source=source)
        for n, (title, summary) in enumerate(SERIES[name])
    ]
    catalogue = link_catalogue(articles, 30)
    assert (
        len(get_feed_ids(catalogue, [make_event("dislike", "0")], limit=99)) == len(catalogue) - 1
    )
    # A script without capitals shows that it is a series only by its third article.
    served_ids = set(get_feed_ids(catalogue, limit=len(articles)))
    assert len(served_ids & {article.id for article in articles}) >= len(articles) - ("Jap" in name)


def test_story_repeats_only_when_no_other_is_left():
    articles = [make_article(str(n), age=HOUR - n, story_id="election") for n in range(3)]
    assert get_feed_ids(link_catalogue(articles, 2), limit=3)[0] == "2"
    assert get_feed_ids(link_catalogue(articles, 2), limit=4)[3] in "01"
    assert sum(id in "012" for id in get_feed_ids(link_catalogue(articles, 2), limit=3)) == 1


def test_publisher_story_id_overrides_clustering():
    first, second = make_wire_pair()
    catalogue = link_catalogue([structs.replace(first, story_id="rates"), second])
    assert catalogue.stories.ids == ["rates", "rates"]
    articles = [structs.replace(first, story_id="a"), structs.replace(second, story_id="b")]
    assert len(get_feed_ids(link_catalogue(articles))) == 2


def test_paper_preset_uses_only_the_cosine_rule():
    articles = make_wire_pair(*DEVELOPMENTS[0], 3 * HOUR, "AA")
    catalogue = link_catalogue(articles, generation=replace(Generation(), preset="paper"))
    assert get_feed_ids(catalogue, [make_event("click", "first")]) == []


def test_corrected_article_keeps_its_story_and_loses_its_duplicates():
    clusterer, (first, second) = StoryClusterer(), make_wire_pair()
    clusterer.add(first)
    stored = structs.replace(second, story_links=clusterer.add(second))
    assert stored.story_links.duplicate_ids
    corrected = structs.replace(second, title="Bank makes no decision", received_at=NOW)
    links = clusterer.add(corrected.merge_with_stored(stored))
    assert (links.story_id, links.duplicate_ids) == (first.effective_story_id, ())


def test_index_evicts_the_oldest_articles(monkeypatch):
    monkeypatch.setattr(index, "CAPACITY", 5)
    first, second = make_wire_pair()
    fillers = [make_article(str(n)) for n in range(5)]
    assert list(link_stories([*fillers, first, second]))[-1].story_links.duplicate_ids
    assert not list(link_stories([first, *fillers, second]))[-1].story_links.duplicate_ids


def test_simulated_scroll_repeats_few_stories():
    newsroom = Newsroom(NewsroomConfig(end=NOW, days=2, articles_per_day=600))
    catalogue, rng = link_catalogue(newsroom.articles), random.Random(0)
    ids = []
    while len(ids) < 300:
        keys = list(map(hash_article_id, ids))
        ids += get_feed_ids(catalogue, context_keys=keys, user_id=str(rng.random()))
    assert len(ids) - len({newsroom.story_of(id) for id in ids}) <= 3

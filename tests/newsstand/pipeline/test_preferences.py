"""Follows and free-text interests in the feed pipeline."""

from msgspec import structs

from newsstand.data.preferences import Preferences
from newsstand.data.records import Event
from newsstand.retrieval.text_search import search_by_text
from newsstand.timestamps import HOUR
from tests.support.catalogues import NOW, build_catalogue, get_feed_ids, make_article
from tests.support.trained_dataset import get_newsroom, get_training_result


def search_ids(catalogue, text):
    return {catalogue.articles[row].id for row in search_by_text(catalogue, text).rows}


def test_text_matches_words_and_labels_but_not_stems_alone():
    catalogue = build_catalogue(
        [
            make_article("car", "An electric car for the city"),
            make_article("vote", "Election cars tour the city"),
            make_article("tagged", "Birdies at dawn", tags=("Golf",)),
            make_article("japanese", "今週のゴルフ大会"),
        ]
    )
    assert search_ids(catalogue, "Electric cars") == {"car"}
    assert search_ids(catalogue, "golf") == {"tagged"}
    assert search_ids(catalogue, "ゴルフ") == {"japanese"}
    assert search_ids(catalogue, "*") == search_ids(catalogue, "cricket") == set()


def test_text_matches_similar_articles_that_lack_its_words():
    newsroom = get_newsroom()
    articles = [structs.replace(article, tags=()) for article in newsroom.articles[-400:]]
    topic = newsroom.topic_of(articles[0].id)
    topic_ids = [article.id for article in articles if newsroom.topic_of(article.id) == topic]
    articles = [
        structs.replace(article, title=f"Zorbing: {article.title}")
        if article.id in topic_ids[::2]
        else article
        for article in articles
    ]
    found_ids = search_ids(build_catalogue(articles, get_training_result().generation), "zorbing")
    assert len(found_ids.intersection(topic_ids[1::2])) > 2 * len(found_ids.difference(topic_ids))


def test_preferences_take_turns_until_the_user_passes_over_their_articles():
    articles = [make_article(f"new{index}") for index in range(200)] + [
        make_article(f"{name}{index}", age=40 * HOUR + index, attributes={"author": name})
        for name in "ab"
        for index in range(2)
    ]
    catalogue, preferences = build_catalogue(articles), Preferences(("author:a", "author:b"))
    ids = get_feed_ids(catalogue, limit=10, preferences=preferences)
    assert [{ids[0], ids[2]}, {ids[4], ids[6]}] == [{"a0", "b0"}, {"a1", "b1"}]
    assert all(id.startswith("new") for id in ids[1::2])
    events = [
        Event(str(age), "impression", "u", NOW - age * HOUR, ("a0", "b0")) for age in (1, 2, 3)
    ]
    ids = get_feed_ids(catalogue, events, limit=10, preferences=preferences)
    assert {id for id in ids if not id.startswith("new")} == {"a1", "b1"}

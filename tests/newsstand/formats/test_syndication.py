import json

import pytest

from newsstand.formats.entries import EntryParser
from newsstand.formats.row_errors import raise_row_error
from newsstand.formats.syndication import read_feed
from tests.support.feeds import SITE, make_channel, make_item

NOON = 1_709_553_600


def read_article(document, on_warning=raise_row_error):
    (entry,) = read_feed(document.encode(), "feed", EntryParser(raise_row_error, on_warning))
    return entry.article


def read_item(extra, **options):
    return read_article(make_channel(make_item("Mill", "/mill", extra=extra)), **options)


@pytest.mark.parametrize(
    "date", ["Mon, 04 Mar 2024 13:00:00 CET", "seg, 04 mar 2024 12:00:00", "4 Mar 2024 9:00 PM JST"]
)
def test_dates_have_zone_names_and_languages(date):
    assert read_item(f"<pubDate>{date}\n</pubDate>").published_at == NOON


@pytest.mark.parametrize(
    ("date", "expected_message"),
    [
        ("yesterday-ish", "is not a time"),
        ("Mon, 04 Mar 2024 12:00:00 IST", "--timezone Asia/Kolkata"),
        ("2924-03-04", "over a year in the future"),
    ],
)
def test_item_with_unreadable_date_is_reported_and_undated(date, expected_message):
    warnings = []
    article = read_item(
        f"<pubDate>{date}</pubDate>", on_warning=lambda *args: warnings.append(args)
    )
    ((location, message),) = warnings
    assert (article.published_at, location) == (None, "feed, item 1")
    assert expected_message in message


@pytest.mark.parametrize(
    ("extra", "expected_path"),
    [
        ('<enclosure url="/a.jpg" type="image/jpeg"/>', "/a.jpg"),
        ('<enclosure url="/a.mp3" type="audio/mpeg"/>', None),
        ('<media:thumbnail url="//secure.gravatar.com/x"/><media:content url="/a.jpg"/>', "/a.jpg"),
        (
            '<media:content url="/s.jpg" width="140"/><media:content url="/l.jpg" width="460"/>',
            "/l.jpg",
        ),
        ('<media:content url="/avatar-sequel.jpg"/>', "/avatar-sequel.jpg"),
        ('<description>&lt;img src="/t.gif" width="1" height="1"></description>', None),
        (
            '<description>&lt;img class="avatar" src="/ann.jpg">'
            '&lt;img src="data:," data-src="/a.jpg?w=1&amp;amp;h=2"></description>',
            "/a.jpg?w=1&h=2",
        ),
    ],
)
def test_image_selection(extra, expected_path):
    assert read_item(extra).image_url == (SITE + expected_path if expected_path else "")


def test_relative_link_resolves_against_the_channel():
    item = (
        "<item><title>Mill</title><link>news/mill</link><author>a@b.example (Ann)</author></item>"
    )
    article = read_article(make_channel("<language>en-GB</language>", item))
    assert article.id == article.url == f"{SITE}/news/mill"
    assert article.attributes == {"author": ("Ann",), "language": "en"}


def test_author_is_inherited_from_an_atom_feed_but_not_from_an_rss_editor():
    atom = (
        '<feed xmlns="http://www.w3.org/2005/Atom"><author><name>Ann</name></author>'
        "<entry><id>1</id><title>Mill</title>{}</entry></feed>"
    )
    for extra, expected_name in ("", "Ann"), ("<author><name>Raj</name></author>", "Raj"):
        assert read_article(atom.format(extra)).attributes == {"author": (expected_name,)}
    editor = "<managingEditor>a@b.example (Ann)</managingEditor>"
    assert not read_article(make_channel(editor, make_item("Mill", "/mill"))).attributes


def test_json_feed_with_entities_and_rfc_822_date():
    item = {
        "id": 1,
        "url": "/mill",
        "title": "It&#8217;s",
        "date_published": "4 Mar 2024 12:00 GMT",
    }
    feed = {"version": "1.1", "home_page_url": SITE, "authors": [{"name": "Ann"}], "items": [item]}
    article = read_article(json.dumps(feed))
    assert (article.title, article.url, article.published_at) == ("It’s", f"{SITE}/mill", NOON)
    assert article.attributes == {"author": ("Ann",)}

import gzip
import html
import json
from datetime import datetime
from email.utils import parsedate_to_datetime
from xml.etree import ElementTree

import pytest

from indexer.factory import open_store
from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.feeds.importer import FeedImporter
from newsstand.errors import InvalidInputError
from newsstand.formats.entries import EntryParser
from newsstand.formats.row_errors import raise_row_error
from newsstand.formats.syndication import read_feed
from newsstand.settings import Settings
from tests.support.feeds import FeedServer
from workers.jobs.poll_feeds import poll_feeds


def make_rss(
    source="Post", title="Fish &amp;amp; &lt;b&gt;chips&lt;/b&gt;", date="2024-03-04T09:30:00Z"
):
    return f"""<rss version="2.0" xmlns:dc="http://purl.org/dc/elements/1.1/"><channel>
    <title>{source}</title><item><guid isPermaLink="false">17</guid><title>{title}</title>
    <link>/{source}/17</link><dc:date>{date}</dc:date>
    <description><![CDATA[<p>One</p><p>two<script>x()</script></p>]]></description>
    </item></channel></rss>""".encode()


@pytest.fixture
def feed_server():
    pages = {
        "/feed": (200, {"ETag": '"1"'}, make_rss()),
        "/moved": (301, {"Location": "/feed"}, b""),
        "/other": (200, {}, make_rss("Herald", "Another story")),
        "/loop": (302, {"Location": "/loop"}, b""),
        "/file": (302, {"Location": "file:///no-such-feed.xml"}, b""),
        "/slow": (200, {}, b""),
        "/bomb": (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 1_000_000)),
        "/bomb.gz": (200, {}, gzip.compress(b" " * 1_000_000)),
        "/page": (200, {}, b"<html><p>Welcome</p></html>"),
        "/truncated": (200, {}, make_rss()[:200]),
    }
    with FeedServer(pages) as server:
        yield server


@pytest.fixture
def settings(tmp_path):
    return Settings(home=str(tmp_path)).with_overrides({"poll": {"max_bytes": 100_000}})


def with_feeds(settings, feed_server, *paths):
    return settings.with_overrides({"poll": {"feeds": [feed_server.url + path for path in paths]}})


def test_polls_are_conditional_and_continue_after_http_error(settings, feed_server, caplog):
    store, settings = (
        open_store(settings),
        with_feeds(settings, feed_server, "/missing?key=secret", "/moved"),
    )
    assert [poll_feeds(store, settings), poll_feeds(store, settings)] == [1, 0]
    assert feed_server.statuses == [404, 301, 200, 404, 301, 304]
    warnings = " ".join(r.message for r in caplog.records if r.name == "workers.jobs.poll_feeds")
    assert "/missing answered 404" in warnings
    assert "secret" not in caplog.text
    (article,) = store.articles.scan()
    assert (article.title, article.summary, article.url) == (
        "Fish & chips",
        "One two",
        f"{feed_server.url}/Post/17",
    )


def test_unexpected_error_propagates_after_remaining_feeds_are_polled(
    settings, feed_server, monkeypatch
):
    import_source = FeedImporter.import_source

    def import_or_fail(importer, url):
        if url.endswith("/feed"):
            raise KeyError("parser bug")
        import_source(importer, url)

    monkeypatch.setattr(FeedImporter, "import_source", import_or_fail)
    store = open_store(settings)
    with pytest.raises(KeyError, match="parser bug"):
        poll_feeds(store, with_feeds(settings, feed_server, "/feed", "/other"))
    assert [article.source for article in store.articles.scan()] == ["Herald"]


def test_correction_preserves_publication_time_and_withdrawal(settings, feed_server):
    store, settings = open_store(settings), with_feeds(settings, feed_server, "/feed")
    poll_feeds(store, settings)
    store.articles.set_withdrawn("17", True)
    feed_server.pages["/feed"] = (
        200,
        {"ETag": '"2"'},
        make_rss(title="Cod", date="2024-03-09T00:00:00Z"),
    )
    assert poll_feeds(store, settings) == 1
    (article,) = store.articles.scan()
    assert (article.title, article.published_at, article.withdrawn) == ("Cod", 1_709_544_600, True)


def test_item_ids_may_collide_across_feeds(settings, feed_server):
    store, settings = open_store(settings), with_feeds(settings, feed_server, "/feed", "/other")
    assert [poll_feeds(store, settings), poll_feeds(store, settings)] == [2, 0]
    assert {article.id for article in store.articles.scan()} == {"17", "Herald:17"}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/loop", "redirects over"),
        ("/file", "only http and https"),
        ("/slow", "took over 2 s"),
        ("/bomb", "over 100,000 bytes"),
        ("/bomb.gz", "over 100,000 bytes"),
        ("/page", "not RSS"),
        ("/truncated", "cut short"),
    ],
)
def test_invalid_downloads_are_rejected(settings, feed_server, path, cause):
    store, settings = (
        open_store(settings),
        settings.with_overrides({"poll": {"timeout_seconds": 2}}),
    )
    with pytest.raises(InvalidInputError, match=cause):
        FeedImporter(store, settings.poll, ImportReport()).import_source(feed_server.url + path)
    assert store.count_records().articles == 0


def parse_with_standard_library(content):
    """Yield (title, link, date) for each item, using only the standard library."""
    if content.startswith(b"{"):
        for item in json.loads(content)["items"]:
            yield item["title"], item["url"], item["date_published"]
        return
    root = ElementTree.fromstring(content.strip())
    for item in root.findall(".//{*}item") + root.findall(".//{*}entry"):
        link = item.findtext("{*}origLink") or item.findtext("{*}link")
        dates = (item.findtext("{*}" + name) for name in ("pubDate", "published", "date"))
        title = html.unescape(item.findtext("{*}title"))
        yield title, link or item.find("{*}link").get("href"), next(filter(None, dates))


def test_real_feeds_match_standard_library_parser(real_data):
    def parse_date(date):
        return (datetime.fromisoformat if date[4] == "-" else parsedate_to_datetime)(
            date
        ).timestamp()

    paths = sorted((real_data / "feeds").iterdir())
    assert paths
    parser = EntryParser(raise_row_error, raise_row_error)
    for path in paths:
        content = path.read_bytes()
        actual = [
            (article.title, article.url, article.published_at or updated_at)
            for article, updated_at, _ in read_feed(content, path.name, parser)
        ]
        assert actual == [
            (" ".join(title.split()), link.strip(), parse_date(date.strip()))
            for title, link, date in parse_with_standard_library(content)
        ]

import json
import re
import shlex
from pathlib import Path

import pytest

from indexer.factory import open_store
from indexer.ingestion.feeds import wordpress_api, wordpress_sync
from indexer.repositories.withdrawals import set_withdrawn
from newsstand.settings import Settings
from newsstand.timestamps import DAY
from tests.support.commands import run_command
from tests.support.feeds import (
    SITE,
    WordPressServer,
    get_titles,
    import_document,
    make_channel,
    make_item,
)
from workers.jobs.poll_feeds import poll_feeds

NAMESPACES = (
    'xmlns:wp="http://wordpress.org/export/1.2/" xmlns:dc="http://purl.org/dc/elements/1.1/" '
    'xmlns:excerpt="http://wordpress.org/export/1.2/excerpt/" '
    'xmlns:content="http://purl.org/rss/1.0/modules/content/"'
)


def make_post(id, status="publish", post_type="post", password="", extra=""):
    fields = {"post_id": id, "status": status, "post_type": post_type, "post_password": password}
    extra += "".join(f"<wp:{name}><![CDATA[{text}]]></wp:{name}>" for name, text in fields.items())
    path = f"/post-{id}/" if status == "publish" else f"/?p={id}"
    return make_item(f"Post {id}", path, f"{SITE}/?p={id}", extra)


def make_export(*posts, day=1):
    return make_channel(
        f"<pubDate>{day} Mar 2024 12:00:00 +0000</pubDate>", *posts, namespaces=NAMESPACES
    )


@pytest.fixture
def settings(tmp_path):
    return Settings(home=str(tmp_path / "home"))


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(wordpress_api, "PAGE_SIZE", 2)
    with WordPressServer() as server:
        for id in range(1, 6):
            server.put_post(id, age_seconds=4 * id * DAY)
        yield server


def poll_site(settings, site):
    """Poll, and return the ids of the articles that are not withdrawn."""
    store, url = open_store(settings), f"{site.url}/wp-json/wp/v2/posts"
    poll_feeds(store, settings.with_overrides({"poll": {"feeds": [url]}}))
    return "".join(sorted(get_titles(store)))


@pytest.mark.parametrize("command", ["wordpress", "feed"])
def test_every_command_stores_only_public_posts(settings, store, site, tmp_path, command):
    statuses = ["publish", "draft", "pending", "private", "trash", "future"]
    posts = [make_post(id, status) for id, status in enumerate(statuses, 1)]
    posts += [make_post(7, password="0"), make_post(8, "inherit", "attachment")]
    posts += [make_post(9, post_type="nav_menu_item"), make_post(10, post_type="shop_order")]
    (tmp_path / "export.xml").write_text(make_export(*posts))
    site.posts[3]["status"], site.posts[4]["content"]["protected"] = "draft", True
    (tmp_path / "posts.json").write_text(json.dumps([site.posts[id] for id in (2, 3, 4)]))
    paths = [str(tmp_path / name) for name in ("export.xml", "posts.json")]
    result = run_command(settings, "import", command, *paths)
    assert (result.exit_code, [a.id for a in store.articles.scan()]) == (0, ["2", "1"])
    assert "2 draft" in result.output


@pytest.mark.parametrize(
    ("text", "title_column"),
    [
        (
            '[{"id": 1, "title": {"rendered": "A"}, "status": "publish"},'
            '{"id": 2, "title": {"rendered": "B"}, "status": "draft"},'
            '{"id": 3, "title": {"rendered": "C"}, "excerpt": {"protected": true}}]',
            "title.rendered",
        ),
        (
            "ID,post_title,post_status,post_password\n1,A,publish,\n2,B,draft,\n3,C,publish,x",
            "post_title",
        ),
    ],
)
def test_record_files_of_posts_store_only_public_ones(
    settings, store, tmp_path, text, title_column
):
    (tmp_path / "posts").write_text(text)
    arguments = str(tmp_path / "posts"), "--map", f"title={title_column}"
    assert "1 draft" in run_command(settings, "import", "articles", *arguments).output
    assert [article.id for article in store.articles.scan()] == ["1"]


def test_export_fields(store, tmp_path):
    extra = """<dc:creator>ann1</dc:creator><wp:post_date>2024-03-04 13:00:00</wp:post_date>
    <wp:post_date_gmt>2024-03-04 12:00:00</wp:post_date_gmt>
    <content:encoded><![CDATA[<p>Pasted\x0b text</p>]]></content:encoded>
    <excerpt:encoded><![CDATA[[row]<b>Lead</b>[/row]]]></excerpt:encoded>
    <category domain="post_tag">mills</category>
    <category domain="category">Law &amp;amp; order</category>
    <category domain="category">Trade</category><category domain="post_format">Aside</category>
    <wp:postmeta><wp:meta_key>_thumbnail_id</wp:meta_key>
    <wp:meta_value>2</wp:meta_value></wp:postmeta>"""
    export = make_export(
        "<wp:author><wp:author_login>ann1</wp:author_login>"
        "<wp:author_display_name>Ann Lee</wp:author_display_name></wp:author>",
        make_post(1, extra=extra),
        make_post(
            2, "inherit", "attachment", extra="<wp:attachment_url>/a.jpg</wp:attachment_url>"
        ),
    )
    import_document(store, tmp_path / "export.xml", f"\n{export}")
    (article,) = store.articles.scan()
    assert (article.summary, article.body) == ("Lead", "<p>Pasted text</p>")
    assert (article.category, article.tags) == ("Law & order", ("mills", "Law & order", "Trade"))
    assert (article.published_at, article.image_url) == (1_709_553_600, f"{SITE}/a.jpg")
    assert article.attributes == {"author": ("Ann Lee",), "other_categories": ("Trade",)}


def test_later_export_withdraws_and_an_earlier_one_does_not_restore(store, tmp_path):
    path, rss_items = (
        tmp_path / "export.xml",
        [make_item("Old", f"/post-{id}", f"{SITE}/?p={id}") for id in (1, 4)],
    )
    import_document(store, tmp_path / "rss", make_channel(*rss_items))
    first_export = make_export(make_post(1), make_post(2), make_post(3))
    import_document(store, path, first_export)
    assert get_titles(store).keys() == {f"{SITE}/?p=1", "2", "3", f"{SITE}/?p=4"}
    import_document(store, path, make_export(*(make_post(id, "draft") for id in (1, 2, 4)), day=2))
    import_document(store, path, first_export)
    assert get_titles(store).keys() == {"3"}
    assert import_document(store, path, make_export(make_post(2), day=3)).restored_count == 1


def test_two_sites_with_equal_post_ids_do_not_affect_each_other(store, tmp_path):
    def import_other_site(status):
        export = make_export(make_post(123, status)).replace("alley", "ale").replace("Post", "News")
        import_document(store, tmp_path / "other.xml", export)

    import_document(store, tmp_path / "export.xml", make_export(make_post(123)))
    import_other_site("publish")
    assert get_titles(store) == {"123": "Post 123", "Vale Times:123": "News 123"}
    import_other_site("draft")
    assert get_titles(store) == {"123": "Post 123"}


def test_truncated_export_stores_nothing(settings, store, tmp_path):
    (tmp_path / "export.xml").write_text(make_export(make_post(1), make_post(2))[:-60])
    result = run_command(settings, "import", "wordpress", str(tmp_path / "export.xml"))
    assert (result.exit_code != 0, store.articles.count()) == (True, 0)
    assert "truncated" in result.output


@pytest.mark.parametrize("has_permalinks", [True, False])
def test_documented_command_imports_every_page(settings, store, site, has_permalinks):
    site.has_permalinks = has_permalinks
    site.posts[1]["_embedded"] = {
        "author": [{"name": "Ann"}],
        "wp:term": [[{"taxonomy": "category", "name": "Trade"}], []],
        "wp:featuredmedia": [{"code": "rest_forbidden"}, {"source_url": f"{SITE}/a.jpg"}],
    }
    manual = (Path(__file__).parents[3] / "docs/data-formats.md").read_text("utf-8")
    command = re.search(r"newsstand (import wordpress) https://example.org\b", manual)[1]
    assert run_command(settings, *shlex.split(command), site.url).exit_code == 0
    assert get_titles(store) == {str(id): f"Post {id}" for id in range(1, 6)}
    article = store.articles.get_many(["1"])["1"]
    assert (article.source, article.category) == ("Valley Times", "Trade")
    assert (article.image_url, article.attributes) == (f"{SITE}/a.jpg", {"author": ("Ann",)})


def test_poll_follows_the_status_of_posts(deployment, site):
    site.posts[4]["status"] = "future"
    assert poll_site(deployment, site) == "1235"
    site.posts[4]["status"], site.posts[5]["status"] = "publish", "draft"
    site.put_post(3, content={"rendered": "", "protected": True})
    del site.posts[2]
    assert poll_site(deployment, site) == "14"

    for id in "1", "2":
        set_withdrawn(open_store(deployment), id, True, "editor")
    site.put_post(2)
    site.posts[5]["status"] = "publish"
    assert poll_site(deployment, site) == "45"


def test_poll_of_a_large_site_lists_only_recent_posts(settings, site, monkeypatch):
    monkeypatch.setattr(wordpress_sync, "_MAX_POLLED_POSTS", 2)
    poll_site(settings, site)
    pages = set()
    site.intercept = lambda route, query: pages.add(query.get("page"))
    site.posts[1]["status"] = "trash"
    assert (poll_site(settings, site), pages) == ("2345", {None, "1"})


@pytest.mark.parametrize(
    "intercept",
    [
        lambda route, query: (503, {}, ""),
        lambda route, query: (200, {}, []),
        lambda route, query: (401, {}, {"code": "rest_forbidden"}),
        lambda route, query: query.get("page") == "2" and (500, {}, ""),
        lambda route, query: query.get("page") == "2" and (200, {}, []),
        lambda route, query: (
            query.get("page") != "1" and ((200, {}, []) if query else (403, {}, ""))
        ),
    ],
    ids=["outage", "empty", "locked", "failed page", "empty page", "empty page and firewall"],
)
def test_outage_or_partial_listing_withdraws_nothing(settings, site, intercept):
    poll_site(settings, site)
    site.intercept = intercept
    assert poll_site(settings, site) == "12345"

import gzip

from indexer.factory import open_store
from newsstand.settings import Settings
from tests.support.commands import run_command
from tests.support.feeds import SITE, FeedServer, get_titles
from workers.jobs.poll_feeds import poll_feeds

NAMESPACES = (
    'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" '
    'xmlns:n="http://www.google.com/schemas/sitemap-news/0.9" '
    'xmlns:image="http://www.google.com/schemas/sitemap-image/1.1"'
)


def make_sitemap(*titles):
    urls = "".join(
        f"<url><loc>{SITE}/{title}</loc><n:news><n:publication><n:name>Valley Times</n:name>"
        "<n:language>nb</n:language></n:publication><n:keywords>mills, trade</n:keywords>"
        f"<n:publication_date>2024-03-04T13:00+01:00</n:publication_date><n:title>{title}</n:title>"
        f"</n:news><image:image><image:loc>{SITE}/a.jpg</image:loc></image:image></url>"
        for title in titles
    )
    sitemap = f"<urlset {NAMESPACES}><url><loc>{SITE}/about</loc></url>{urls}</urlset>"
    return gzip.compress(sitemap.encode())


def test_gzipped_sitemap_file(tmp_path):
    settings, path = Settings(home=str(tmp_path / "home")), tmp_path / "news.xml.gz"
    path.write_bytes(make_sitemap("Mill"))
    assert "skipped 1 URLs" in run_command(settings, "import", "feed", str(path)).output
    (article,) = open_store(settings).articles.scan()
    assert (article.id, article.source, article.published_at) == (
        f"{SITE}/Mill",
        "Valley Times",
        1_709_553_600,
    )
    assert (article.tags, article.image_url) == (("mills", "trade"), f"{SITE}/a.jpg")
    assert article.attributes == {"language": "nb"}


def test_poll_follows_an_unchanged_index_within_its_host(tmp_path):
    with FeedServer() as server, FeedServer() as other_server:
        urls = ["/missing", "/news.gz", "/index", other_server.url]
        index = "".join(f"<sitemap><loc>{url}</loc></sitemap>" for url in urls)
        index = f"<sitemapindex {NAMESPACES}>{index}</sitemapindex>"
        server.pages["/index"] = 200, {"ETag": '"1"'}, index.encode()
        settings = Settings(home=str(tmp_path))
        settings = settings.with_overrides({"poll": {"feeds": [f"{server.url}/index"]}})
        store = open_store(settings)
        for titles in ["Mill"], ["Rain", "Mill"]:
            server.pages["/news.gz"] = 200, {}, make_sitemap(*titles)
            assert poll_feeds(store, settings) == 1
    assert sorted(get_titles(store).values()) == ["Mill", "Rain"]
    assert not other_server.statuses

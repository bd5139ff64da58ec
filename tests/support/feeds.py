"""Feed documents, and local servers that publish them."""

import json
import math
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.feeds.importer import FeedImporter
from newsstand.settings.maintenance import PollSettings

SITE = "https://valley.example"


def make_item(title, path=None, guid=None, extra=""):
    link = "" if path is None else f"<link>{SITE}{path}</link>"
    guid = "" if guid is None else f'<guid isPermaLink="false">{guid}</guid>'
    return f"<item><title>{title}</title>{link}{guid}{extra}</item>"


def make_channel(*items, title="Valley Times", namespaces=""):
    return (
        f'<rss version="2.0" xmlns:media="http://search.yahoo.com/mrss/" {namespaces}><channel>'
        f"<title>{title}</title><link>{SITE}/</link>{''.join(items)}</channel></rss>"
    )


def import_document(store, path, text):
    """Write `text` to `path`, import it, and return the report."""
    path.write_text(text, "utf-8")
    report = ImportReport()
    FeedImporter(store, PollSettings(), report).import_source(str(path))
    return report


def get_titles(store):
    """Return the titles of the articles that are not withdrawn, by id."""
    return {article.id: article.title for article in store.articles.scan() if not article.withdrawn}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.get_response(self.path)
        if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
            status, body = 304, b""
        self.server.statuses.append(status)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            while self.path == "/slow":
                self.wfile.write(b" ")
                time.sleep(0.05)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class FeedServer(ThreadingHTTPServer):
    """Serves `pages`, which maps a path to (status, headers, body)."""

    def __init__(self, pages=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.pages, self.statuses = (
            f"http://127.0.0.1:{self.server_port}",
            dict(pages),
            [],
        )
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *arguments):
        self.shutdown()
        super().__exit__(*arguments)

    def get_response(self, path):
        return self.pages.get(path, (404, {}, b""))


class WordPressServer(FeedServer):
    """Answers an anonymous client as WordPress's posts controller does."""

    def __init__(self):
        super().__init__()
        self.posts, self.has_permalinks = {}, True
        self.intercept = lambda route, query: None

    def put_post(self, id, age_seconds=0, **fields):
        date = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - age_seconds))
        self.posts[id] = {
            "id": id,
            "type": "post",
            "status": "publish",
            "date_gmt": date,
            "modified_gmt": date,
            "guid": {"rendered": f"{SITE}/?p={id}"},
            "link": f"{SITE}/post-{id}/",
            "title": {"rendered": f"Post {id}"},
            "content": {"rendered": "<p>Text</p>", "protected": False},
        } | fields

    def get_response(self, path):
        url = urlsplit(path)
        query = dict(parse_qsl(url.query))
        route = query.get("rest_route")
        if self.has_permalinks and url.path.startswith("/wp-json/"):
            route = url.path.removeprefix("/wp-json")
        if route is None:
            return 404, {}, b"<html>Not found</html>"
        status, headers, body = self.intercept(route, query) or self._route(route, query)
        return status, headers, json.dumps(body).encode()

    def _route(self, route, query):
        if route == "/":
            return 200, {}, {"name": "Valley Times"}
        if route == "/wp/v2/posts":
            return self._list_posts(query)
        if not (post := self.posts.get(int(route.removeprefix("/wp/v2/posts/")))):
            return 404, {}, {"code": "rest_post_invalid_id"}
        is_public = post["status"] == "publish"
        return (200, {}, post) if is_public else (401, {}, {"code": "rest_forbidden"})

    def _list_posts(self, query):
        ids = map(int, query["include"].split(",")) if "include" in query else self.posts
        posts = [self.posts[id] for id in ids if self.posts[id]["status"] == "publish"]
        posts.sort(key=lambda post: post[query.get("orderby", "date") + "_gmt"], reverse=True)
        page, size = int(query["page"]), int(query["per_page"])
        page_count = math.ceil(len(posts) / size)
        if posts and page > page_count:
            return 400, {}, {"code": "rest_post_invalid_page_number"}
        if "_fields" in query:
            posts = [{name: post[name] for name in query["_fields"].split(",")} for post in posts]
        headers = {"X-WP-Total": len(posts), "X-WP-TotalPages": page_count}
        return 200, headers, posts[(page - 1) * size : page * size]

"""A publisher's site and the API on two origins, with one clock for them and the browser."""

import json
import secrets
import threading
import time
from contextlib import contextmanager
from urllib.parse import quote

from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from indexer.factory import open_store
from newsstand.data.records import Article
from newsstand.settings import Settings
from newsstand.timestamps import HOUR, parse_time
from service.app import create_app
from tests.support.serving import run_in_process

ARTICLE_COUNT = 95
# A browser parses this as an element, but the conversion of titles to plain text keeps it.
MARKUP = "<i class = injected>Bold & brave"
AUTHOR = "Lee, Ann"

_PAGE_TEMPLATE = """<!doctype html>
<link rel="icon" href="data:,"><link rel="stylesheet" href="{api_url}/widget.css">
<style>.ns-item {{ min-height: 160px; box-sizing: border-box }}</style>
<a id="home" href="/">Home</a><div id="box"></div><div id="feed"></div><div id="extra"></div>
<script src="{api_url}/widget.js"></script>
<script>
  const token = () => fetch("/token", {{cache: "no-store"}}).then((response) => response.json());
  const articleId = location.search.slice(1), query = {{limit: 10}};
  {script}
</script>"""


# Held while the clocks advance, so that no request sees the server's and the browser's differ.
_CLOCK_LOCK = threading.Lock()


class _RequestHandler(WSGIRequestHandler):
    def run_wsgi(self):
        with _CLOCK_LOCK:
            super().run_wsgi()

    def log(self, *_):
        pass


@contextmanager
def serve_wsgi(app):
    """Yield the URL of `app`, served from a thread."""
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_RequestHandler)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


class PublisherSite:
    """`scripts` holds each page's script, by path. A path in `failing_paths` responds with 503."""

    def __init__(self):
        self.url = self.api_url = self.api_app = self.client = None
        self.reset()

    def reset(self):
        self.scripts, self.failing_paths, self.unacknowledged_paths = {}, set(), set()
        self.requests, self.token_lifetime = [], int(HOUR)
        self.user_id = secrets.token_hex(4)

    def handle_site_request(self, environ, start_response):
        path = environ["PATH_INFO"]
        if path in self.failing_paths:
            response = Response(status=503)
        elif path == "/token":
            response = Response(json.dumps(self.create_token()))
        elif path == "/redirect":
            response = Response(
                status=302, headers={"Location": f"/story?{environ['QUERY_STRING']}"}
            )
        else:
            page = _PAGE_TEMPLATE.format(api_url=self.api_url, script=self.scripts.get(path, ""))
            response = Response(page, mimetype="text/html")
        self.requests.append((path, response.status_code, b""))
        return response(environ, start_response)

    def handle_api_request(self, environ, start_response):
        """A request to one of `unacknowledged_paths` is processed, but responds with 503."""
        request = Request(environ)
        failure = Response(status=503, headers={"Access-Control-Allow-Origin": self.url})
        if request.method == "OPTIONS":
            return self.api_app(environ, start_response)
        body, response = request.get_data(), failure
        if request.path not in self.failing_paths:
            environ["wsgi.input"] = Request.from_values(data=body).input_stream
            response = Response.from_app(self.api_app, environ, buffered=True)
        if request.path in self.unacknowledged_paths:
            response = failure
        self.requests.append((request.path, response.status_code, body))
        return response(environ, start_response)

    def create_token(self):
        body = {"user_id": self.user_id, "expires_in": self.token_lifetime}
        return self.client.post("/v1/tokens", json=body).json()

    def get_statuses(self, path):
        return [status for request_path, status, _ in self.requests if request_path == path]

    def get_events(self, type, user_id=None):
        """Return the stored events of `type`, with `time` as a timestamp."""
        user_export = self.client.get(f"/v1/users/{user_id or self.user_id}").json()
        return [
            event | {"time": parse_time(event["time"], "time")}
            for event in user_export.get("events", ())
            if event["type"] == type
        ]

    def get_preferences(self):
        return self.client.get(f"/v1/users/{quote(self.user_id)}/preferences").json()


@contextmanager
def run_publisher_site(home_directory):
    """Yield a site with `ARTICLE_COUNT` articles, of which the oldest three are one story."""
    site = PublisherSite()
    with (
        serve_wsgi(site.handle_site_request) as site.url,
        serve_wsgi(site.handle_api_request) as site.api_url,
    ):
        settings = Settings(home=str(home_directory)).with_overrides(
            {
                "api": {"cors_origins": [site.url], "public_lists": True},
                "ads": {"positions": [3]},
                "feed": {"exploration": 0},
            }
        )
        open_store(settings).articles.put_many(_make_articles(site.url, time.time() - 60))
        with run_in_process(settings) as (container, site.client):
            site.api_app = create_app(container)
            yield site


def _make_articles(site_url, now):
    articles = [
        Article(
            f"a{index}",
            f"{secrets.token_hex(4)} {secrets.token_hex(4)}",
            url=f"{site_url}/{'redirect' if index % 2 else 'story'}?a{index}",
            category=("Sport", "Food", "Arts")[index % 3],
            attributes={"author": AUTHOR} if index % 4 == 0 else {},
            story_id="strike" if index >= ARTICLE_COUNT - 4 else "",
            published_at=now - 60 * index,
        )
        for index in range(ARTICLE_COUNT - 1)
    ]
    markup_article = Article(
        "markup", MARKUP, MARKUP, category=MARKUP, url="javascript:void(0)", published_at=now - HOUR
    )
    return [*articles, markup_article]


class SiteVisitor:
    """A browser tab. Time stands still for it and for the server, except in `advance_time`."""

    def __init__(self, page, site, monkeypatch):
        self.page, self.site, self.now = page, site, round(time.time())
        monkeypatch.setattr(time, "time", lambda: self.now)
        page.clock.install(time=self.now - HOUR)
        page.clock.pause_at(self.now)
        # Otherwise the machine's speed would decide which requests time out.
        page.add_init_script("AbortSignal.timeout = () => new AbortController().signal")

    def advance_time(self, seconds):
        """Each timer that becomes due fires once."""
        with _CLOCK_LOCK:
            self.now += seconds
            self.page.clock.fast_forward(round(seconds * 1000))

    def open_feed(self, options="token"):
        self.site.scripts["/"] = f"window.widget = Newsstand.mount(feed, {{query, {options}}})"
        self.page.goto(self.site.url)
        self.wait_for_cards()

    def wait_for_cards(self):
        self.page.locator(".ns-item").first.wait_for()

    def open_article(self, index=0):
        """Click the headline of the card at `index`, and return the article's id."""
        card = self.page.locator(".ns-item").nth(index)
        article_id = card.get_attribute("data-id")
        card.locator(".ns-title").click()
        self.page.wait_for_url(f"**/story?{article_id}")
        return article_id

    def set_visibility(self, state):
        """A headless browser never hides a tab."""
        self.page.evaluate(
            """value => {
                Object.defineProperty(document, "visibilityState", {value, configurable: true});
                if (value === "visible") delete document.visibilityState;
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            state,
        )

    def get_card_ids(self, root="body"):
        return self.page.locator(f"{root} .ns-item:visible").evaluate_all(
            "cards => cards.map(card => card.dataset.id)"
        )

    def scroll_until(self, predicate):
        self.wait_until(
            lambda: (
                predicate() or self.page.evaluate("void scrollTo(0, document.body.scrollHeight)")
            )
        )

    def wait_for_events(self, type, step_seconds=0):
        return self.wait_until(lambda: self.site.get_events(type), step_seconds)

    def wait_for_empty_queue(self, step_seconds=0):
        """Wait until the server has acknowledged every event."""
        script = """[localStorage, sessionStorage].flatMap(Object.keys)
            .every(key => !key.startsWith("newsstand:event:"))"""
        self.wait_until(lambda: self.page.evaluate(script), step_seconds)

    def wait_until(self, predicate, step_seconds=0):
        """Sleep through Playwright, whose event loop must keep handling browser messages."""
        deadline = time.monotonic() + 30
        while not (result := predicate()):
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(20)
            if step_seconds:
                self.advance_time(step_seconds)
        return result

"""Requests to the posts collection of the WordPress REST API."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from indexer.ingestion.download import Download, HttpStatusError, download_document, redact_url
from indexer.ingestion.feeds.writer import make_wordpress_feed
from newsstand.errors import InvalidInputError
from newsstand.formats.wordpress.rest import Post, decode_posts
from newsstand.settings.maintenance import PollSettings

PAGE_SIZE = 100  # The API's maximum.

_API_URL_PATTERN = re.compile(
    r"^[^?#]*/wp-json/?([?#]|$)|^[^?#]*/wp/v2\b|[?&]rest_route=(/|%2F)(wp(/|%2F)v2|&|$)"
)
_PATH_PATTERN = re.compile(r"(.*?)(/wp-json)?(?:/wp/v2(?:/(.+?))?)?/*")
_OVERRIDDEN_PARAMETERS = ("page", "per_page", "offset", "order", "orderby", "_embed", "_fields")


class Page(NamedTuple):
    """One page of a listing."""

    posts: list[Post]
    total_count: int | None
    """The number of posts on all pages, unless a proxy removed the header."""


class _SiteIndex(msgspec.Struct):
    name: str


def is_api_url(url: str) -> bool:
    """Return whether `url` is the root of a WordPress REST API, or one of its collections."""
    return bool(_API_URL_PATTERN.search(url))


class PostsApi:
    """The posts at the URL of a site, of its API, or of a collection with any filters."""

    def __init__(self, url: str, settings: PollSettings) -> None:
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise InvalidInputError(f"{redact_url(url)} is not a URL: {error}") from error
        self._settings, self.name = settings, redact_url(url)
        self._filters = [
            pair for pair in parse_qsl(parts.query) if pair[0] not in _OVERRIDDEN_PARAMETERS
        ]
        route = dict(self._filters).get("rest_route")
        self._filters = [pair for pair in self._filters if pair[0] != "rest_route"]
        match = _PATH_PATTERN.fullmatch(parts.path.rstrip("/") + (route or ""))
        assert match
        self._site_url = f"{parts.scheme}://{parts.netloc}{match[1]}"
        self._collection = match[3] or "posts"
        # WordPress.com has no prefix; a site without pretty permalinks has only `rest_route`.
        self._prefix: str | None = None if route else match[2] or ("" if match[3] else "/wp-json")
        self.is_filtered = bool(self._filters)
        self.feed = make_wordpress_feed(
            redact_url(self._site_url), self._collection + urlencode(self._filters)
        )

    def select_url_form(self) -> None:
        """Use `rest_route` if the site serves nothing at /wp-json/."""
        try:
            next(self.iter_pages(_fields="id"), None)
        except InvalidInputError as error:
            prefix, self._prefix = self._prefix, None
            try:
                next(self.iter_pages(_fields="id"), None)
            except InvalidInputError:
                self._prefix = prefix
                raise error from None

    def get_site_name(self) -> str:
        """Return the site's title, or "" if its index cannot be read."""
        with suppress(InvalidInputError, msgspec.DecodeError, UnicodeError, RecursionError):
            index = self._download("/", [("_fields", "name")])
            return msgspec.json.decode(index.content, type=_SiteIndex).name
        return ""

    def iter_pages(self, **parameters: str) -> Iterator[Page]:
        """Yield the pages of a listing, which by default is newest first."""
        seen_ids: set[object] = set()
        for number in count(1):
            query = parameters | {"per_page": str(PAGE_SIZE), "page": str(number)}
            try:
                response = self._download(
                    f"/wp/v2/{self._collection}", [*self._filters, *query.items()]
                )
            except HttpStatusError as error:
                if number > 1 and b"rest_post_invalid_page_number" in error.content:
                    return
                raise
            posts = decode_posts(response.content, response.name)
            if seen_ids.issuperset(ids := [post["id"] for post in posts]):
                return  # The page is empty, or a cache ignores the page number.
            seen_ids.update(ids)
            yield Page(posts, _get_count(response, "X-WP-Total"))
            if number == _get_count(response, "X-WP-TotalPages"):
                return

    def get_post(self, id: str) -> Post:
        """Return one post, or raise `HttpStatusError` if the site refuses it."""
        response = self._download(f"/wp/v2/{self._collection}/{id}", self._filters)
        return next(iter(decode_posts(response.content, response.name)), {})

    def _download(self, route: str, query: list[tuple[str, str]]) -> Download:
        if self._prefix is None:
            url = f"{self._site_url}/?{urlencode([('rest_route', route), *query])}"
        else:
            url = f"{self._site_url}{self._prefix}{route}?{urlencode(query)}"
        return download_document(url.removesuffix("?"), self._settings)


def _get_count(response: Download, header: str) -> int | None:
    text = response.headers.get(header, "")
    return int(text) if text.isdecimal() else None

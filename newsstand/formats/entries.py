"""Validation of the items of feeds, sitemaps and WordPress, whatever their syntax."""

import textwrap
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import NamedTuple
from urllib.parse import urljoin

import msgspec

from newsstand.data.attributes import MAX_LIST_VALUES
from newsstand.data.plain_text import to_plain_text
from newsstand.data.records import Article
from newsstand.data.schemas import (
    MAX_BODY_LENGTH,
    MAX_LABEL_LENGTH,
    MAX_SUMMARY_LENGTH,
    MAX_TAGS,
    ArticleInput,
)
from newsstand.data.urls import get_url_host
from newsstand.errors import InvalidInputError
from newsstand.formats.dates import parse_date
from newsstand.formats.row_errors import RowErrorHandler, format_row_error
from newsstand.timestamps import DAY

_MAX_EMBARGO_SECONDS = 366 * DAY
_MAX_AUTHORS = 20


class FeedItem(NamedTuple):
    """An item's values as its document has them, except that the URLs are absolute."""

    id: str = ""
    guid: str = ""
    """The id in the site's RSS feed, if it differs from `id`."""
    title: str = ""
    summary: str = ""
    body: str = ""
    categories: Sequence[str] = ()
    tags: Sequence[str] = ()
    source: str = ""
    url: str = ""
    image_url: str = ""
    authors: Sequence[str] = ()
    language: str = ""
    published: str | float = ""
    updated: str | float = ""


class FeedEntry(NamedTuple):
    """A valid item. The id of `article` is the item's id, or else its link."""

    article: Article
    updated_at: float | None
    """The fallback for a missing `published_at`, applied when the article is first imported."""
    guid: str
    """Empty if the item has no id."""


@dataclass(frozen=True)
class EntryParser:
    """Converts items to entries, and reports their errors."""

    on_row_error: RowErrorHandler
    on_warning: RowErrorHandler
    """Receives the errors despite which an item is stored."""
    zone: tzinfo = UTC
    time_format: str = ""

    def parse_item(self, item: FeedItem, location: str) -> FeedEntry | None:
        """Return the entry, or None after reporting that `item` is invalid."""
        try:
            article = _build_article(item)
        except (InvalidInputError, msgspec.ValidationError) as error:
            self.on_row_error(location, format_row_error(error))
            return None
        published_at = self._parse_date(item.published, "published_at", location)
        return FeedEntry(
            msgspec.structs.replace(article, published_at=published_at),
            self._parse_date(item.updated, "updated", location) if published_at is None else None,
            item.guid or item.id,
        )

    def _parse_date(self, value: str | float, field: str, location: str) -> float | None:
        if not (value := value.strip() if isinstance(value, str) else value):
            return None
        try:
            timestamp = parse_date(value, field, self.zone, self.time_format)
            if timestamp > time.time() + _MAX_EMBARGO_SECONDS:
                raise InvalidInputError(f"{field}: {value!r} is over a year in the future")
        except InvalidInputError as error:
            self.on_warning(location, f"{error}. The item is stored without this date")
            return None
        return timestamp


def resolve_http_url(link: str | None, base_url: str = "") -> str:
    """Return `link` as an absolute http or https URL, or "" if it cannot be one."""
    url = "".join(part.strip() for part in (link or "").splitlines())
    if url and not get_url_host(url):
        with suppress(ValueError):
            url = urljoin(base_url, url)
    return url if get_url_host(url) else ""


def _build_article(item: FeedItem) -> Article:
    summary = _to_single_line(item.summary)
    # RSS, JSON Feed and WordPress all allow a post with no title.
    title = _to_single_line(item.title) or textwrap.shorten(
        (summary or _to_single_line(item.body))[:1000], 120, placeholder="…"
    )
    if not ((item.id or item.url) and title):
        raise InvalidInputError("an item requires an id or a link, and a title or text")
    category, *other_categories = _to_labels(item.categories, MAX_LIST_VALUES // 2) or [""]
    attributes = {
        "author": _to_labels(item.authors, _MAX_AUTHORS),
        # Without the region, so that `language:en` matches both en-US and en-gb.
        "language": item.language.strip().replace("_", "-").partition("-")[0].lower()[:8],
        "other_categories": other_categories,
    }
    fields = {
        "id": item.id or item.url,
        "title": title,
        "summary": summary[:MAX_SUMMARY_LENGTH],
        "body": item.body[:MAX_BODY_LENGTH],
        "category": category,
        "tags": _to_labels(item.tags, MAX_TAGS),
        "source": _to_single_line(item.source)[:MAX_LABEL_LENGTH],
        "url": item.url,
        "image_url": item.image_url,
        "attributes": {name: value for name, value in attributes.items() if value},
    }
    return msgspec.convert(fields, ArticleInput).to_record(now=0)


def _to_labels(texts: Iterable[str], limit: int) -> list[str]:
    labels = (_to_single_line(text)[:MAX_LABEL_LENGTH] for text in texts)
    return list(dict.fromkeys(filter(None, labels)))[:limit]


def _to_single_line(markup: str) -> str:
    return " ".join(to_plain_text(markup[: 5 * MAX_SUMMARY_LENGTH]).split())

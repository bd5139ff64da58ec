"""Parsing of RSS, Atom and JSON Feed documents."""

import io
import re
from collections.abc import Iterator
from typing import Any

import feedparser
import msgspec

from newsstand.errors import InvalidInputError
from newsstand.formats.entries import EntryParser, FeedEntry, FeedItem, resolve_http_url
from newsstand.formats.images import select_image
from newsstand.formats.row_errors import format_row_error

_LONG_ENTITY_PATTERN = re.compile(rb"<!ENTITY[^>]{200}")
_CLOSING_TAG_PATTERN = re.compile(rb"</(\w+:)?(rss|feed|RDF)\s*>")

# `EntryParser` reads the dates. A handler that always succeeds makes feedparser skip its own.
feedparser.registerDateHandler(lambda _: (0,) * 9)


class _JsonAuthor(msgspec.Struct):
    name: str | None = None


class _JsonMetadata(msgspec.Struct, kw_only=True):
    """The fields that an item inherits from its feed."""

    author: _JsonAuthor | str | None = None
    authors: list[_JsonAuthor | str] | None = None
    language: str | None = None

    def get_author_names(self) -> list[str]:
        authors = self.authors or filter(None, [self.author])
        return [author if isinstance(author, str) else author.name or "" for author in authors]


class _JsonItem(_JsonMetadata):
    id: str | int | None = None
    url: str | None = None
    external_url: str | None = None
    title: str | None = None
    summary: str | None = None
    content_html: str | None = None
    content_text: str | None = None
    image: str | None = None
    banner_image: str | None = None
    tags: list[str] | None = None
    date_published: Any = None
    date_modified: Any = None


class _JsonFeed(_JsonMetadata):
    version: str
    items: list[msgspec.Raw]
    title: str | None = None
    home_page_url: str | None = None
    feed_url: str | None = None


def read_feed(
    content: bytes,
    name: str,
    parser: EntryParser,
    *,
    base_url: str = "",
    charset: str | None = None,
) -> Iterator[FeedEntry]:
    """Yield the valid entries of a feed document.

    `name` labels error messages. `base_url` and `charset` come from the HTTP response, if any.
    """
    stripped_content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    items = (
        _read_json_items(stripped_content, name, base_url)
        if stripped_content.startswith(b"{")
        else _read_xml_items(content, name, base_url, charset)
    )
    for number, item in enumerate(items, 1):
        if isinstance(item, str):
            parser.on_row_error(f"{name}, item {number}", item)
        elif entry := parser.parse_item(item, f"{name}, item {number}"):
            yield entry


def _read_json_items(content: bytes, name: str, base_url: str) -> Iterator[FeedItem | str]:
    """Yield each item, or its error message."""
    try:
        feed = msgspec.json.decode(content, type=_JsonFeed)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInputError(f"{name} is not a JSON Feed: {error}") from error
    base_url = resolve_http_url(feed.home_page_url or feed.feed_url, base_url) or base_url
    for raw_item in feed.items:
        try:
            yield _extract_json_item(msgspec.json.decode(raw_item, type=_JsonItem), feed, base_url)
        except UnicodeError:
            yield "invalid UTF-8; JSON Feed requires UTF-8"
        except msgspec.ValidationError as error:
            yield format_row_error(error)


def _extract_json_item(item: _JsonItem, feed: _JsonFeed, base_url: str) -> FeedItem:
    images = [{"url": item.image}, {"url": item.banner_image}]
    return FeedItem(
        id="" if item.id is None else str(item.id),
        title=item.title or "",
        summary=item.summary or "",
        body=item.content_html or item.content_text or "",
        categories=(item.tags or [])[:1],
        tags=item.tags or [],
        source=feed.title or "",
        url=resolve_http_url(item.url or item.external_url, base_url),
        image_url=select_image(images, item.content_html or "", base_url),
        authors=item.get_author_names() or feed.get_author_names(),
        language=item.language or feed.language or "",
        published=str(item.date_published or ""),
        updated=str(item.date_modified or ""),
    )


def _read_xml_items(
    content: bytes, name: str, base_url: str, charset: str | None
) -> Iterator[FeedItem]:
    markup = content.replace(b"\0", b"")  # Makes the byte patterns match UTF-16 too.
    if _LONG_ENTITY_PATTERN.search(markup):
        raise InvalidInputError(f"{name} defines an XML entity of over 200 characters; remove it")
    headers = {"content-type": f"application/xml; charset={charset}"} if charset else None
    try:
        parsed = feedparser.parse(
            io.BytesIO(content),  # feedparser treats raw bytes as a file name.
            response_headers=headers,
            sanitize_html=False,
            resolve_relative_uris=False,
        )
    except (ValueError, OverflowError, AssertionError) as error:
        raise InvalidInputError(f"{name} is not a readable feed: {error}") from error
    if not parsed.get("version"):
        raise InvalidInputError(
            f"{name} is not RSS, Atom, JSON Feed or a sitemap; "
            "use the feed's URL, not the website's"
        )
    if parsed.bozo and not _CLOSING_TAG_PATTERN.search(markup):
        raise InvalidInputError(f"{name} is truncated (cut short); fetch it again")
    channel = dict(parsed.feed)
    if not parsed.version.startswith("atom"):  # Only Atom's entries inherit the feed's authors.
        channel |= {"author": "", "authors": ()}
    self_links = [link.get("href") for link in channel.get("links", ()) if link.rel == "self"]
    links = (resolve_http_url(link, base_url) for link in (channel.get("link"), *self_links))
    base_url = next(filter(None, links), base_url)
    return (_extract_xml_item(entry, channel, base_url) for entry in parsed.entries)


def _extract_xml_item(entry: Any, channel: dict[str, Any], base_url: str) -> FeedItem:
    fields = dict(entry)  # A plain dict has none of feedparser's fallback key aliases.
    link = fields.get("feedburner_origlink") or fields.get("link") or ""
    # Without a link, feedparser substitutes the guid, even if it is not a URL.
    if link == fields.get("id") and not link.startswith("/"):
        link = resolve_http_url(link)
    body = max((part.value for part in fields.get("content", ())), key=len, default="")
    # feedparser also copies the content to "summary", but then sets no detail.
    summary = fields.get("summary_detail", {}).get("value", "")
    tags = [term for tag in fields.get("tags", ()) if (term := tag["term"] or "").strip()]
    links = map(dict, fields.get("links", ()))
    enclosures = [{**link, "url": link.get("href")} for link in links if link["rel"] == "enclosure"]
    images = [
        *fields.get("media_thumbnail", ()),
        *filter(_is_image, [*fields.get("media_content", ()), *enclosures]),
    ]
    return FeedItem(
        id=fields.get("id") or "",
        title=fields.get("title") or "",
        summary=summary,
        body=body,
        categories=tags[:1],
        tags=tags,
        source=channel.get("title") or "",
        url=resolve_http_url(link, base_url),
        image_url=select_image(images, body + summary, base_url),
        authors=_get_author_names(fields if "authors" in fields else channel),
        language=fields.get("language") or channel.get("language") or "",
        published=fields.get("published") or "",
        updated=fields.get("updated") or "",
    )


def _get_author_names(fields: dict[str, Any]) -> list[str]:
    # feedparser misreads RSS's "address (name)" if the top-level domain has over four letters.
    if match := re.fullmatch(r"[^\s@]+@\S+ \((.+)\)", fields.get("author") or ""):
        return [match[1]]
    return [author.get("name") or "" for author in fields.get("authors", ())]


def _is_image(media: dict[str, str]) -> bool:
    return (media.get("medium") or media.get("type") or "image").startswith("image")

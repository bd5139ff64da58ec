"""Parsing of news sitemaps and sitemap indexes."""

import io
import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from newsstand.formats.entries import EntryParser, FeedEntry, FeedItem, resolve_http_url
from newsstand.formats.images import select_image
from newsstand.formats.xml_stream import find_text, get_local_name, iter_xml_elements

_FIRST_TAG_PATTERN = re.compile(rb"<!--.*?-->|<(?:[\w.-]+:)?([a-zA-Z]\w*)", re.DOTALL)


class Sitemap(NamedTuple):
    """The contents of a sitemap or of an index."""

    entries: list[FeedEntry]
    other_url_count: int
    """The number of URLs without a `news:news` element, which have no title."""
    child_urls: list[str]


def is_sitemap(content: bytes) -> bool:
    """Return whether the root element of `content` is that of a sitemap or of an index."""
    tags = (match[1] for match in _FIRST_TAG_PATTERN.finditer(content[:4096].replace(b"\0", b"")))
    return next(filter(None, tags), None) in (b"urlset", b"sitemapindex")


def read_sitemap(content: bytes, name: str, parser: EntryParser, base_url: str = "") -> Sitemap:
    """Return the valid news entries of a sitemap, or the sitemaps that an index lists."""
    entries, other_url_count, child_urls = [], 0, []
    for number, element in enumerate(iter_xml_elements(io.BytesIO(content), name, depth=1), 1):
        location = find_text(element, "loc")
        url = resolve_http_url(location, base_url)
        if get_local_name(element) == "sitemap":
            child_urls.append(url or location)
        elif element.find("{*}news") is None:
            other_url_count += 1
        elif entry := parser.parse_item(_extract_item(element, url), f"{name}, item {number}"):
            entries.append(entry)
    return Sitemap(entries, other_url_count, child_urls)


def _extract_item(element: Element, url: str) -> FeedItem:
    images = [{"url": image.text} for image in element.iterfind("{*}image/{*}loc")]
    return FeedItem(
        title=find_text(element, "news/title"),
        tags=find_text(element, "news/keywords").split(","),
        source=find_text(element, "news/publication/name"),
        url=url,
        image_url=select_image(images, "", url),
        language=find_text(element, "news/publication/language"),
        published=find_text(element, "news/publication_date"),
        updated=find_text(element, "lastmod"),
    )

"""Streaming of a WordPress export (WXR), which is RSS with every post, public or not."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import IO
from xml.etree.ElementTree import Element

from newsstand.errors import InvalidInputError
from newsstand.formats.dates import parse_date
from newsstand.formats.entries import EntryParser, FeedEntry, FeedItem, resolve_http_url
from newsstand.formats.images import select_image
from newsstand.formats.wordpress.visibility import HiddenPost, get_hidden_reason
from newsstand.formats.xml_stream import find_text, get_local_name, iter_xml_elements

StreamOpener = Callable[[], AbstractContextManager[IO[bytes]]]

HEAD_SIZE = 2**16
_NAMESPACE_PATTERN = re.compile(rb"""<[^<>]*xmlns:\w+\s*=\s*["']https?://wordpress\.org/export/""")


def is_export(content: bytes) -> bool:
    """Return whether the first `HEAD_SIZE` bytes of a document declare the export namespace."""
    markup = content[:HEAD_SIZE].replace(b"\0", b"")  # Makes the pattern match UTF-16 too.
    return bool(_NAMESPACE_PATTERN.search(markup.partition(b"<![CDATA[")[0]))


class ExportFile:
    """An export. A first pass reads the attachments, which may follow the posts that show them."""

    def __init__(self, open_stream: StreamOpener, name: str) -> None:
        self._open_stream, self._name = open_stream, name
        self._channel: dict[str, str] = {}
        self._author_names: dict[str, str] = {}
        self._attachment_urls: dict[str, str] = {}
        for element in self._iter_channel_elements():
            if element.tag == "item":
                if url := find_text(element, "attachment_url"):
                    self._attachment_urls[find_text(element, "post_id")] = url
            elif login := find_text(element, "author_login"):
                self._author_names[login] = find_text(element, "author_display_name")
            else:
                self._channel.setdefault(element.tag, (element.text or "").strip())
        self.site_url = resolve_http_url(self._channel.get("link"))
        self.exported_at: float | None = None
        with suppress(InvalidInputError):
            self.exported_at = parse_date(self._channel.get("pubDate", ""), "pubDate")

    def read_posts(
        self, post_type: str, parser: EntryParser, skipped_counts: Counter[str]
    ) -> Iterator[FeedEntry | HiddenPost]:
        """Yield the public posts of `post_type` and all hidden ones, counting those not stored."""
        items = (element for element in self._iter_channel_elements() if element.tag == "item")
        for number, element in enumerate(items, 1):
            fields = {_get_field_name(child): child.text or "" for child in reversed(element)}
            is_protected = bool(fields.get("post_password"))
            fields = {name: text.strip() for name, text in fields.items()}
            item_type, guid = fields.get("post_type", "post"), fields.get("guid", "")
            id = fields.get("post_id") or guid
            url = resolve_http_url(fields.get("link"), self.site_url)
            # An ordinary feed may declare the namespace without using it.
            status = fields.get("status", "" if "post_type" in fields else "publish")
            if reason := get_hidden_reason(item_type, status, is_protected):
                skipped_counts[reason] += 1
                yield HiddenPost(id if item_type == post_type else "", guid, url)
            elif item_type != post_type:
                skipped_counts[f"of type {item_type[:40]}"] += 1
            else:
                item = self._extract_content(element, fields)._replace(id=id, guid=guid, url=url)
                if entry := parser.parse_item(item, f"{self._name}, item {number}"):
                    yield entry

    def _iter_channel_elements(self) -> Iterator[Element]:
        with self._open_stream() as stream:
            yield from iter_xml_elements(stream, self._name, depth=2)

    def _extract_content(self, element: Element, fields: dict[str, str]) -> FeedItem:
        terms = [
            (term.get("domain", "category"), term.text or "")
            for term in element.iterfind("category")
        ]
        featured_images = [
            {"url": self._attachment_urls.get(find_text(meta, "meta_value"))}
            for meta in element.iterfind("{*}postmeta")
            if find_text(meta, "meta_key") == "_thumbnail_id"
        ]
        body, login = fields.get("encoded", ""), fields.get("creator", "")
        utc_date = fields.get("post_date_gmt", "")
        return FeedItem(
            title=fields.get("title", ""),
            summary=fields.get("excerpt") or fields.get("description", ""),
            body=body,
            categories=[name for taxonomy, name in terms if taxonomy == "category"],
            tags=[name for taxonomy, name in terms if taxonomy in ("category", "post_tag", "tag")],
            source=self._channel.get("title", ""),
            image_url=select_image(featured_images, body, self.site_url),
            authors=[self._author_names.get(login) or login],
            language=self._channel.get("language", ""),
            published=f"{utc_date}Z"
            if utc_date.strip("0-: ")
            else fields.get("pubDate") or fields.get("post_date", ""),
        )


def _get_field_name(element: Element) -> str:
    return "excerpt" if element.tag.endswith("excerpt/}encoded") else get_local_name(element)

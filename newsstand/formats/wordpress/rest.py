"""Parsing of the posts that the WordPress REST API returns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from more_itertools import collapse

from newsstand.errors import InvalidInputError
from newsstand.formats.entries import EntryParser, FeedEntry, FeedItem, resolve_http_url
from newsstand.formats.images import select_image
from newsstand.formats.wordpress.visibility import HiddenPost, get_rest_hidden_reason

Post = dict[str, Any]

_RENDERED_FIELD_PATTERN = re.compile(rb'"(?:title|guid)"\s*:\s*\{\s*"(?:rendered|raw)"')


def is_rest_response(content: bytes) -> bool:
    """Return whether the start of a document is that of JSON posts."""
    head = content[: 2**16].removeprefix(b"\xef\xbb\xbf").lstrip()
    return head.startswith((b"[", b"{")) and bool(_RENDERED_FIELD_PATTERN.search(head))


def decode_posts(content: bytes, name: str) -> list[Post]:
    """Return the posts in a JSON array, or the one in an object. Each has an `id`."""
    try:
        posts = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=list[Post] | Post)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInputError(f"{name} is not a list of WordPress posts: {error}") from error
    post_list: list[Post] = posts if isinstance(posts, list) else [posts]
    if not all(_get_text(post, "id").isdecimal() for post in post_list):
        raise InvalidInputError(f"{name} is not a list of WordPress posts: an item has no id")
    return post_list


def read_posts(
    posts: Sequence[Post], name: str, source: str, parser: EntryParser, skipped_counts: Counter[str]
) -> Iterator[FeedEntry | HiddenPost]:
    """Yield the valid public posts and the hidden ones, which are counted by reason."""
    for post in posts:
        id, guid = _get_text(post, "id"), _get_text(post, "guid", "rendered")
        url = resolve_http_url(_get_text(post, "link"))
        if reason := get_rest_hidden_reason(post):
            skipped_counts[reason] += 1
            yield HiddenPost(id, guid, url)
            continue
        item = _extract_content(post, url)._replace(id=id, guid=guid, url=url, source=source)
        if entry := parser.parse_item(item, f"{name}, post {id}"):
            yield entry


def _extract_content(post: Post, url: str) -> FeedItem:
    terms = [
        (_get_text(term, "taxonomy"), _get_text(term, "name"))
        for term in _get_embedded(post, "wp:term")
    ]
    images = [
        *(
            {"url": _get_text(media, "source_url")}
            for media in _get_embedded(post, "wp:featuredmedia")
        ),
        {"url": _get_text(post, "jetpack_featured_media_url")},
    ]
    body, utc_date = _get_text(post, "content", "rendered"), _get_text(post, "date_gmt")
    return FeedItem(
        title=_get_text(post, "title", "rendered"),
        summary=_get_text(post, "excerpt", "rendered"),
        body=body,
        categories=[name for taxonomy, name in terms if taxonomy == "category"],
        tags=[name for taxonomy, name in terms if taxonomy in ("category", "post_tag")],
        image_url=select_image(images, body, url),
        authors=[_get_text(author, "name") for author in _get_embedded(post, "author")],
        published=f"{utc_date.removesuffix('Z')}Z" if utc_date else _get_text(post, "date"),
    )


def _get_embedded(post: Post, relation: str) -> Iterator[Any]:
    return collapse(_get_value(post, "_embedded", relation), base_type=dict)


def _get_value(value: Any, *path: str) -> Any:
    """Return the value at `path`, or None. Plugins and errors change the shape of any field."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _get_text(value: Any, *path: str) -> str:
    value = _get_value(value, *path)
    return str(value) if type(value) in (str, int) else ""

"""Combining the versions of an article that several feeds list, so that no poll undoes another."""

from collections.abc import Iterable
from itertools import chain

import msgspec
from msgspec import structs
from xxhash import xxh3_64_hexdigest

from newsstand.data.attributes import MAX_LIST_VALUES
from newsstand.data.records import Article, Listing
from newsstand.data.schemas import MAX_TAGS
from newsstand.data.selectors import SECONDARY_ATTRIBUTES
from newsstand.data.urls import get_url_key

_MAX_LISTINGS = 16
_CONTENT_FIELDS = ("title", "summary", "body", "url", "image_url", "published_at")


def merge_listing(feed_id: str, item: Article, article_id: str, stored: Article | None) -> Article:
    """Return the article to store when the feed `feed_id` lists it as `item`.

    It has the labels of all its feeds, and the text of the one that last changed its version.
    """
    listings = {listing.feed_id: listing for listing in stored.listings} if stored else {}
    if (
        stored
        and not listings
        and not (stored.source == item.source and stored.id.endswith(item.id))
    ):
        listings[""] = _make_listing("", stored)  # It came from the API or a file.
    previous, listing = listings.get(feed_id), _make_listing(feed_id, item)
    if previous and not listing.source:
        listing = structs.replace(listing, source=previous.source)
    listings[feed_id] = listing
    if len(listings) > _MAX_LISTINGS:
        del listings[list(listings)[1]]

    article = structs.replace(item, id=article_id)
    if stored:
        attributes = stored.attributes | item.attributes
        if len(listings) > 1:
            is_newer = (
                previous.content_hash != listing.content_hash
                if previous
                else len({stored.source, item.source} - {""}) < 2
            )
            preferred, fallback = (item, stored) if is_newer else (stored, item)
            content = {
                field: getattr(preferred, field) or getattr(fallback, field)
                for field in _CONTENT_FIELDS
            }
            if content["published_at"] == stored.published_at:
                content["published_at"] = None  # Retained by the store, and not shifted again.
            article = structs.replace(article, **content)
            attributes = fallback.attributes | preferred.attributes
        article = structs.replace(
            article, attributes=attributes, expires_at=stored.expires_at, story_id=stored.story_id
        )
    return _apply_labels(article, tuple(listings.values()))


def _make_listing(feed_id: str, item: Article) -> Listing:
    other_categories = item.attributes.get("other_categories")
    content = item.title, item.summary, item.body, item.image_url, item.published_at
    return Listing(
        feed_id,
        item.id,
        xxh3_64_hexdigest(
            msgspec.msgpack.encode((content, get_url_key(item.url), item.attributes))
        ),
        item.source,
        _get_distinct(
            [item.category, *(other_categories if isinstance(other_categories, tuple) else ())]
        ),
        item.tags,
    )


def _apply_labels(article: Article, listings: tuple[Listing, ...]) -> Article:
    labels = {
        "category": _get_distinct(chain(*(listing.categories for listing in listings))),
        "source": _get_distinct(listing.source for listing in listings),
    }
    attributes = dict(article.attributes)
    for attribute, name in SECONDARY_ATTRIBUTES.items():
        attributes.pop(attribute, None)
        if other_values := labels[name][1:MAX_LIST_VALUES]:
            attributes[attribute] = other_values
    return structs.replace(
        article,
        category=next(iter(labels["category"]), ""),
        source=next(iter(labels["source"]), ""),
        tags=_get_distinct(chain(*(listing.tags for listing in listings)))[:MAX_TAGS],
        attributes=attributes,
        listings=listings,
    )


def _get_distinct(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, labels)))

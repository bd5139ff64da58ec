"""Deciding which stored article each feed entry is.

Feeds change guids, reuse them, and link many items to one page. Two of guid, link and title must
therefore agree. A guid or a link suffices only if no other entry has it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from indexer.repositories.article_keys import find_articles, get_listing_key
from indexer.store import Store
from newsstand.data.records import Article
from newsstand.data.schemas import MAX_ID_LENGTH
from newsstand.data.urls import get_url_host, get_url_key
from newsstand.formats.entries import FeedEntry

_MAX_SCORE = 20
_SERIAL_ID_PATTERN = re.compile(r"\d{3}|=\d")


class Feed(NamedTuple):
    """The origin of entries."""

    id: str
    has_stable_ids: bool = False
    """Whether an item's id is a database key, which neither changes nor is reused."""


class IdentifiedEntry(NamedTuple):
    """An entry, the id of its article, and that article if it is stored."""

    entry: FeedEntry
    article_id: str
    stored: Article | None


def get_item_id(feed: Feed, article: Article) -> str | None:
    """Return the id under which `feed` lists `article`, or None if it does not."""
    return next((item.item_id for item in article.listings if item.feed_id == feed.id), None)


def identify_entries(
    store: Store, feed: Feed, entries: Sequence[FeedEntry]
) -> list[IdentifiedEntry]:
    """Return one result for each distinct article among `entries`."""
    entries = _remove_repeats(feed, entries)
    matcher = _EntryMatcher(feed, entries)
    stored_by_id = store.articles.get_many({id for entry in entries for id in _list_ids(entry)})
    keys = [
        {get_url_key(article.url), get_listing_key(feed.id, article.id)} - {""}
        for article, _, _ in entries
    ]
    stored_by_key = find_articles(store, set[str]().union(*keys))

    matches = []
    for index, entry in enumerate(entries):
        linked = [article for key in keys[index] for article in stored_by_key[key]]
        for stored in [*linked, *filter(None, map(stored_by_id.get, _list_ids(entry)))]:
            if score := matcher.score_match(entry, stored, linked):
                matches.append((score, index, stored))
    # Among copies stored under several guids, a withdrawn one wins, so that it stays withdrawn.
    matches.sort(key=lambda match: (-match[0], not match[2].withdrawn, match[1], match[2].id))
    stored_by_index: dict[int, Article] = {}
    used_ids = set()
    for _, index, stored in matches:
        if index not in stored_by_index and stored.id not in used_ids:
            stored_by_index[index] = stored
            used_ids.add(stored.id)

    results = []
    used_ids |= stored_by_id.keys()
    for index, entry in enumerate(entries):
        match = stored_by_index.get(index)
        new_ids = (id for id in matcher.list_new_ids(entry, stored_by_id) if id not in used_ids)
        article_id = match.id if match else next(new_ids, _make_unique_id(entry))
        results.append(IdentifiedEntry(entry, article_id, match))
        used_ids.add(article_id)
    return results


def _remove_repeats(feed: Feed, entries: Sequence[FeedEntry]) -> list[FeedEntry]:
    """Feeds list the newest item first, so the first version of each is retained."""
    distinct_entries, seen_pairs = [], set[object]()
    for entry in entries:
        article = entry.article
        values = entry.guid and article.id, get_url_key(article.url), article.title
        pairs: set[object] = (
            {article.id}
            if feed.has_stable_ids
            else {*combinations([(i, value) for i, value in enumerate(values) if value], 2)}
        )
        if seen_pairs.isdisjoint(pairs):
            distinct_entries.append(entry)
        seen_pairs |= pairs
    return distinct_entries


class _EntryMatcher:
    """Compares the entries of one document with stored articles."""

    def __init__(self, feed: Feed, entries: Sequence[FeedEntry]) -> None:
        self._feed = feed
        self._id_counts = Counter(entry.article.id for entry in entries)
        self._link_counts = Counter(get_url_key(entry.article.url) for entry in entries)

    def score_match(self, entry: FeedEntry, stored: Article, linked: Sequence[Article]) -> int:
        """Return the strength of the evidence that `entry` is `stored`; 0 if it is not.

        `linked` holds the stored articles that have the entry's link.
        """
        article, link = entry.article, get_url_key(entry.article.url)
        listed_id = get_item_id(self._feed, stored)
        if self._feed.has_stable_ids and listed_id and (listed_id + article.id).isdecimal():
            return _MAX_SCORE if listed_id == article.id else 0
        same_link = link != "" and link in (get_url_key(stored.url), get_url_key(stored.id))
        same_title = stored.title == article.title
        # An id such as "17" is unique only within one source; a URI is global.
        same_guid = entry.guid != "" and (
            listed_id == article.id
            or stored.id == _make_unique_id(entry)
            or (
                stored.id in (article.id, entry.guid, _qualify_id(article))
                and (same_link or same_title or stored.source == article.source or ":" in stored.id)
            )
        )
        if same_guid + same_link + same_title >= 2:
            return 5 * same_guid + 4 * same_link + 3 * same_title
        if same_link and self._has_own_link(article):
            fragments = {url.partition("#")[2] for url in (article.url, stored.url)} - {""}
            is_shared = len(fragments) > 1 or len({other.title for other in linked}) > 1
            return 0 if is_shared else 2
        return int(same_guid and self._id_counts[article.id] == 1 and _is_revision(article, stored))

    def list_new_ids(self, entry: FeedEntry, stored_by_id: dict[str, Article]) -> list[str]:
        """Return the ids that a new article may get, the preferred one first."""
        article, ids = entry.article, []
        if self._id_counts[article.id] == 1:
            ids.append(article.id)
            holder = stored_by_id.get(article.id)
            if holder and article.source not in ("", holder.source) and ":" not in article.id:
                ids.append(_qualify_id(article))
        if self._has_own_link(article):
            ids.append(article.url)
        return [id for id in ids if len(id) <= MAX_ID_LENGTH]

    def _has_own_link(self, article: Article) -> bool:
        link = get_url_key(article.url)
        return self._link_counts[link] == 1 and link != get_url_host(article.url)


def _is_revision(article: Article, stored: Article) -> bool:
    """Return whether an item with a known guid, but a new title and link, is the same article."""
    if not (article.url and stored.url):
        return True
    is_same_site = ":" in article.id or get_url_host(article.url) == get_url_host(stored.url)
    if is_same_site and _SERIAL_ID_PATTERN.search(article.id):
        return True
    words, stored_words = ({*title.casefold().split()} for title in (article.title, stored.title))
    return 2 * len(words & stored_words) > min(len(words), len(stored_words)) or any(
        (value := getattr(article, field)) and value == getattr(stored, field)
        for field in ("published_at", "summary", "body")
    )


def _list_ids(entry: FeedEntry) -> set[str]:
    """Return the ids under which the entry may be stored."""
    article = entry.article
    return {article.id, entry.guid, _qualify_id(article), article.url, _make_unique_id(entry)} - {
        ""
    }


def _qualify_id(article: Article) -> str:
    return f"{article.source}:{article.id}"


def _make_unique_id(entry: FeedEntry) -> str:
    article = entry.article
    digest = xxh3_64_hexdigest(f"{get_url_key(article.url)} {article.title}".encode())
    return f"{article.id[: MAX_ID_LENGTH - 20]}#{digest}"

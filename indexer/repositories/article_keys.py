"""An index of articles by URL and by their ids in feeds, derived from the article stream."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial

import msgspec
from xxhash import xxh3_128_hexdigest

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.records import Article
from newsstand.data.urls import get_url_key

ARTICLE_IDS = DocumentCollection("article-key", frozenset[str], is_backed_up=False)
"""By hashed key: the articles that have, or once had, that key."""
KEY_CURSORS = DocumentCollection("article-key-cursor", str, is_backed_up=False)

_CURSOR_ID = "articles"
_ARTICLE_BATCH_SIZE = 1000
_MAX_ARTICLES_PER_KEY = 100  # Some feeds link every item to the home page.


def get_listing_key(feed_id: str, item_id: str) -> str:
    """Return the key of the article that has `item_id` in a feed, if that is not its own id."""
    return f"{feed_id} {item_id}"


def find_articles(store: Store, keys: Collection[str]) -> dict[str, list[Article]]:
    """Return the articles that have each `get_url_key` or `get_listing_key`, or an empty list."""
    while index_next_batch(store):
        pass
    hashes = {key: _hash_key(key) for key in keys}
    ids_by_hash = ARTICLE_IDS.get_many(store, hashes.values())
    articles_by_key = defaultdict(list)
    for article in store.articles.get_many(set().union(*ids_by_hash.values())).values():
        for key in _get_keys(article):
            articles_by_key[key].append(article)
    return {key: articles_by_key[key] for key in keys}


def index_next_batch(store: Store) -> bool:
    """Index a batch of the articles written since the last call. Return whether more follow."""
    cursor = KEY_CURSORS.get(store, _CURSOR_ID) or ""
    changes = store.articles.get_changes(cursor, _ARTICLE_BATCH_SIZE)
    if changes.items:
        _index_articles(store, changes.items)
        KEY_CURSORS.put(store, _CURSOR_ID, changes.cursor)
    return changes.has_more and bool(changes.items)


def _index_articles(store: Store, articles: Iterable[Article]) -> None:
    ids_by_hash: dict[str, set[str]] = defaultdict(set)
    for article in articles:
        for key in _get_keys(article):
            if len(ids := ids_by_hash[_hash_key(key)]) < _MAX_ARTICLES_PER_KEY:
                ids.add(article.id)
    if not ids_by_hash:
        return
    bodies = {key_hash: msgspec.json.encode(ids) for key_hash, ids in ids_by_hash.items()}
    store.documents.add_many(ARTICLE_IDS.kind, bodies)
    for key_hash, stored_ids in ARTICLE_IDS.get_many(store, ids_by_hash).items():
        if not ids_by_hash[key_hash] <= stored_ids and len(stored_ids) < _MAX_ARTICLES_PER_KEY:
            ARTICLE_IDS.update(store, key_hash, partial(_add_ids, ids_by_hash[key_hash]))


def _add_ids(ids: set[str], stored_ids: frozenset[str] | None) -> frozenset[str]:
    return frozenset(ids.union(stored_ids or ()))


def _get_keys(article: Article) -> set[str]:
    listing_keys = (
        get_listing_key(listing.feed_id, listing.item_id)
        for listing in article.listings
        if listing.item_id not in ("", article.id)
    )
    return {get_url_key(article.url), get_url_key(article.id), *listing_keys} - {""}


def _hash_key(key: str) -> str:
    return xxh3_128_hexdigest(key.encode())

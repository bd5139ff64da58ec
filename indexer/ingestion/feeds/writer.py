"""Storing feed entries, and withdrawing the articles of posts that are no longer public."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from more_itertools import chunked, constrained_batches
from msgspec import structs
from xxhash import xxh3_64_hexdigest

from indexer.ingestion.batch_writer import ImportReport, write_articles
from indexer.ingestion.feeds.identity import Feed, get_item_id, identify_entries
from indexer.ingestion.feeds.listings import merge_listing
from indexer.ingestion.time_shift import get_latest_publication_time, get_offset_for_articles
from indexer.repositories.article_keys import find_articles, get_listing_key
from indexer.repositories.withdrawals import restore_republished, withdraw_unpublished
from indexer.store import Store
from newsstand.data.records import Article
from newsstand.data.urls import get_url_host, get_url_key
from newsstand.formats.entries import FeedEntry
from newsstand.formats.wordpress.visibility import HiddenPost

_POST_BATCH_SIZE, _MAX_BATCH_CHARACTERS = 500, 8_000_000


def make_feed(location: str) -> Feed:
    """Return the feed at a URL or path. Its id is a hash, because a URL may contain a token."""
    return Feed(xxh3_64_hexdigest(location.encode(errors="replace")))


def make_wordpress_feed(site_url: str, collection: str = "posts") -> Feed:
    """Return the feed of a site's posts, which is the same for its export and its API."""
    return Feed(make_feed(f"{get_url_key(site_url)} {collection}").id, has_stable_ids=True)


@dataclass
class EntryWriter:
    """Writes the entries of one import or poll, counting them in `report`."""

    store: Store
    report: ImportReport
    shift_to_now: bool = False

    def set_time_offset(self, entries: Iterable[FeedEntry | HiddenPost]) -> None:
        """With `shift_to_now`, make the newest of `entries` current, unless an offset is set."""
        if self.shift_to_now and not self.report.time_offset:
            articles = (
                _apply_update_time(entry.article, entry.updated_at)
                for entry in entries
                if isinstance(entry, FeedEntry)
            )
            latest_time = get_latest_publication_time(articles)
            self.report.time_offset = get_offset_for_articles(self.store, latest_time)

    def write_entries(self, feed: Feed, entries: Sequence[FeedEntry]) -> list[Article]:
        """Store the entries of one document. Return the earlier versions of their articles."""
        self.set_time_offset(entries)
        identified = identify_entries(self.store, feed, entries)
        self.report.articles.existing_count += len(entries) - len(identified)
        articles = (
            _apply_update_time(
                merge_listing(feed.id, entry.article, id, stored),
                None if stored else entry.updated_at,
            )
            for entry, id, stored in identified
        )
        write_articles(self.store, articles, self.report)
        return [stored for _, _, stored in identified if stored]

    def write_posts(
        self, feed: Feed, posts: Iterable[FeedEntry | HiddenPost], valid_at: float | None
    ) -> None:
        """Store public posts and withdraw hidden ones, as they were at `valid_at`, if known."""
        hidden_posts: list[HiddenPost] = []
        for batch in constrained_batches(
            posts, _MAX_BATCH_CHARACTERS, _POST_BATCH_SIZE, _get_body_length, strict=False
        ):
            hidden_posts += (post for post in batch if isinstance(post, HiddenPost))
            if entries := [post for post in batch if isinstance(post, FeedEntry)]:
                for stored in self.write_entries(feed, entries):
                    if stored.withdrawn and valid_at:
                        self.report.restored_count += restore_republished(
                            self.store, stored.id, valid_at
                        )
        # Last, because a draft may be a copy of a public post, with the same guid.
        for hidden_batch in chunked(hidden_posts, _POST_BATCH_SIZE):
            self.withdraw_articles(self._find_hidden_articles(feed, hidden_batch), valid_at)

    def withdraw_articles(self, articles: Iterable[Article], valid_at: float | None) -> None:
        """Withdraw the articles whose posts were not public at `valid_at`."""
        for article in articles:
            if not article.withdrawn:
                withdraw_unpublished(self.store, article.id, valid_at)
                self.report.withdrawn_count += 1

    def _find_hidden_articles(self, feed: Feed, posts: Sequence[HiddenPost]) -> Iterable[Article]:
        keys = [
            {get_listing_key(feed.id, post.id), get_url_key(post.url), get_url_key(post.guid)}
            - {""}
            for post in posts
        ]
        stored_by_key = find_articles(self.store, set[str]().union(*keys))
        stored_by_id = self.store.articles.get_many({post.id for post in posts})
        articles = {}
        for post, post_keys in zip(posts, keys, strict=True):
            linked = [article for key in post_keys for article in stored_by_key[key]]
            for article in [*linked, *filter(None, [stored_by_id.get(post.id)])]:
                if (post_id := get_item_id(feed, article)) is not None:
                    is_match = post_id == post.id
                else:  # It came from the site's RSS feed, or from a file.
                    is_match = _is_same_post(post, article)
                if is_match:
                    articles[article.id] = article
        return articles.values()


def _is_same_post(post: HiddenPost, article: Article) -> bool:
    link, host = get_url_key(post.url), get_url_host(post.url)
    return (
        article.id == post.guid
        or link == get_url_key(article.url) != host
        or (article.id == post.id and host == get_url_host(article.url) != "")
    )


def _apply_update_time(article: Article, updated_at: float | None) -> Article:
    return article if updated_at is None else structs.replace(article, published_at=updated_at)


def _get_body_length(post: FeedEntry | HiddenPost) -> int:
    return len(post.article.body) if isinstance(post, FeedEntry) else 0

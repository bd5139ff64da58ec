"""Bringing the store up to date with a WordPress site, through its REST API."""

import re
import time
from collections.abc import Iterable

from more_itertools import chunked

from indexer.ingestion.download import HttpStatusError
from indexer.ingestion.feeds.identity import get_item_id
from indexer.ingestion.feeds.wordpress_api import PAGE_SIZE, PostsApi
from indexer.ingestion.feeds.writer import EntryWriter
from indexer.repositories.wordpress_state import WORDPRESS_CURSORS, WordPressCursor
from newsstand.formats.entries import EntryParser
from newsstand.formats.wordpress.rest import Post, read_posts
from newsstand.formats.wordpress.visibility import get_rest_hidden_reason
from newsstand.settings.feed import MAX_BACKFILL_AGE
from newsstand.timestamps import DAY, format_time

_EMBEDDED_RELATIONS = "author,wp:term,wp:featuredmedia"
_MAX_POLLED_POSTS = 1000  # Beyond this, a poll lists old posts only once a day.
_GONE_STATUSES = (401, 403, 404, 410)
_GONE_CODE_PATTERN = re.compile(rb'"code"\s*:\s*"rest_(forbidden|post_invalid_id)"')


class WordPressSync:
    """One import or poll. An error leaves the cursor as it was, so the next run repeats it."""

    def __init__(self, api: PostsApi, writer: EntryWriter, parser: EntryParser) -> None:
        self._api, self._writer, self._parser = api, writer, parser
        self._start_time, self._source = time.time(), api.get_site_name()
        self._written_ids: set[str] = set()

    def run(self, *, is_incremental: bool) -> None:
        """Store the posts, or only those changed since the last run, and withdraw the vanished."""
        store, feed_id = self._writer.store, self._api.feed.id
        cursor = (is_incremental and WORDPRESS_CURSORS.get(store, feed_id)) or WordPressCursor()
        modified_at = self._write_modified_posts(cursor.modified_at)
        is_due = abs(self._start_time - cursor.listed_at) > DAY
        self._reconcile_ids(include_archive=is_due)
        listed_at = self._start_time if is_due else cursor.listed_at
        WORDPRESS_CURSORS.put(store, feed_id, WordPressCursor(modified_at, listed_at))

    def _write_modified_posts(self, since: str) -> str:
        """Return the latest `modified_gmt`. The API's own filter on it is in local time."""
        latest_time = since
        for page in self._api.iter_pages(orderby="modified", _embed=_EMBEDDED_RELATIONS):
            self._write_posts(page.posts)
            times = [str(post.get("modified_gmt") or "") for post in page.posts]
            latest_time = max(latest_time, *times)
            if min(times) < since:
                break
        return min(latest_time, format_time(int(self._start_time)))

    def _reconcile_ids(self, *, include_archive: bool) -> None:
        """Compare the site's ids with the store's.

        Neither an unpublished post nor a scheduled one that went live shows as modified.
        """
        since: float | None = None
        cutoff_time = self._start_time - MAX_BACKFILL_AGE
        dates_by_id: dict[str, str] = {}
        total_counts = set()
        for posts, total_count in self._api.iter_pages(_fields="id,date_gmt"):
            dates_by_id |= {str(post["id"]): str(post.get("date_gmt") or "") for post in posts}
            total_counts.add(total_count)
            is_old = dates_by_id[str(posts[-1]["id"])] < format_time(cutoff_time)
            if is_old and not include_archive and (total_count or 0) > _MAX_POLLED_POSTS:
                since = cutoff_time
                break
        article_ids = {
            post_id: article.id
            for article in self._writer.store.articles.scan(since)
            if not article.withdrawn and (post_id := get_item_id(self._api.feed, article))
        }
        is_complete = total_counts == {len(dates_by_id)} and not self._api.is_filtered
        missing_ids = sorted(article_ids.keys() - dates_by_id.keys())
        gone_ids = [article_ids[id] for id in missing_ids if self._is_gone(id, is_complete)]
        gone_articles = self._writer.store.articles.get_many(gone_ids).values()
        self._writer.withdraw_articles(gone_articles, self._start_time)

        min_date = format_time(since) if since else ""
        recent_ids = {id for id, date in dates_by_id.items() if date >= min_date}
        for ids in chunked(sorted(recent_ids - article_ids.keys() - self._written_ids), PAGE_SIZE):
            for page in self._api.iter_pages(include=",".join(ids), _embed=_EMBEDDED_RELATIONS):
                self._write_posts(page.posts)

    def _is_gone(self, post_id: str, is_listing_complete: bool) -> bool:
        """Ask for a post that the listing lacked, since pages shift and caches lag."""
        if not post_id.isdecimal():
            return False
        try:
            post = self._api.get_post(post_id)
        except HttpStatusError as error:
            # A firewall or a proxy also sends these statuses, but without WordPress's code.
            if error.status in _GONE_STATUSES and (
                is_listing_complete or _GONE_CODE_PATTERN.search(error.content)
            ):
                return True
            self._parser.on_warning(
                f"post {post_id} is not listed, and is left as it is", str(error)
            )
            return False
        is_requested_post = str(post.get("id")) == post_id
        return bool(get_rest_hidden_reason(post)) if is_requested_post else is_listing_complete

    def _write_posts(self, posts: Iterable[Post]) -> None:
        new_posts = [post for post in posts if str(post["id"]) not in self._written_ids]
        self._written_ids.update(str(post["id"]) for post in new_posts)
        entries = read_posts(
            new_posts,
            self._api.name,
            self._source,
            self._parser,
            self._writer.report.skipped_counts,
        )
        self._writer.write_posts(self._api.feed, entries, self._start_time)

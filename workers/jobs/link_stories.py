"""Linking each new or corrected article to its story and its duplicates."""

import time
from collections.abc import Collection, Iterator, Sequence

from more_itertools import chunked

from indexer.repositories.job_state import COPY_RATES, STORY_CURSORS
from indexer.store import ChangePage, Store
from newsstand.data.lifecycle import is_recent
from newsstand.data.records import Article
from newsstand.settings.feed import FeedSettings
from newsstand.stories.clusterer import StoryClusterer
from workers.jobs.dead_letters import run_with_bisection

_ARTICLE_BATCH_SIZE = 500
_CURSOR_ID = "articles"


class StoryLinker:
    """Follows the article stream with an index in memory.

    One worker runs it, but several may overlap. The first links that are stored win, and the
    others adopt them.
    """

    def __init__(self, store: Store, settings: FeedSettings) -> None:
        self._store, self._settings = store, settings
        self._clusterer = StoryClusterer()
        self._cursor, self._is_loaded = "", False
        self._stored_cursor: str | None = None

    def refresh(self) -> None:
        """Link the changed articles. The first call indexes all that are recent enough to serve."""
        if not self._is_loaded:
            self._load_articles()
        if self._link_changes() or not self._is_loaded:
            self._save_progress()
        self._is_loaded = True

    def _save_progress(self) -> None:
        """Write nothing if another linker has since the last call, as after a pause of this one."""
        self._stored_cursor = STORY_CURSORS.update(
            self._store,
            _CURSOR_ID,
            lambda stored: stored if stored and stored != self._stored_cursor else self._cursor,
        )
        if self._stored_cursor == self._cursor:
            COPY_RATES.put(self._store, _CURSOR_ID, self._clusterer.copy_rate)

    def _load_articles(self) -> None:
        self._cursor = self._store.articles.get_latest_cursor()
        stored_cursor, pending_ids = STORY_CURSORS.get(self._store, _CURSOR_ID), set[str]()
        self._stored_cursor = stored_cursor
        self._clusterer.copy_rate = COPY_RATES.get(self._store, _CURSOR_ID) or 0.0
        if stored_cursor is not None:
            for changes in self._iter_changes(stored_cursor):
                pending_ids.update(article.id for article in changes.items)
        for batch in chunked(
            self._store.articles.scan(self._get_cutoff_time()), _ARTICLE_BATCH_SIZE
        ):
            linked_ids = () if stored_cursor is None else {item.id for item in batch} - pending_ids
            self._link_articles(batch, linked_ids)
            self._link_changes()  # So that breaking news does not wait for a long scan.

    def _link_changes(self) -> bool:
        """Return whether there were any."""
        has_changes, cutoff_time = False, self._get_cutoff_time()
        for changes in self._iter_changes(self._cursor):
            self._link_articles([item for item in changes.items if is_recent(item, cutoff_time)])
            self._cursor, has_changes = changes.cursor, has_changes or bool(changes.items)
        return has_changes

    def _iter_changes(self, cursor: str) -> Iterator[ChangePage[Article]]:
        has_more = True
        while has_more:
            yield (changes := self._store.articles.get_changes(cursor, _ARTICLE_BATCH_SIZE))
            cursor, has_more = changes.cursor, changes.has_more

    def _link_articles(self, articles: Sequence[Article], linked_ids: Collection[str] = ()) -> None:
        articles_by_id = {article.id: article for article in articles}

        def link_batch(ids: Sequence[str]) -> None:
            linked = [
                (
                    articles_by_id[id],
                    self._clusterer.add(articles_by_id[id], is_linked=id in linked_ids),
                )
                for id in ids
            ]
            self._store.articles.set_story_links(
                [
                    (article, links)
                    for article, links in linked
                    if links != article.get_story_links()
                ]
            )

        ids = sorted(articles_by_id, key=lambda id: articles_by_id[id].effective_published_at)
        run_with_bisection(self._store, "story", ids, link_batch)

    def _get_cutoff_time(self) -> float:
        return time.time() - self._settings.max_servable_age

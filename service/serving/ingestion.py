"""Writing articles, withdrawals and events to the store, and notifying the workers."""

from collections.abc import Sequence

from indexer.repositories import withdrawals
from indexer.repositories.event_matching import EventMatcher
from indexer.store import Store
from newsstand.data.records import Article, Event
from newsstand.settings import Settings
from service.metrics.collector import Metrics
from service.serving.batch_queue import BatchQueue
from workers.runners.dispatcher import Dispatcher


class IngestionService:
    """Writes to the store and, with a broker, queues changed articles for the workers."""

    def __init__(self, store: Store, settings: Settings, metrics: Metrics) -> None:
        self._store, dispatcher = store, Dispatcher(settings)
        self.matcher = EventMatcher(store)
        self._article_queue = BatchQueue[str](
            "dispatch_articles", lambda ids: dispatcher.encode_articles(set(ids)), 0.05, metrics
        )
        self.queues = (self._article_queue,) if settings.broker.url else ()
        """The queues in use: none without a broker, where the workers poll the store."""

    def put_articles(self, articles: Sequence[Article]) -> int:
        """Store `articles`, and return how many were new or changed."""
        changed_count = self._store.articles.put_many(articles, is_live=True)
        if changed_count and self.queues:
            self._article_queue.extend(article.id for article in articles)
        return changed_count

    def set_withdrawn(self, article_id: str, withdrawn: bool, actor: str, reason: str = "") -> bool:
        """Withdraw or restore an article, and record `actor`. Return whether that is a change."""
        is_changed = withdrawals.set_withdrawn(self._store, article_id, withdrawn, actor, reason)
        if self.queues:
            # The search engine filters on a flag that is stored with the vector.
            self._article_queue.add(article_id)
        return is_changed

    def add_events(self, events: Sequence[Event], *, is_live: bool = False) -> int:
        """Store `events`, and return how many were new. With `is_live`, they date no article."""
        return self.matcher.ingest_resolved(self.matcher.resolve_urls(events), is_live=is_live)

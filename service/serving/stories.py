"""Stories in responses: a story's thread, and its part in a feed's explanation."""

from collections.abc import Callable
from contextlib import suppress

from newsstand.catalogue import Catalogue
from newsstand.data.lifecycle import is_public
from newsstand.data.records import Article
from newsstand.data.requests import Filters
from newsstand.errors import NotFoundError, StoreUnavailableError
from newsstand.pipeline.feed import Feed
from service.cache.serving_cache import ServingCache
from service.serving.queries import ListContext
from service.serving.responses import (
    FeedResponse,
    SimilarArticle,
    SkippedDuplicate,
    StoryResponse,
    build_feed_item,
)

MAX_THREAD_LENGTH = 500
_MAX_EXPLAINED_ARTICLES, _MAX_SKIPPED_ARTICLES = 10, 500


def _get_cached_thread(
    catalogue: Catalogue,
    story_id: str,
    now: float,
    is_hidden: Callable[[Article], bool],
    limit: int = MAX_THREAD_LENGTH,
) -> list[Article]:
    """Return those of the story's latest `limit` articles that are public and in `catalogue`."""
    rows = catalogue.stories.get_latest_rows(story_id, now, limit)
    articles = (catalogue.articles[row] for row in rows)
    return [article for article in articles if is_public(article, now) and not is_hidden(article)]


def explain_stories(
    response: FeedResponse,
    feed: Feed,
    catalogue: Catalogue,
    now: float,
    is_hidden: Callable[[Article], bool],
) -> None:
    """Add the skipped articles to `response`, and to each item the rest of its story."""
    response.skipped = [
        SkippedDuplicate(catalogue.articles[row].id, catalogue.articles[other_row].id, reason)
        for row, other_row, reason in feed.skipped[:_MAX_SKIPPED_ARTICLES]
        if not is_hidden(catalogue.articles[other_row])
    ]
    for item in response.articles:
        thread = _get_cached_thread(
            catalogue, item.story_id, now, is_hidden, _MAX_EXPLAINED_ARTICLES
        )
        item.story = [
            SimilarArticle.from_article(other) for other in thread if other.id != item.id
        ] or None


def load_story(
    cache: ServingCache, context: ListContext, story_id: str, filters: Filters
) -> StoryResponse:
    """Return the story's public articles that pass `filters`, or raise `NotFoundError`."""
    now, settings = context.now, context.snapshot.catalogue.settings
    items = [
        build_feed_item(article, 0.0, settings, now)
        for article in load_thread(cache, story_id, now, context.is_hidden)
        if filters.matches(article, now)
    ]
    if not items:
        raise NotFoundError(f"There is no story {story_id!r}")
    return StoryResponse(story_id, items)


def load_thread(
    cache: ServingCache, story_id: str, now: float, is_hidden: Callable[[Article], bool]
) -> list[Article]:
    """Return the story's public articles of any age; only the cached ones if the store is down."""
    catalogue = cache.snapshot.catalogue
    cached = _get_cached_thread(catalogue, story_id, now, is_hidden)
    articles = {article.id: article for article in cached}
    if cache.store_is_up:
        with suppress(StoreUnavailableError):
            stored = cache.store.articles.get_by_story(story_id, MAX_THREAD_LENGTH)
            # A cached article is current, and may have been withdrawn or moved to another story.
            articles |= {
                article.id: article for article in stored if catalogue.find_row(article.id) is None
            }
    thread = [
        article
        for article in articles.values()
        if is_public(article, now) and not is_hidden(article)
    ]
    thread.sort(key=lambda article: (article.effective_published_at, article.id), reverse=True)
    return thread[:MAX_THREAD_LENGTH]

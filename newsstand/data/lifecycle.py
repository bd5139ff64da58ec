"""The definition of an article's states: embargoed, live, expired and withdrawn.

An expired article with no `expires_at` may still backfill a page, up to `MAX_BACKFILL_AGE`.
"""

import math

from newsstand.data.records import Article
from newsstand.settings.feed import MAX_BACKFILL_AGE, FeedSettings


def get_state(article: Article, settings: FeedSettings, now: float) -> str:
    """Return "withdrawn", "embargoed", "live" or "expired"."""
    if is_unpublished(article, now):
        return "withdrawn" if article.withdrawn else "embargoed"
    return "live" if now < get_expiry_time(article, settings) else "expired"


def is_unpublished(article: Article, now: float) -> bool:
    """Return whether the article is withdrawn or embargoed."""
    return article.withdrawn or article.effective_published_at > now


def is_public(article: Article, now: float) -> bool:
    """Return whether the article is published and not past its `expires_at`, at any age."""
    return not is_unpublished(article, now) and (
        article.expires_at is None or now < article.expires_at
    )


def is_recent(article: Article, since: float) -> bool:
    """Return whether the article is published, or expires, at `since` or later."""
    return max(article.effective_published_at, article.expires_at or 0) >= since


def is_backfill(article: Article, settings: FeedSettings, now: float) -> bool:
    """Return whether the article has expired by its age, and not by an `expires_at`."""
    return article.expires_at is None and now >= get_expiry_time(article, settings)


def get_expiry_time(article: Article, settings: FeedSettings) -> float:
    """Return `expires_at`, or without one the end of the category's lifetime."""
    if article.expires_at is None:
        return article.effective_published_at + settings.get_lifetime(article.category)
    return article.expires_at


def get_time_limits(article: Article, settings: FeedSettings) -> tuple[float, float]:
    """Return the times until which it is live and may backfill; both -inf if it is withdrawn."""
    expiry_time = -math.inf if article.withdrawn else get_expiry_time(article, settings)
    if article.withdrawn or article.expires_at is not None:
        return expiry_time, expiry_time
    return expiry_time, max(expiry_time, article.effective_published_at + MAX_BACKFILL_AGE)

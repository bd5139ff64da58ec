"""Loading the stored interaction log for training and evaluation, in bounded memory."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import Generic, TypeVar

from msgspec import structs
from xxhash import xxh32_intdigest

from indexer.store import Store
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event, ServedList
from newsstand.data.schemas import MAX_LIST_LENGTH
from newsstand.settings import Settings
from newsstand.timestamps import DAY

# If the log references fewer articles, the latest others fill up to this count for the encoder.
_MIN_ARTICLE_COUNT = 30_000

_MAX_USER_SAMPLE_FRACTION = 0.01
"""The fraction of `reader.sample_size` that one user may fill."""
# In a smaller log, a user keeps the largest of these: a fraction of the total, a multiple of the
# mean, and a fixed number.
_MAX_USER_LOG_FRACTION, _MAX_USER_MEAN_MULTIPLE = 0.02, 4
_MIN_ID_LIMIT, _MIN_READ_LIMIT = 5000, 300

UserRecord = TypeVar("UserRecord", Event, ServedList)


class _LatestRecords(Generic[UserRecord]):
    """Each user's latest records that have at most `max_user_id_count` article ids in total."""

    def __init__(self, max_user_id_count: int) -> None:
        self.by_user: dict[str, list[UserRecord]] = {}
        self.id_count = 0
        self._max_user_id_count, self._id_counts = max_user_id_count, Counter[str]()

    def append(self, record: UserRecord) -> None:
        """Add `record`, which must be its user's latest, and evict that user's oldest."""
        records = self.by_user.setdefault(record.user_id, [])
        records.append(record)
        old_count = self._id_counts[record.user_id]
        count = old_count + len(record.article_ids)
        while count > self._max_user_id_count:
            count -= len(records.pop(0).article_ids)
        self._id_counts[record.user_id] = count
        self.id_count += count - old_count

    def retain_users(self, predicate: Callable[[str], bool]) -> None:
        """Remove the users for whose id `predicate` is false."""
        for user_id in [user_id for user_id in self.by_user if not predicate(user_id)]:
            del self.by_user[user_id]
            self.id_count -= self._id_counts.pop(user_id)


def load_interaction_log(store: Store, settings: Settings) -> InteractionLog:
    """Return the last `reader.history_days` up to the latest event, sampling users if needed.

    Of a user with far more events than the others, only the latest are kept.
    """
    _, end = store.events.get_time_range() or (0, 0)
    if end > time.time() + DAY:  # Events from a wrong clock must not move the window.
        end = time.time()
    since, until = max(end - settings.reader.history_days * DAY, 0), end + 0.0005
    events_by_user = _sample_user_events(store, since, until, settings.reader.sample_size)
    _limit_user_weights(events_by_user, lambda event: len(event.article_ids), _MIN_ID_LIMIT)
    _limit_user_weights(events_by_user, lambda event: event.is_read, _MIN_READ_LIMIT)

    served_lists = _LatestRecords[ServedList](_get_user_id_limit(settings.reader.sample_size))
    for served_list in store.served_lists.scan(since):
        events = events_by_user.get(served_list.user_id)
        # Without a later event, there is no evidence that the user saw the list.
        if events and served_list.time <= events[-1].time:
            served_lists.append(served_list)

    referenced_ids = {
        id for events in events_by_user.values() for event in events for id in event.article_ids
    }
    return InteractionLog(
        _load_articles(store, referenced_ids, since, end, settings.feed.max_servable_age),
        events_by_user,
        lambda start: store.events.scan(start, until),
        served_lists.by_user,
    )


def _load_articles(
    store: Store, referenced_ids: set[str], start: float, end: float, max_age: float
) -> list[Article]:
    """Return the referenced articles and those that may be live in the period, oldest first."""
    articles = {
        article.id: article
        for article in (store.articles.scan(start - max_age) if referenced_ids else ())
        if start - max_age < article.effective_published_at <= end
        or (article.expires_at or 0) > start
    }
    articles |= store.articles.get_many(referenced_ids - articles.keys())
    if len(articles) < _MIN_ARTICLE_COUNT:
        # An empty search text matches every article.
        latest = store.articles.search("", _MIN_ARTICLE_COUNT)
        others = [article for article in latest if article.id not in articles]
        articles |= {
            article.id: article for article in others[: _MIN_ARTICLE_COUNT - len(articles)]
        }
    return sorted(articles.values(), key=attrgetter("effective_published_at", "id"))


def _sample_user_events(
    store: Store, since: float, until: float, max_id_count: int
) -> dict[str, list[Event]]:
    """Return events by user for a hash-based sample of about `max_id_count` article ids."""
    sample, hash_threshold = _LatestRecords[Event](_get_user_id_limit(max_id_count)), 2.0**32

    def is_sampled(user_id: str) -> bool:
        return xxh32_intdigest(user_id.encode()) < hash_threshold

    for event in store.events.scan(since, until):
        if is_sampled(event.user_id):
            ids = tuple(map(sys.intern, event.article_ids))
            sample.append(structs.replace(event, article_ids=ids))
            if sample.id_count > max_id_count:
                hash_threshold *= 0.8
                sample.retain_users(is_sampled)
    return {user_id: events for user_id, events in sample.by_user.items() if events}


def _get_user_id_limit(sample_size: int) -> int:
    return max(int(_MAX_USER_SAMPLE_FRACTION * sample_size), MAX_LIST_LENGTH)


def _limit_user_weights(
    events_by_user: dict[str, list[Event]], get_weight: Callable[[Event], int], min_limit: int
) -> None:
    """Delete each user's oldest events in place, until their total weight is within the limit."""
    weights = [sum(map(get_weight, events)) for events in events_by_user.values()]
    fraction = max(_MAX_USER_LOG_FRACTION, _MAX_USER_MEAN_MULTIPLE / max(len(weights), 1))
    limit = max(fraction * sum(weights), min_limit)
    for events, weight in zip(events_by_user.values(), weights, strict=True):
        start = 0
        while weight > limit and start < len(events) - 1:
            weight, start = weight - get_weight(events[start]), start + 1
        del events[:start]

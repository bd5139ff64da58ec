"""Matching events to stored articles: by id, or by a URL with any tracking parameters."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from more_itertools import chunked
from msgspec import structs

from indexer.repositories.article_keys import find_articles
from indexer.repositories.identities import ingest_events, replace_events
from indexer.store import Store
from newsstand.data.records import Article, Event
from newsstand.data.urls import get_url_key, list_url_spellings, remove_tracking

SAMPLE_SIZE = 5000
_MAX_CACHED_IDS = 500_000
_MAX_CHECKED_IDS = 20  # Of an impression, which may have a thousand.
_USER_BATCH_SIZE = 500


class EventMatcher:
    """Caches the ids of stored articles, which are never deleted. It is thread-safe."""

    def __init__(self, store: Store, expected_ids: Iterable[str] = ()) -> None:
        """`expected_ids` are those of articles that the caller is about to store."""
        self._store, self._known_ids = store, set(expected_ids)

    def resolve_urls(self, events: Sequence[Event]) -> Sequence[Event]:
        """Return `events` with each URL of a stored article replaced by that article's id.

        Event ids are unchanged, so a repeat is recognized whenever its article arrives.
        """
        if not (urls := self._find_unknown_urls(events)):
            return events
        ids_by_url = self._match_urls(urls)
        return [_resolve_event(event, urls, ids_by_url) for event in events]

    def ingest_resolved(self, events: Sequence[Event], *, is_live: bool = False) -> int:
        """Store the result of `resolve_urls`. Return the number of new events."""
        new_count = ingest_events(self._store, events, is_live=is_live)
        # An article stored since `resolve_urls` may have looked for these events too early.
        if new_count and (urls := self._find_unknown_urls(events)):
            self._match_stored_events(self._match_urls(urls), is_live)
        return new_count

    def match_earlier_events(self, urls_by_id: dict[str, str], *, is_live: bool) -> None:
        """Resolve the stored events that preceded the articles in `urls_by_id`."""
        spellings = {
            spelling
            for id, url in urls_by_id.items()
            for link in {id, url}
            if get_url_key(link)
            for spelling in list_url_spellings(link)
        }
        self._match_stored_events(spellings - urls_by_id.keys(), is_live)

    def count_unmatched(self, events: Sequence[Event]) -> int:
        """Return how many of the resolved `events` name articles, of which none is stored."""
        # The first ids decide nearly every event.
        unknown_ids = self._find_unknown_ids(
            {id for event in events for id in event.article_ids[:1]}
        )
        if not unknown_ids:
            return 0
        id_lists = [
            ids[:_MAX_CHECKED_IDS]
            for event in events
            if (ids := event.article_ids) and ids[0] in unknown_ids
        ]
        unknown_ids |= self._find_unknown_ids(set().union(*id_lists) - unknown_ids)
        return sum(map(unknown_ids.issuperset, id_lists))

    def get_unmatched_share(self) -> float:
        """Return the fraction of the latest `SAMPLE_SIZE` events that match no article."""
        events = self._store.events.get_latest(SAMPLE_SIZE)
        return self.count_unmatched(events) / max(len(events), 1)

    def _find_unknown_ids(self, ids: set[str]) -> set[str]:
        if not (uncached_ids := ids - self._known_ids):
            return uncached_ids
        stored_ids = self._store.articles.get_many(uncached_ids).keys()
        if len(self._known_ids) < _MAX_CACHED_IDS:
            self._known_ids.update(stored_ids)
        return uncached_ids - stored_ids

    def _find_unknown_urls(self, events: Sequence[Event]) -> set[str]:
        urls = {id for event in events for id in event.article_ids if "://" in id}
        return set(filter(get_url_key, self._find_unknown_ids(urls)))

    def _match_urls(self, urls: Collection[str]) -> dict[str, str]:
        keys = {url: get_url_key(url) for url in urls}
        articles_by_key = find_articles(self._store, {*keys.values()}) if keys else {}
        return {
            url: article.id
            for url, key in keys.items()
            if (article := _select_article(url, articles_by_key[key]))
        }

    def _match_stored_events(self, urls: Collection[str], is_live: bool) -> None:
        user_ids = self._store.events.get_users_by_article(urls)
        for batch in chunked(user_ids, _USER_BATCH_SIZE):
            events = list(chain.from_iterable(self._store.events.get_by_user(batch).values()))
            pairs = zip(events, self.resolve_urls(events), strict=True)
            if changed_events := [new for old, new in pairs if new != old]:
                replace_events(self._store, changed_events, is_live=is_live)


def _resolve_event(event: Event, urls: set[str], ids_by_url: dict[str, str]) -> Event:
    if urls.isdisjoint(event.article_ids):
        return event
    # A read is stored in the form that `match_earlier_events` looks for.
    is_cleaned = event.type != "impression"
    ids = (
        ids_by_url.get(id) or (remove_tracking(id) if is_cleaned else id)
        for id in event.article_ids
    )
    return structs.replace(event, article_ids=tuple(ids))


def _select_article(url: str, articles: list[Article]) -> Article | None:
    """Return the one that `url` names among the articles with its key, or None if ambiguous."""
    if len(articles) > 1:
        fragment = url.partition("#")[2]
        articles = [
            article for article in articles if article.url.partition("#")[2] == fragment
        ] or [article for article in articles if "#" not in article.url]
    if len(articles) > 1:
        articles = [article for article in articles if not article.withdrawn]
    return articles[0] if len(articles) == 1 else None

"""Articles.

An article that events refer to but that has not been ingested is a stub document that holds only
its first event time. Sharing one document lets the two arrive in either order, or concurrently.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from operator import attrgetter

import msgspec
from more_itertools import chunked, map_reduce

from indexer.backends.first_event_times import FirstEventTimeCache
from indexer.backends.search import change_stream
from indexer.backends.search.index import PAGE_SIZE, Index, get_hits, make_timestamp_field
from indexer.backends.search.labels import make_attribute_field, selector_query
from indexer.backends.search.queries import Json, all_of, any_of, none_of, range_query, terms_query
from indexer.backends.search.transport import SearchTransport
from indexer.store import ArticleStore, ChangePage
from newsstand.data.lifecycle import is_public
from newsstand.data.records import Article, Event, StoryLinks
from newsstand.data.requests import Filters
from newsstand.text.folding import ArticleQuery, SearchKeys
from newsstand.text.search_terms import extract_lead

_TEXT_FIELDS = ("title", "summary", "lead")
_LACKS_SEARCH_KEYS = none_of({"exists": {"field": "search_url"}})
_MAX_PATTERN_LENGTH = 30
_WILDCARD_ESCAPES = str.maketrans({character: f"\\{character}" for character in "\\*?"})


class SearchArticleStore(ArticleStore):
    def __init__(self, transport: SearchTransport) -> None:
        # The filter hides stubs from searches.
        self._index = Index(transport, "articles", alias_filter={"exists": {"field": "born"}})
        self._first_event_times = FirstEventTimeCache()
        self._update_mapping_once = cache(self._index.update_mapping)

    def put_many(self, articles: Sequence[Article], *, is_live: bool = False) -> int:
        versions_by_id = map_reduce(articles, attrgetter("id"))

        def merge_versions(id: str, source: Json) -> Json | None:
            stored = latest = _parse_article(source)
            first_event_time = math.inf if stored or is_live else _get_event_time_bound(source)
            for article in versions_by_id[id]:
                latest = (
                    article.merge_with_stored(latest) if latest else article
                ).with_first_event_time(first_event_time)
            return _serialize_next_revision(latest) if latest and latest != stored else None

        return self._update_articles(versions_by_id, merge_versions)

    def set_withdrawn(self, article_id: str, withdrawn: bool) -> bool:
        def set_flag(_: str, source: Json) -> Json | None:
            article = _parse_article(source)
            if article and article.withdrawn != withdrawn:
                return _serialize_next_revision(
                    msgspec.structs.replace(article, withdrawn=withdrawn)
                )
            return None

        return bool(self._update_articles([article_id], set_flag) or self.get_many([article_id]))

    def set_story_links(self, linked: Sequence[tuple[Article, StoryLinks]]) -> None:
        linked_by_id = {article.id: (article, links) for article, links in linked}

        def set_links(id: str, source: Json) -> Json | None:
            article, links = linked_by_id[id]
            if source.get("revision") != article.revision:
                return None
            return _serialize_next_revision(msgspec.structs.replace(article, story_links=links))

        self._update_articles(linked_by_id, set_links)

    def get_by_story(self, story_id: str, limit: int) -> list[Article]:
        query = terms_query("story", [story_id])
        return self._search_current({"query": query, "sort": [{"born": "desc"}], "size": limit})

    def get_many(self, ids: Collection[str]) -> dict[str, Article]:
        documents = self._index.get_many(ids)
        return {
            id: article for id in documents if (article := _parse_article(documents[id].source))
        }

    def scan(self, since: float | None = None) -> Iterator[Article]:
        query = all_of()
        if since is not None:
            query = any_of(*(range_query(field, "gte", since) for field in ("born", "expires_at")))
        return self._scan_sorted(query, "asc")

    def search(
        self, text: str, limit: int, offset: int = 0, *, withdrawn_only: bool = False
    ) -> list[Article]:
        query = ArticleQuery.parse(text)
        candidates = any_of(
            terms_query("id", [text]),
            all_of(*(_contains_query("folded_title", word) for word in query.words)),
            *([_contains_query("search_url", query.url)] if query.url else []),
            _LACKS_SEARCH_KEYS,
        )
        is_withdrawn = terms_query("withdrawn", [True]) if withdrawn_only else all_of()
        matches = filter(query.matches, self._scan_sorted(all_of(candidates, is_withdrawn), "desc"))
        return list(islice(matches, offset, offset + limit))

    def update_search_index(self) -> None:
        def reserialize(_: str, source: Json) -> Json | None:
            article = _parse_article(source)
            if article is None:
                return None
            return _serialize_next_revision(article) | {"revision": article.revision}

        hits = self._index.scan(_LACKS_SEARCH_KEYS, ["id"], fields=["id"])
        for ids in chunked((hit["_source"]["id"] for hit in hits), PAGE_SIZE):
            self._update_articles(ids, reserialize)

    def search_by_words(
        self, weights_by_word: Mapping[str, float], filters: Filters, now: float, limit: int
    ) -> list[Article]:
        # As phrases, because the engine's analyzer splits Chinese and Japanese into characters.
        matches = [
            {
                "multi_match": {
                    "query": word,
                    "type": "phrase",
                    "fields": _TEXT_FIELDS,
                    "boost": weight,
                }
            }
            for word, weight in weights_by_word.items()
        ]
        is_eligible = all_of(
            {"term": {"withdrawn": False}},
            range_query("born", "lte", now),
            range_query("born", "gte", filters.get_min_published_at(now)),
            none_of(range_query("expires_at", "lte", now)),
            *map(selector_query, filters.selectors),
        )
        query = {"bool": {"should": matches, "minimum_should_match": 1, "filter": is_eligible}}
        articles = self._search_current({"query": query, "size": limit}) if matches else []
        return [item for item in articles if is_public(item, now) and filters.matches(item, now)]

    def get_changes(self, cursor: str, limit: int) -> ChangePage[Article]:
        return change_stream.get_changes(self._index, cursor, limit, _parse_article)

    def get_latest_cursor(self) -> str:
        return change_stream.get_latest_cursor(self._index)

    def count(self) -> int:
        return self._index.count()

    def update_first_event_times(self, events: Iterable[Event]) -> None:
        """Store each article's earliest time in `events`, if it precedes the stored one."""
        times = self._first_event_times.get_earlier_times(events)

        def set_time(id: str, source: Json) -> Json | None:
            if times[id] >= _get_event_time_bound(source):
                return None
            if article := _parse_article(source):
                return _serialize_next_revision(article.with_first_event_time(times[id]))
            return {"sighting_counts_before": times[id]}

        self._update_articles(times, set_time)
        self._first_event_times.update(times)

    def _update_articles(
        self, ids: Collection[str], transform: Callable[[str, Json], Json | None]
    ) -> int:
        if ids:
            self._update_mapping_once()
        return self._index.update_with_retry(ids, transform)

    def _search_current(self, body: Json) -> list[Article]:
        """Return the hits as read in real time, so that a withdrawal applies."""
        hits = get_hits(self._index.search(body | {"_source": ["id"]}, batch=False))
        return list(self.get_many([hit["_source"]["id"] for hit in hits]).values())

    def _scan_sorted(self, query: Json, order: str) -> Iterator[Article]:
        hits = self._index.scan(query, [{"born": order}, "id"])
        return (msgspec.convert(hit["_source"], Article) for hit in hits)


def _contains_query(field: str, text: str) -> Json:
    """The engine rejects long patterns, so this matches the end of `text`, and hence a superset."""
    return {"wildcard": {field: f"*{text[-_MAX_PATTERN_LENGTH:].translate(_WILDCARD_ESCAPES)}*"}}


def _parse_article(source: Json) -> Article | None:
    return msgspec.convert(source, Article) if "born" in source else None


def _get_event_time_bound(source: Json) -> float:
    """Return the time that an event must precede to change the article's date."""
    return float(source.get("sighting_counts_before", math.inf))


def _serialize_next_revision(article: Article) -> Json:
    keys = SearchKeys.from_article(article)
    return {
        **make_timestamp_field(article.effective_published_at),
        **msgspec.to_builtins(article),
        **make_attribute_field(article),
        "revision": article.revision + 1,
        "withdrawn": article.withdrawn,
        "born": article.effective_published_at,
        "story": article.effective_story_id,
        "folded_title": keys.title,
        "search_url": keys.url,
        "lead": extract_lead(article) if article.body else "",
        "sighting_counts_before": article.effective_published_at
        if article.published_at is None
        else 0,
    }

"""The related-articles pipeline: retrieve from memory and the archive, test, re-rank and select."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.table import CounterTable
from newsstand.data.lifecycle import is_backfill, is_public
from newsstand.data.records import Article, hash_article_id
from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.models.relatedness import EncodedArticle, RelatednessModel
from newsstand.reranking.deduplication import CosineDeduplicator, Deduplicator
from newsstand.reranking.page_builder import PageBuilder
from newsstand.reranking.related import RelatedDeduplicator, compute_interest_lifts
from newsstand.retrieval.similar_articles import search_similar_rows
from newsstand.timestamps import HOUR
from newsstand.users.context import UserContext

Retriever = Callable[[int], list[EncodedArticle]]
"""Maps a count to that many candidates at most, the best first."""

_EXTRA_CANDIDATES = 25
_DEPTHS = (1, 4, 16)
_MAX_CANDIDATES = 600
_MIN_NOTABLE_LIFT = 0.15


class RelatedItem(NamedTuple):
    article: Article
    score: float
    matches_interests: bool


@dataclass
class RelatedFinder:
    """Finds the articles related to `source`, which need not be in the pool's catalogue."""

    pool: CandidatePool
    user: UserContext
    request: FeedRequest
    source: EncodedArticle
    model: RelatednessModel
    search_archive: Retriever
    """Searches the stored articles of any age that pass the pool's filters."""
    is_hidden: Callable[[Article], bool]

    def __post_init__(self) -> None:
        self._related: dict[str, tuple[EncodedArticle, float]] = {}
        self._tested_ids = {self.source[0].id}
        max_age_hours = self.pool.filters.max_age_hours or 0
        self._prefers_live = max_age_hours * HOUR <= self.pool.catalogue.settings.get_lifetime()

    def find_items(self) -> list[RelatedItem]:
        """Return up to `request.limit` related items, the best first.

        Older articles follow the live ones, unless `max_age_hours` asks for them.
        """
        live: list[Retriever] = [partial(self._search_pool, self.pool)]
        older = [
            lambda count: self._search_pool(self.pool.backfill_pool, count),
            self.search_archive,
        ]
        # Without a vector, only the archive's index can search all live articles.
        is_staged = self._prefers_live and self.source[1].vector.any()
        items: list[RelatedItem] = []
        for stage in [live, older] if is_staged else [[*live, *older]]:
            retrievers: Sequence[Retriever] = stage
            for depth in _DEPTHS:
                count = min(depth * (self.request.limit + _EXTRA_CANDIDATES), _MAX_CANDIDATES)
                retrievers = [each for each in retrievers if self._add_candidates(each, count)]
                if len(items := self._select_items()) == self.request.limit:
                    return items
                if not retrievers or count == _MAX_CANDIDATES:
                    break
        return items

    def _add_candidates(self, retrieve: Retriever, count: int) -> bool:
        """Keep the related candidates. Return whether a deeper search is likely to find more."""
        retrieved = retrieve(count)
        candidates = [item for item in retrieved if item[0].id not in self._tested_ids]
        self._tested_ids.update(article.id for article, _ in candidates)
        scores, is_related = self.model.score_candidates(self.source, candidates)
        story_id = self.source[0].effective_story_id
        for candidate, score, is_match in zip(candidates, scores.tolist(), is_related, strict=True):
            if is_match or candidate[0].effective_story_id == story_id:
                self._related[candidate[0].id] = candidate, score
        related_count = sum(article.id in self._related for article, _ in retrieved)
        return len(retrieved) >= count and 2 * related_count > len(retrieved)

    def _search_pool(self, pool: CandidatePool, count: int) -> list[EncodedArticle]:
        rows = search_similar_rows(pool, self.model, self.source, count)
        return _get_encoded_articles(pool.catalogue, rows)

    def _select_items(self) -> list[RelatedItem]:
        request, settings = self.request, self.pool.catalogue.settings
        seen, candidates = self._partition_related()
        if not candidates:
            return []
        # De-duplication compares rows of one catalogue, and the pool's has no archived articles.
        catalogue = Catalogue(self.pool.catalogue.generation, settings, CounterTable())
        catalogue.add([*seen, *candidates])
        rows = [*range(len(seen), len(catalogue))]
        lifts = compute_interest_lifts(Candidates(catalogue, self.user, rows, request.now), request)
        scores = np.exp(lifts) * [self._related[article.id][1] for article, _ in candidates]
        is_deferred = [
            self._prefers_live and is_backfill(article, settings, request.now)
            for article, _ in candidates
        ]
        order = np.lexsort((-scores, np.array(is_deferred)))
        deduplicator: Deduplicator = (
            CosineDeduplicator(catalogue, threshold, range(len(seen)))
            if (threshold := catalogue.duplicate_threshold)
            else RelatedDeduplicator(catalogue, request.now, range(len(seen)))
        )
        page = PageBuilder(
            catalogue, request.limit, deduplicator, {}, shown_story_ids=request.shown_story_ids
        )
        page.add_ranked((order + len(seen)).tolist(), scores[order].tolist())
        is_lifted = (lifts - np.median(lifts) > _MIN_NOTABLE_LIFT).tolist()
        return [
            RelatedItem(catalogue.articles[row], score, is_lifted[row - len(seen)])
            for row, score in page.items
        ]

    def _partition_related(self) -> tuple[list[EncodedArticle], list[EncodedArticle]]:
        """Return the articles whose duplicates are omitted, and the servable candidates."""
        catalogue, now = self.pool.catalogue, self.request.now
        shown_keys = set(self.request.context_keys) - {hash_article_id(self.source[0].id)}
        shown_rows = catalogue.get_published_rows(shown_keys, now)
        seen = [self.source, *_get_encoded_articles(catalogue, shown_rows)]
        candidates: list[EncodedArticle] = []
        copied_keys = {catalogue.keys[row] for row in shown_rows}
        for (article, encoding), _ in self._related.values():
            key = hash_article_id(article.id)
            if key in copied_keys or not is_public(article, now) or self.is_hidden(article):
                continue
            is_seen = key in shown_keys or key in self.user.profile.read_times
            (seen if is_seen else candidates).append((article, encoding))
        return seen, candidates


def _get_encoded_articles(catalogue: Catalogue, rows: Iterable[int]) -> list[EncodedArticle]:
    return [(catalogue.articles[row], catalogue.get_row_encoding(row)) for row in rows]

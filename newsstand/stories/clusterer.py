"""Single-pass clustering: each article is linked to the articles that arrived before it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from more_itertools import map_reduce
from msgspec import structs

from newsstand.data.records import MAX_DUPLICATE_IDS, Article, StoryLinks
from newsstand.numeric.arrays import StructuredArray
from newsstand.stories.index import SignatureIndex
from newsstand.stories.pair_model import Pair
from newsstand.stories.signatures import SignatureBuilder
from newsstand.timestamps import MINUTE

_MIN_CROSS_SOURCE_EVIDENCE, _MIN_OWN_EVIDENCE = 0.27, 0.48
_EVIDENCE_DISCOUNT = 0.6
"""The weight of a story's second-best match relative to its best, and so on."""
_RIVAL_SIMILARITY_RATIO, _BURST_SECONDS = 0.7, 15 * MINUTE
_MAX_TITLE_VARIANTS = 2
_AGGREGATOR_COPY_RATE, _COPY_RATE_ARTICLES = 0.1, 200


class _IndexedArticle(NamedTuple):
    id: str
    source: str
    published_at: float
    publisher_story_id: str
    links: StoryLinks

    @property
    def story_id(self) -> str:
        """The effective story id."""
        return self.publisher_story_id or self.links.story_id

    @property
    def count_keys(self) -> list[tuple[str, str | None]]:
        """Its story, and its story with its source."""
        return [(self.story_id, None), (self.story_id, self.source)]

    def may_link_to(self, article: Article) -> bool:
        """Return false if the publisher's story id is not `article`'s, or is still embargoed."""
        if not self.publisher_story_id or self.publisher_story_id == article.story_id:
            return True
        is_public = self.published_at <= max(article.received_at, article.effective_published_at)
        return is_public and not article.story_id


class StoryClusterer:
    """Assigns articles to stories, and links each to the reports that it duplicates."""

    def __init__(self) -> None:
        self._builder, self._index = SignatureBuilder(), SignatureIndex()
        self._articles: dict[int, _IndexedArticle] = {}
        self._slot_by_id: dict[str, int] = {}
        self._article_counts: Counter[tuple[str, str | None]] = Counter()
        self.copy_rate = 0.0
        """The moving average of the fraction of articles that have a near-copy."""

    def add(self, article: Article, *, is_linked: bool = False) -> StoryLinks:
        """Index an article or its new revision, and return its links.

        With `is_linked`, an earlier run has decided them and counted it in `copy_rate`, so nothing
        is searched. An article never leaves a story that has others, so `story_id` stays valid.
        """
        links, slot = article.get_story_links(), self._slot_by_id.get(article.id)
        old = None if slot is None else self._remove_article(slot)
        if slot is not None and old and old.links.text_id == links.text_id:
            links = article.story_links or old.links
        else:
            if slot is not None:
                self._index.remove(slot)
            signature = self._builder.build(article)
            if not is_linked:
                pairs = self._find_pairs(article, signature)
                if not links.duplicate_ids:
                    links = self._link_article(article, links, pairs)
                has_copy = any(pair.is_near_copy for pair in pairs)
                self.copy_rate += (has_copy - self.copy_rate) / _COPY_RATE_ARTICLES
            if not links.duplicate_ids:
                self._builder.count_report(signature)
            slot = self._index.add(signature)
            self._remove_article(slot)
        indexed = self._articles[slot] = _IndexedArticle(
            article.id, article.source, article.effective_published_at, article.story_id, links
        )
        self._slot_by_id[article.id] = slot
        self._article_counts.update(indexed.count_keys)
        return links

    def _remove_article(self, slot: int) -> _IndexedArticle | None:
        if indexed := self._articles.pop(slot, None):
            for key in indexed.count_keys:
                self._article_counts[key] -= 1
                if not self._article_counts[key]:
                    del self._article_counts[key]
            del self._slot_by_id[indexed.id]
        return indexed

    def _find_pairs(self, article: Article, signature: StructuredArray) -> list[Pair]:
        is_aggregator = self.copy_rate > _AGGREGATOR_COPY_RATE
        return [
            Pair(
                match,
                (article.source, other.source),
                article.effective_published_at - other.published_at,
                is_aggregator,
            )
            for match in self._index.search(signature)
            if (other := self._articles.get(match.slot)) and other.may_link_to(article)
        ]

    def _link_article(self, article: Article, links: StoryLinks, pairs: list[Pair]) -> StoryLinks:
        # An article that is closest to its source's earlier one follows that up, and retells none.
        closer_pairs = takewhile(lambda pair: not pair.is_same_source, pairs)
        duplicates = [pair for pair in closer_pairs if pair.is_duplicate()]
        # Linking to each duplicate's original connects any number of copies through one id.
        original_ids = [self._articles[pair.match.slot].links.original_id for pair in duplicates]
        duplicate_ids = [id for id in dict.fromkeys(original_ids) if id != links.text_id]
        links = structs.replace(links, duplicate_ids=tuple(duplicate_ids[:MAX_DUPLICATE_IDS]))
        if self._article_counts[links.story_id, None]:
            return links
        story_id = self._get_story_id(duplicates[0]) if duplicates else self._select_story(pairs)
        if story_id is None:
            return links
        is_retelling = any(
            pair.is_cross_source and self._get_story_id(pair) == story_id for pair in pairs
        ) and not (article.source and self._article_counts[story_id, article.source])
        return structs.replace(links, story_id=story_id, is_retelling=is_retelling)

    def _select_story(self, pairs: list[Pair]) -> str | None:
        """Return the story with the most evidence, if it has enough."""
        cross_pairs = [pair for pair in pairs if pair.is_cross_source]
        evidence_by_story = map_reduce(
            cross_pairs, self._get_story_id, Pair.compute_story_evidence, _sum_discounted
        )
        story_id = max(evidence_by_story, key=evidence_by_story.__getitem__, default=None)
        if story_id and evidence_by_story[story_id] > _MIN_CROSS_SOURCE_EVIDENCE:
            return story_id
        return self._select_own_story([pair for pair in pairs if not pair.is_cross_source])

    def _select_own_story(self, pairs: list[Pair]) -> str | None:
        """Return the story that the article follows up, unless it only fits a series' pattern."""
        best = max(pairs, key=Pair.compute_story_evidence, default=None)
        if not best or best.compute_story_evidence() < _MIN_OWN_EVIDENCE:
            return None
        story_id = self._get_story_id(best)
        # A series is about as similar to several stories, is published in a burst, or keeps
        # replacing one word.
        rival_count = sum(
            pair.match.similarity > _RIVAL_SIMILARITY_RATIO * best.match.similarity
            and (self._get_story_id(pair) != story_id or pair.gap_seconds < _BURST_SECONDS)
            for pair in pairs
            if pair is not best
        )
        variant_count = sum(pair.match.is_minimal_edit for pair in pairs)
        return None if rival_count or variant_count > _MAX_TITLE_VARIANTS else story_id

    def _get_story_id(self, pair: Pair) -> str:
        return self._articles[pair.match.slot].story_id


def link_stories(articles: Iterable[Article]) -> Iterator[Article]:
    """Yield `articles` with their `story_links`, each from the articles before it."""
    clusterer = StoryClusterer()
    return (structs.replace(article, story_links=clusterer.add(article)) for article in articles)


def _sum_discounted(values: list[float]) -> float:
    ranked = enumerate(sorted(values, reverse=True))
    return sum(value * _EVIDENCE_DISCOUNT**rank for rank, value in ranked)

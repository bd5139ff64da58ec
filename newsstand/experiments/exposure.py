"""How exposure is spread over articles, categories and sources.

Memory is proportional to the number of stored articles that were shown, and to the lists of the
last `SAME_READ_SECONDS`. It does not grow with the length of the log.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from newsstand.data.lifecycle import get_expiry_time
from newsstand.data.records import Article, Event, ServedList
from newsstand.data.surfaces import SEND_PREFIX
from newsstand.experiments.attribution import SessionWindows
from newsstand.experiments.feed_difference import FeedDifference
from newsstand.settings.feed import FeedSettings

ArticleLoader = Callable[[Collection[str]], Mapping[str, Article]]

MAX_TOP_ARTICLES, MAX_UNSHOWN_ARTICLES, MAX_GROUPS = 10, 100, 15

_MAX_UNRESOLVED_IDS = 1000


class GroupExposure(Struct):
    """The totals of a set of articles."""

    article_count: int = 0
    """The articles that were shown or published in the period, or live throughout it."""
    unshown_count: int = 0
    """Those of them with no impression and no click."""
    impressions: int = 0
    clicks: int = 0

    @property
    def ctr(self) -> float | None:
        """The click-through rate, capped at 1, or None without impressions."""
        return min(self.clicks / self.impressions, 1) if self.impressions else None

    def add(self, other: "GroupExposure") -> None:
        """Add the totals of `other`."""
        self.article_count += other.article_count
        self.unshown_count += other.unshown_count
        self.impressions += other.impressions
        self.clicks += other.clicks


class Breakdown(Struct):
    """Totals by category or source, the most shown first. The empty name is articles with none."""

    groups: dict[str, GroupExposure]
    other: GroupExposure
    """The sum of the groups that are not listed."""


class ExposureReport(Struct, frozen=True):
    """The distribution of impressions from `since` to `until`."""

    since: float
    until: float
    basis: Literal["impressions", "served"]
    """`served` if the period has no impression events, so that served lists were counted."""
    total: GroupExposure
    half_exposure_count: int
    """The smallest number of articles that account for half of all impressions."""
    impressions_by_decile: list[int]
    """The impressions of each tenth of the articles, the most shown first."""
    top_articles: dict[str, GroupExposure]
    unshown_article_ids: list[str]
    """The oldest articles that were live but never shown."""
    categories: Breakdown
    sources: Breakdown
    feed_difference: FeedDifference


@dataclass(slots=True)
class _ArticleCounts:
    impressions: int = 0
    clicks: int = 0
    category: str = ""
    source: str = ""


@dataclass(slots=True)
class _SeenIds:
    displayed: set[str] = field(default_factory=set)
    clicked: set[str] = field(default_factory=set)


class ExposureCounter:
    """Counts each article once per list. Ids that `load_articles` does not know are dropped."""

    def __init__(self, load_articles: ArticleLoader) -> None:
        self._load_articles = load_articles
        self._counts: dict[str, _ArticleCounts] = {}
        self._unresolved = defaultdict[str, _ArticleCounts](_ArticleCounts)

    def add_events(self, events: Iterable[Event]) -> bool:
        """Count the time-ordered `events`. Return whether any was an impression of the site."""
        lists, has_impressions = SessionWindows(lambda *_: _SeenIds(), self._count_list), False
        for event in events:
            if event.backfill:
                continue
            if event.type == "click":
                seen = lists.get_or_open((event.user_id, event.request_id), event.time)
                seen.clicked.update(event.article_ids)
            elif event.type == "impression" and not event.request_id.startswith(SEND_PREFIX):
                seen = lists.get_or_open((event.user_id, event.request_id or event.id), event.time)
                seen.displayed.update(event.article_ids)
                has_impressions = True
        lists.close_before()
        return has_impressions

    def add_lists(self, served_lists: Iterable[ServedList]) -> None:
        """Count every article of `served_lists` as displayed."""
        for served in served_lists:
            self._count_list(_SeenIds(set(served.article_ids)))

    def build_report(
        self,
        articles: Iterable[Article],
        settings: FeedSettings,
        since: float,
        until: float,
        basis: Literal["impressions", "served"],
        feed_difference: FeedDifference,
    ) -> ExposureReport:
        """Return the report. `articles` are oldest first, and include all that were live."""
        self._resolve_ids()
        total, unshown_ids = GroupExposure(), list[str]()
        categories, sources = (defaultdict[str, GroupExposure](GroupExposure) for _ in range(2))

        def add_article(category: str, source: str, exposure: GroupExposure) -> None:
            for group in total, categories[category], sources[source]:
                group.add(exposure)

        for counts in self._counts.values():
            add_article(counts.category, counts.source, _to_exposure(counts))
        for article in articles:
            # An older article that expired during the period may have been shown before it.
            published_at = article.effective_published_at
            is_eligible = published_at < until and (
                published_at >= since or get_expiry_time(article, settings) >= until
            )
            if is_eligible and not article.withdrawn and article.id not in self._counts:
                add_article(article.category, article.source, GroupExposure(1, 1))
                if len(unshown_ids) < MAX_UNSHOWN_ARTICLES:
                    unshown_ids.append(article.id)

        impressions = sorted((counts.impressions for counts in self._counts.values()), reverse=True)
        bounds = [round(total.article_count * decile / 10) for decile in range(11)]
        top_ids = heapq.nlargest(
            MAX_TOP_ARTICLES, self._counts, lambda id: self._counts[id].impressions
        )
        return ExposureReport(
            since,
            until,
            basis,
            total,
            sum(2 * count < total.impressions for count in accumulate(impressions, initial=0)),
            [sum(impressions[bounds[decile] : bounds[decile + 1]]) for decile in range(10)],
            {id: _to_exposure(self._counts[id]) for id in top_ids},
            unshown_ids,
            _build_breakdown(categories),
            _build_breakdown(sources),
            feed_difference,
        )

    def _count_list(self, seen: _SeenIds) -> None:
        for id in seen.displayed:
            (self._counts.get(id) or self._unresolved[id]).impressions += 1
        for id in seen.clicked:
            (self._counts.get(id) or self._unresolved[id]).clicks += 1
        if len(self._unresolved) >= _MAX_UNRESOLVED_IDS:
            self._resolve_ids()

    def _resolve_ids(self) -> None:
        for id, article in self._load_articles(self._unresolved).items():
            counts = self._counts[id] = self._unresolved[id]
            counts.category, counts.source = article.category, article.source
        self._unresolved.clear()


def _to_exposure(counts: _ArticleCounts) -> GroupExposure:
    return GroupExposure(1, 0, counts.impressions, counts.clicks)


def _build_breakdown(groups: Mapping[str, GroupExposure]) -> Breakdown:
    names = sorted(
        groups, key=lambda name: (-groups[name].impressions, -groups[name].article_count)
    )
    other = GroupExposure()
    for name in names[MAX_GROUPS:]:
        other.add(groups[name])
    return Breakdown({name: groups[name] for name in names[:MAX_GROUPS]}, other)

"""The parameters of a recommendation request."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from newsstand.data.preferences import NO_PREFERENCES, Preferences
from newsstand.data.records import Article
from newsstand.data.selectors import Label, Selector, get_labels
from newsstand.timestamps import HOUR

Ranking = Literal["blend", "formula", "relevance", "trending", "newest", "random"]

Caps = Mapping[Label | Selector, int]
"""The maximum article count per page, by label or selector. A label's value "*" is each value."""


class Filters(Struct, frozen=True, omit_defaults=True):
    """An article must match all of `selectors`, and be at most `max_age_hours` old."""

    selectors: tuple[Selector, ...] = ()
    max_age_hours: float | None = None

    def add_selectors(self, selectors: Sequence[Selector]) -> "Filters":
        """Return filters that also require `selectors`."""
        return Filters((*self.selectors, *selectors), self.max_age_hours) if selectors else self

    def get_min_published_at(self, now: float) -> float:
        """Return the earliest publication time that passes at `now`."""
        return -math.inf if self.max_age_hours is None else now - self.max_age_hours * HOUR

    def matches(self, article: Article, now: float) -> bool:
        """Return whether `article` passes. A `CandidatePool` evaluates a whole catalogue."""
        labels = set(get_labels(article)) if self.selectors else ()
        return article.effective_published_at >= self.get_min_published_at(now) and all(
            selector.matches(labels) for selector in self.selectors
        )


# The field names are stored keys: each experiment variant holds one of these.
@dataclass(frozen=True, slots=True)
class RankingPolicy:
    """How a list is ranked and de-duplicated. Each experiment variant has one."""

    model: str = ""
    """The user model; if empty, the generation's serving model."""
    ranking: Ranking = "blend"
    deduplicate: bool = True
    duplicate_threshold: float | None = None
    personalization: float | None = None
    """If None, the setting `feed.personalization`."""

    @property
    def is_personalized(self) -> bool:
        """Whether the scores depend on the user's history."""
        return self.ranking in ("blend", "formula", "relevance")

    @property
    def is_reranked(self) -> bool:
        """Whether articles may be moved up. The other rankings promise a plain order."""
        return self.ranking in ("blend", "formula")


@dataclass(frozen=True, slots=True)
class FeedRequest:
    """One page of a feed. Articles are identified by `hash_article_id`."""

    now: float
    limit: int = 20
    user_id: str = ""
    policy: RankingPolicy = field(default_factory=RankingPolicy)
    blocked_keys: Collection[int] = frozenset()
    context_keys: Sequence[int] = ()
    """Articles shown elsewhere: they and their duplicates are excluded, and their stories wait."""
    offset: int = 0
    """The number of articles on earlier pages."""
    boosts: Mapping[int, float] = field(default_factory=dict)
    """Multipliers on the odds of a click. Editorial rules set these and `caps`."""
    caps: Caps = field(default_factory=dict)
    shown_story_ids: Collection[str] | None = None
    """Stories that are never served. Unless it is None, the page repeats no other story either."""
    preferences: Preferences = NO_PREFERENCES
    """The user's follows and interests. Their mutes are among the pool's filters."""

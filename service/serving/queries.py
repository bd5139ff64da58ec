"""The inputs of a list: its query, and the context that all lists of one request share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from newsstand.catalogue import CandidatePool
from newsstand.data.records import Article, hash_article_id
from newsstand.data.requests import Filters, RankingPolicy
from newsstand.data.selectors import Selector
from newsstand.data.surfaces import append_surface
from newsstand.reranking.editorial import ActiveRuleSet
from service.cache.catalogue_snapshot import CatalogueSnapshot
from service.serving.responses import generate_request_id
from service.serving.users import RequestUser


@dataclass(frozen=True, slots=True)
class FeedQuery:
    """The validated parameters of a list request."""

    user_id: str = ""
    """If empty, nothing is read from the store or written to it."""
    limit: int = 20
    filters: Filters = field(default_factory=Filters)
    exclude: Sequence[str] = ()
    explain: bool = False
    policy: RankingPolicy | None = None
    """Overrides the user's policy, for previews. Such a list is not logged."""
    cursor: str = ""
    recent: Sequence[str] = ()
    """The article ids read by a user with no `user_id`, the latest last."""
    is_paginated: bool = True
    """If false, as for a newsletter, the list has no ad slots and no next page."""
    is_send: bool = False
    """Whether the list is one of a batch, which its caller logs as a send."""
    follows_merge: bool = True
    """If false, a `user_id` that was merged into an account does not read its history."""
    surface: str = ""
    shown_keys: Sequence[int] = ()
    """The articles of a page's other modules, which count as excluded."""
    shown_story_ids: Collection[str] | None = None
    """The stories of a page's other modules. Unless None, the list repeats no story at all."""
    token_selectors: Sequence[Selector] = ()
    """The part of `filters` that a token fixes. It also limits what explanations name."""

    @property
    def excluded_keys(self) -> list[int]:
        """The keys of `exclude` and `shown_keys`."""
        return [*map(hash_article_id, self.exclude), *self.shown_keys]

    def build_request_id(self, prefix: str = "") -> str:
        """Return the list's `request_id`: `prefix` or else a random id, then the surface."""
        return append_surface(prefix or generate_request_id(), self.surface)


@dataclass(slots=True)
class ListContext:
    """One snapshot, timestamp, rule set and read of the user."""

    snapshot: CatalogueSnapshot
    now: float
    rule_set: ActiveRuleSet
    user: RequestUser
    load_seconds: float
    """The duration of the read of the user."""
    user_filters: Filters
    """The user's mutes, and the filter of their token."""

    def restrict_filters(self, filters: Filters) -> Filters:
        """Return `filters` with the user's own added."""
        selectors = self.user_filters.selectors
        return filters.add_selectors([one for one in selectors if one not in filters.selectors])

    def get_pool(self, filters: Filters) -> CandidatePool:
        """Return the live articles that may be recommended to the user under `filters`."""
        return self.snapshot.pool.filter(self.restrict_filters(filters))

    def is_hidden(self, article: Article) -> bool:
        """Return whether an article of any age is withdrawn, embargoed or blocked."""
        return self.rule_set.is_hidden(article, self.now)

    def is_hidden_from_user(self, article: Article) -> bool:
        """Return whether an article is hidden, muted, or outside the filter of the user's token."""
        return self.is_hidden(article) or not self.user_filters.matches(article, self.now)

"""The response bodies of the list endpoints."""

import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from newsstand.catalogue import Catalogue
from newsstand.data.lifecycle import is_backfill
from newsstand.data.plain_text import to_plain_text
from newsstand.data.records import Article, Attributes
from newsstand.pipeline.explanation import Explanation
from newsstand.reranking.deduplication import SkipReason
from newsstand.settings.feed import FeedSettings
from newsstand.timestamps import format_time
from service.serving.users import RequestUser

Strategy = Annotated[
    str,
    Meta(
        description="`personal`; `popular` with no history or no model; `fallback` while the "
        "store is down or ranking fails; or the list's type, such as `related` or `trending`."
    ),
]

SKIP_LABELS: dict[SkipReason, str] = {
    "duplicate": "duplicate of",
    "same_story": "same story as",
    "superseded": "superseded by",
    "similar": "similar to",
}

_format_time_cached = lru_cache(maxsize=8192)(format_time)
# Version 0.1.0 stored titles and summaries with their markup.
_to_plain_text_cached = lru_cache(maxsize=8192)(to_plain_text)


class SimilarArticle(Struct):
    """Another article that an item's explanation names."""

    id: str
    title: str

    @classmethod
    def from_article(cls, article: Article) -> "SimilarArticle":
        """Return the id and the plain-text title of `article`."""
        return cls(article.id, _to_plain_text_cached(article.title))


class FeedItem(Struct, tag="article", omit_defaults=True, gc=False):
    """An article in a list."""

    id: str
    title: str
    url: str
    score: float
    published_at: str
    story_id: str
    tags: tuple[str, ...]
    attributes: Attributes
    summary: str = ""
    category: str = ""
    source: str = ""
    image_url: str = ""
    older: bool = False
    """Past its lifetime, and included only because live articles could not fill the page."""
    update: bool = False
    """A development of a story that the user has read."""
    placed: Literal["top", "pin"] | None = None
    """The action of the editorial rule that positioned it."""
    reasons: list[str] | None = None
    resembles: SimilarArticle | None = None
    """The user's read that it is most similar to."""
    story: list[SimilarArticle] | None = None
    """The latest other articles of its story."""


class AdSlot(Struct, tag="ad", frozen=True, gc=False):
    """A slot for the client to fill. Its position counts from 1, across pages."""

    position: int


class SkippedDuplicate(Struct):
    """An article omitted because of the article `duplicate_of`, which was shown or read."""

    id: str
    duplicate_of: str
    reason: Annotated[
        SkipReason,
        Meta(
            description="`duplicate`: the same report. `same_story`: another article of the story. "
            "`superseded`: an earlier article of the story. `similar`: close to a major story."
        ),
    ]


class FeedResponse(Struct, omit_defaults=True):
    """One page of a list."""

    request_id: str
    generation: str
    strategy: Strategy
    variant: str | None
    next_cursor: str | None
    items: list[FeedItem | AdSlot]
    skipped: list[SkippedDuplicate] | None = None

    @property
    def articles(self) -> list[FeedItem]:
        """The items without the ad slots."""
        return [item for item in self.items if isinstance(item, FeedItem)]


class PageModule(Struct, omit_defaults=True):
    """One list of a page. Send its `request_id` with the events on its items."""

    name: str
    request_id: str
    strategy: Strategy
    items: list[FeedItem]
    skipped: list[SkippedDuplicate] | None = None


class PageResponse(Struct):
    """The modules of a page, in the order of the request."""

    generation: str
    variant: str | None
    modules: list[PageModule]


class StoryResponse(Struct):
    """A story's articles, newest first."""

    story_id: str
    items: list[FeedItem]


def build_feed_item(article: Article, score: float, settings: FeedSettings, now: float) -> FeedItem:
    """Return the item of `article`, with no explanation."""
    return FeedItem(
        article.id,
        _to_plain_text_cached(article.title),
        article.url,
        round(score, 5),
        _format_time_cached(article.effective_published_at),
        article.effective_story_id,
        article.tags,
        article.attributes,
        _to_plain_text_cached(article.summary),
        article.category,
        article.source,
        article.image_url,
        is_backfill(article, settings, now),
    )


def build_feed_items(
    catalogue: Catalogue,
    scored_rows: Iterable[tuple[int, float]],
    now: float,
    explanations: Mapping[int, Explanation] = {},
) -> dict[int, FeedItem]:
    """Return an item for each (catalogue row, score) pair, by row and in the same order."""
    items = {}
    for row, score in scored_rows:
        item = items[row] = build_feed_item(catalogue.articles[row], score, catalogue.settings, now)
        if row in explanations:
            item.reasons, similar_row = explanations[row]
            if similar_row is not None:
                item.resembles = SimilarArticle.from_article(catalogue.articles[similar_row])
    return items


def build_response(
    catalogue: Catalogue,
    strategy: str,
    items: Mapping[int, FeedItem],
    request_id: str,
    user: RequestUser | None = None,
) -> FeedResponse:
    """Return a response with no ad slots and no cursor. An empty `request_id` is generated."""
    return FeedResponse(
        request_id or generate_request_id(),
        catalogue.generation.id,
        "fallback" if user and user.is_fallback else strategy,
        user.variant if user and user.variant else None,
        None,
        [*items.values()],
    )


def generate_request_id() -> str:
    """Return 24 random hexadecimal digits."""
    return secrets.token_hex(12)

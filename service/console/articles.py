"""Article search, and each article's state, counters and related articles."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

import numpy as np
from flask import Blueprint, g, request
from msgspec import Meta, Struct
from werkzeug import Response

from indexer.repositories.rules import list_rules
from indexer.repositories.withdrawals import WITHDRAWALS
from newsstand.counters.table import (
    CLICKS,
    DAILY_SCALE_INDEX,
    DECAY_TIME_CONSTANTS,
    IMPRESSIONS,
    READS,
    CounterTable,
    compute_decayed_counts,
)
from newsstand.data.lifecycle import get_state
from newsstand.data.records import Article
from newsstand.data.schemas import MAX_LINK_LENGTH
from newsstand.data.validation import convert_fields
from newsstand.errors import NotFoundError
from newsstand.reranking.story_rules import are_duplicates
from service.console.pages import get_container, get_query_param, redirect_to, render_page
from service.serving.queries import FeedQuery
from service.serving.rule_matches import RuleMatcher
from service.serving.stories import load_thread

_PAGE_SIZE, _RELATED_LIMIT = 50, 8

blueprint = Blueprint("articles", __name__)


class EngagementCounts(NamedTuple):
    """Time-decayed counts of distinct users, the same that ranking uses."""

    impressions: float
    clicks: float
    reads: float

    @property
    def ctr(self) -> float | None:
        """The click-through rate, capped at 1, or None if `impressions` rounds to 0."""
        return min(self.clicks / self.impressions, 1) if self.impressions >= 0.5 else None


class ArticleStats(NamedTuple):
    """An article, its lifecycle state or "blocked", and its counts by decay time constant."""

    article: Article
    state: str
    counts: dict[str, EngagementCounts]

    @property
    def daily_counts(self) -> EngagementCounts:
        """The counts whose decay time constant is one day."""
        return list(self.counts.values())[DAILY_SCALE_INDEX]


class SearchForm(Struct):
    """The query parameters of the article list."""

    q: Annotated[str, Meta(max_length=MAX_LINK_LENGTH)] = ""
    withdrawn: bool = False
    page: Annotated[int, Meta(ge=1, le=2000)] = 1


@blueprint.get("/articles")
def search_articles() -> str:
    """Return one page of the articles that match `q`, newest first."""
    form, store = convert_fields(request.args.to_dict(), SearchForm), get_container().store
    query, offset = form.q.strip(), (form.page - 1) * _PAGE_SIZE
    articles = store.articles.search(query, _PAGE_SIZE + 1, offset, withdrawn_only=form.withdrawn)
    return render_page(
        "articles",
        form=form,
        query=query,
        offset=offset,
        results=_load_stats(articles[:_PAGE_SIZE]),
        has_more=len(articles) > _PAGE_SIZE,
        withdrawals=WITHDRAWALS.get_many(store, [item.id for item in articles if item.withdrawn]),
    )


@blueprint.get("/article")
def show_article() -> str:
    """Return the page of the article `id`."""
    container, article = get_container(), load_article(get_query_param("id"))
    related = None
    with suppress(NotFoundError):  # Raised for an article that may not be served.
        related = container.related.get_related(article.id, FeedQuery(limit=_RELATED_LIMIT))
    rules = [
        rule
        for rule in list_rules(container.store)
        if (rule.subject, rule.value) == ("article_id", article.id)
    ]
    return render_page(
        "article",
        stats=_load_stats([article])[0],
        related=related,
        rules=rules,
        matcher=RuleMatcher(container.cache, rules),
        withdrawal=WITHDRAWALS.get(container.store, article.id),
        thread=load_thread(
            container.cache, article.effective_story_id, time.time(), lambda _: False
        ),
        are_duplicates=are_duplicates,
    )


@blueprint.post("/article/restore")
def restore_article() -> Response:
    """Undo the withdrawal of the article `id`, and return a redirect to its page."""
    id = get_query_param("id")
    is_changed = get_container().ingestion.set_withdrawn(id, False, g.operator)
    done = "restored" if is_changed else "already_restored"
    return redirect_to("articles.show_article", id=id, done=done)


def load_article(article_id: str) -> Article:
    """Return the stored article, or raise `NotFoundError`."""
    if articles := get_container().store.articles.get_many([article_id]):
        return articles[article_id]
    raise NotFoundError(f"There is no article {article_id!r}")


def get_most_read(limit: int) -> list[ArticleStats]:
    """Return up to `limit` live articles with reads, by descending daily count."""
    pool = get_container().cache.snapshot.pool
    rows = pool.rows[np.argsort(-pool.get_decayed_counts(DAILY_SCALE_INDEX), kind="stable")[:limit]]
    results = _load_stats([pool.catalogue.articles[row] for row in rows])
    return [stats for stats in results if stats.daily_counts.reads >= 0.5]


def _load_stats(articles: Sequence[Article]) -> list[ArticleStats]:
    now, counters = time.time(), CounterTable()
    counters.load(get_container().store.counters.get_many([article.id for article in articles]))
    rows = np.array([counters.get_or_add_row(article.id) for article in articles], int)
    counts = compute_decayed_counts(counters.array[rows], now)[:, [IMPRESSIONS, CLICKS, READS]]
    return [
        ArticleStats(
            article,
            _get_display_state(article, now),
            dict(zip(DECAY_TIME_CONSTANTS, map(EngagementCounts._make, by_scale), strict=True)),
        )
        for article, by_scale in zip(articles, counts.transpose(0, 2, 1).tolist(), strict=True)
    ]


def _get_display_state(article: Article, now: float) -> str:
    snapshot = get_container().cache.snapshot
    state = get_state(article, snapshot.catalogue.settings, now)
    is_hidden = get_container().recommendations.get_rule_set(snapshot, now).is_hidden(article, now)
    return "blocked" if is_hidden and state in ("live", "expired") else state

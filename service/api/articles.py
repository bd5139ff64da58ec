"""Publishing, correcting, withdrawing and restoring articles."""

import time
from typing import Annotated

from flask import Response
from msgspec import Meta, Struct

from indexer.repositories.withdrawals import WITHDRAWALS, Withdrawal
from indexer.store import Store
from newsstand.data.records import Article
from newsstand.data.rules import Note
from newsstand.data.schemas import MAX_LINK_LENGTH, ArticleInput, Id, serialize_article
from newsstand.errors import NotFoundError
from service.api.batches import BatchResult, store_batch
from service.http.request_parsing import Batch
from service.http.routing import RequestContext, Routes

routes = Routes("Articles")


class StoredArticle(ArticleInput, omit_defaults=True):
    """An article, with the fields that the service sets."""

    withdrawn: bool = False
    received_at: str | None = None
    first_event_at: str | None = None
    withdrawal: Withdrawal | None = None


class SearchParameters(Struct, forbid_unknown_fields=True):
    """The parameters of an article search."""

    q: Annotated[
        str, Meta(max_length=MAX_LINK_LENGTH, description="Headline words, an id or a URL.")
    ] = ""
    withdrawn: Annotated[bool, Meta(description="List only withdrawn articles.")] = False
    limit: Annotated[int, Meta(ge=1, le=100, description="The page size.")] = 50
    offset: Annotated[int, Meta(ge=0, le=100_000, description="An earlier `next_offset`.")] = 0


class ArticlePage(Struct):
    """Articles, newest first. `next_offset` is null on the last page."""

    articles: list[StoredArticle]
    next_offset: int | None


class WithdrawalParameters(Struct, forbid_unknown_fields=True):
    """The parameters of a withdrawal."""

    reason: Annotated[Note, Meta(description="For the console and the audit log.")] = ""


class RestoreRequest(Struct, forbid_unknown_fields=True):
    """The withdrawn article to restore."""

    article_id: Id


@routes.add(
    "POST", "/v1/articles", "publish", response_schemas={200: BatchResult, 207: BatchResult}
)
def publish_articles(context: RequestContext, batch: Batch[ArticleInput]) -> Response:
    """Create or update one article, or a list.

    Each replaces the article with its id, keeping the first publication time and any withdrawal.
    """
    now = time.time()
    return store_batch(
        *batch.parse_records(lambda article_input: article_input.to_record(now)),
        context.container.ingestion.put_articles,
    )


@routes.add("GET", "/v1/articles", "admin")
def search_articles(context: RequestContext, query: SearchParameters) -> ArticlePage:
    """Return the articles of any age and state that match `q`, regardless of case and accents."""
    store, limit = context.container.store, query.limit
    articles = store.articles.search(
        query.q.strip(), limit + 1, query.offset, withdrawn_only=query.withdrawn
    )
    next_offset = query.offset + limit if len(articles) > limit else None
    return ArticlePage(_serialize_articles(store, articles[:limit]), next_offset)


@routes.add("GET", "/v1/articles/{id}", "read", "publish")
def get_article(context: RequestContext, id: str) -> StoredArticle:
    """Return one article.

    A withdrawn, blocked or embargoed article is returned only to an admin key.
    """
    container, now = context.container, time.time()
    article = container.store.articles.get_many([id]).get(id)
    if article is None or (
        not context.principal.has_scope("admin")
        and container.recommendations.get_rule_set(container.cache.snapshot, now).is_hidden(
            article, now
        )
    ):
        raise NotFoundError(f"There is no article {id!r}")
    return _serialize_articles(container.store, [article])[0]


@routes.add("DELETE", "/v1/articles/{id}", "publish")
def withdraw_article(context: RequestContext, id: str, query: WithdrawalParameters) -> None:
    """Withdraw an article from every list.

    Publishing it again does not restore it.
    """
    context.container.ingestion.set_withdrawn(id, True, context.principal.name, query.reason)


@routes.add("POST", "/v1/restore", "publish")
def restore_article(context: RequestContext, body: RestoreRequest) -> None:
    """Undo an article's withdrawal."""
    context.container.ingestion.set_withdrawn(str(body.article_id), False, context.principal.name)


def _serialize_articles(store: Store, articles: list[Article]) -> list[StoredArticle]:
    withdrawals = WITHDRAWALS.get_many(store, [item.id for item in articles if item.withdrawn])
    return [
        StoredArticle(**serialize_article(article), withdrawal=withdrawals.get(article.id))
        for article in articles
    ]

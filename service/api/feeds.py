"""The routes that return article lists. Once ready, they respond while the store is down."""

from dataclasses import replace

from msgspec import Struct

from newsstand.catalogue import Catalogue
from newsstand.data.requests import Filters
from newsstand.logging_config import REQUEST_ID
from service.api.parameters import (
    BatchParameters,
    FeedParameters,
    ListParameters,
    RankParameters,
    RelatedParameters,
    build_user_query,
    parse_article_ids,
)
from service.http.routing import RequestContext, Routes
from service.serving.queries import FeedQuery
from service.serving.responses import FeedResponse

routes = Routes("Feeds")


class FeedBatch(Struct):
    """One feed per user id."""

    feeds: dict[str, FeedResponse]


@routes.add("GET", "/v1/feed", "read", allows_user_token=True, needs_store=False)
def get_feed(context: RequestContext, query: FeedParameters) -> FeedResponse:
    """Return a page of a user's feed.

    For the next page, send the same parameters with `cursor`.
    """
    feed_query = _build_list_query(context, query, query.cursor or "")
    return context.container.recommendations.get_feed(feed_query, REQUEST_ID.get())


@routes.add("POST", "/v1/feed", "read", allows_user_token=True, needs_store=False)
def post_feed(context: RequestContext, body: FeedParameters) -> FeedResponse:
    """Return the same page as GET, for parameters too long for a URL."""
    return get_feed(context, body)


@routes.add("POST", "/v1/feeds", "read", needs_store=False)
def get_feeds(context: RequestContext, body: BatchParameters) -> FeedBatch:
    """Return one list per user, for example for a newsletter.

    The lists are keyed by user id, and have no ad slots and no cursors. Each is recorded as sent
    on `surface`, which defaults to `newsletter`.
    """
    newsletters = context.container.newsletters.send_lists(
        _build_list_query(context, body),
        list(dict.fromkeys(map(str, body.user_ids))),
        exclude_sent=body.exclude_sent,
        send_id=body.send_id or "",
    )
    return FeedBatch({newsletter.user_id: newsletter.response for newsletter in newsletters})


@routes.add("GET", "/v1/related", "read", allows_user_token=True, needs_store=False)
def get_related(context: RequestContext, query: RelatedParameters) -> FeedResponse:
    """Return up to `limit` articles that are related to `article_id`, without its duplicates.

    Older articles follow if too few live ones are related, and compete with them if
    `max_age_hours` exceeds the lifetime. A user's reads are omitted, and their interests favoured.
    """
    return context.container.related.get_related(
        str(query.article_id), _build_list_query(context, query)
    )


@routes.add("GET", "/v1/trending", "read", allows_user_token=True, needs_store=False)
def get_trending(context: RequestContext, query: ListParameters) -> FeedResponse:
    """Return the most read articles of about the last hour, except those a token's user mutes."""
    list_query = _build_list_query(context, query)
    filters = load_token_filters(context, list_query.filters)
    return context.container.recommendations.get_trending(replace(list_query, filters=filters))


@routes.add("POST", "/v1/rank", "read", allows_user_token=True, needs_store=False)
def rank_articles(context: RequestContext, body: RankParameters) -> FeedResponse:
    """Return `article_ids` ranked for a user.

    Unknown, embargoed, expired, withdrawn and blocked articles are omitted, as are those
    that do not pass `filter`.
    """
    context.container.cache.require_ready()
    query = FeedQuery(
        _authorize_user_id(context, body.user_id),
        filters=Filters(body.build_selectors(context.principal)),
        explain=body.explain,
        follows_merge=context.principal.follows_merge,
        token_selectors=context.principal.selectors,
        surface=body.surface or "",
    )
    return context.container.recommendations.rank_articles(
        query, [str(id) for id in body.article_ids]
    )


def load_token_filters(context: RequestContext, filters: Filters) -> Filters:
    """Return `filters` with the mutes of the token's user, for a list that takes no `user_id`."""
    principal = context.principal
    if not principal.user_id:
        return filters
    query = FeedQuery(principal.user_id, follows_merge=principal.follows_merge)
    return context.container.recommendations.load_context(query).restrict_filters(filters)


def _get_catalogue(context: RequestContext) -> Catalogue:
    context.container.cache.require_ready()  # A client cannot tell an empty list from a failure.
    return context.container.cache.snapshot.catalogue


def _authorize_user_id(context: RequestContext, user_id: str | int | None) -> str:
    return context.principal.authorize_user_id("" if user_id is None else str(user_id))


def _build_list_query(
    context: RequestContext, parameters: ListParameters, cursor: str = ""
) -> FeedQuery:
    catalogue, principal = _get_catalogue(context), context.principal
    return replace(
        build_user_query(parameters, catalogue, principal)
        if isinstance(parameters, (FeedParameters, RelatedParameters))
        else FeedQuery(),
        limit=parameters.limit,
        filters=parameters.build_filters(catalogue, principal),
        exclude=parse_article_ids("exclude", parameters.exclude, catalogue),
        cursor=cursor,
        surface=parameters.surface or "",
    )

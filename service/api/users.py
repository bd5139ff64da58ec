"""The routes for users: events, tokens, merging, export and erasure."""

import time
from functools import partial
from typing import Annotated

from flask import Response, request
from msgspec import Meta, Struct, field, json, structs
from werkzeug.exceptions import Forbidden

from indexer.repositories.identities import erase_user, merge_user, scope_event_id
from newsstand.catalogue import Catalogue
from newsstand.data.lifecycle import is_unpublished
from newsstand.data.records import Event, hash_article_id
from newsstand.data.schemas import EventInput, Id
from newsstand.data.selectors import FilterTexts, parse_selectors
from newsstand.errors import InvalidInputError
from newsstand.timestamps import DAY, HOUR, format_time
from service.api.batches import BatchResult, store_batch
from service.http.crawlers import is_crawler
from service.http.request_parsing import Batch
from service.http.routing import RequestContext, Routes
from service.serving.user_export import UserExport, export_user
from service.serving.users import is_merged

routes = Routes("Users")

# Keeps a token within the 8 KB that proxies allow for a header.
_MAX_TOKEN_FILTER_BYTES = 4000


class MergeRequest(Struct, forbid_unknown_fields=True):
    """An anonymous id, and the account to merge it into."""

    anonymous_id: Id
    user_id: Id


class TokenRequest(Struct, forbid_unknown_fields=True):
    """The user and lifetime of a new token, and the filter on all articles that it gets."""

    user_id: Id
    expires_in: Annotated[int, Meta(ge=1, le=30 * int(DAY), description="Seconds.")] = int(HOUR)
    filter: FilterTexts = field(default_factory=list)


class Token(Struct):
    """A signed user token."""

    token: str
    user_id: str
    expires_at: str


@routes.add(
    "POST",
    "/v1/events",
    "events",
    allows_user_token=True,
    response_schemas={200: BatchResult, 207: BatchResult},
)
def record_events(context: RequestContext, batch: Batch[EventInput]) -> Response:
    """Record one event, or a list.

    Sending an event is idempotent if it has an `event_id` or a `time`. Events that a known
    crawler sends with a user token are acknowledged and discarded.
    """
    now, principal = time.time(), context.principal

    def parse_token_event(event_input: EventInput) -> Event:
        event = event_input.to_record(now)
        principal.authorize_user_id(event.user_id)
        # Earlier visits add to a user's trust, so a browser may not invent them.
        if event.time < now - HOUR:
            raise InvalidInputError(
                "time: with a user token it must be at most an hour old; omit it"
            )
        return structs.replace(event, id=scope_event_id(principal.user_id, event.id))

    add_events = context.container.ingestion.add_events
    if not principal.user_id:
        return store_batch(*batch.parse_records(lambda input: input.to_record(now)), add_events)
    events, rejected = batch.parse_records(parse_token_event)
    if is_crawler(request.environ.get("HTTP_USER_AGENT", "")):
        return store_batch(events, rejected, lambda events: 0)
    catalogue = context.container.cache.snapshot.catalogue
    events = [
        _mask_unpublished_article(event, catalogue, now)
        for event in context.container.ingestion.matcher.resolve_urls(events)
    ]
    return store_batch(events, rejected, partial(add_events, is_live=True))


@routes.add("POST", "/v1/tokens", "events", status=201, needs_store=False)
def create_token(context: RequestContext, body: TokenRequest) -> Token:
    """Return a token with which a browser gets one user's feeds and sends their events.

    The key needs both `read` and `events`. Revoking the key invalidates its tokens.
    """
    if not context.principal.has_scope("read"):
        raise Forbidden("This route requires a key with both of the scopes read and events")
    parse_selectors(body.filter, "filter")
    if len(json.encode(body.filter)) > _MAX_TOKEN_FILTER_BYTES:
        raise InvalidInputError(
            f"filter: a token holds at most {_MAX_TOKEN_FILTER_BYTES} bytes of selectors"
        )
    user_id, expires_at = str(body.user_id), time.time() + body.expires_in
    token = context.container.authenticator.create_user_token(
        context.principal,
        user_id,
        expires_at,
        is_alias=is_merged(context.container.cache, user_id),
        filter_texts=body.filter,
    )
    return Token(token, user_id, format_time(expires_at))


@routes.add("POST", "/v1/merge", "events")
def merge_users(context: RequestContext, body: MergeRequest) -> None:
    """Assign the past and future events of an anonymous id to an account, at login."""
    merge_user(context.container.store, str(body.anonymous_id), str(body.user_id))


@routes.add("GET", "/v1/users/{id}", "admin")
def get_user(context: RequestContext, id: str) -> UserExport:
    """Return all data stored about a user."""
    context.container.served_queue.flush()
    return export_user(context.container.cache.model_registry, id)


@routes.add("DELETE", "/v1/users/{id}", "admin")
def delete_user(context: RequestContext, id: str) -> None:
    """Erase a user, and every id merged with that user.

    Events dated before the erasure are never accepted again.
    """
    erase_user(context.container.store, id)


def _mask_unpublished_article(event: Event, catalogue: Catalogue, now: float) -> Event:
    """Return `event` with the id of an embargoed or withdrawn article replaced by an unknown one.

    Otherwise the user's next feed would confirm a guessed id, and reveal the article's topic.
    """
    if not event.is_feedback:
        return event  # It affects at most the scores of its own articles.
    (article_id,) = event.article_ids
    row = catalogue.find_row(article_id)
    if row is None or not is_unpublished(catalogue.articles[row], now):
        return event
    return structs.replace(event, article_ids=(f"unpublished:{hash_article_id(article_id):x}",))

"""Lists for many users at once, and the log of what was sent to each."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from more_itertools import map_reduce
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from indexer.repositories.identities import ingest_sends
from newsstand.catalogue import Catalogue
from newsstand.data.records import ServedList, hash_article_id
from newsstand.data.surfaces import DEFAULT_SEND_SURFACE, SEND_PREFIX
from newsstand.errors import StoreUnavailableError
from service.cache.serving_cache import ServingCache
from service.metrics.collector import Metrics
from service.serving.queries import FeedQuery, ListContext
from service.serving.recommendations import RecommendationService
from service.serving.responses import FeedResponse, generate_request_id


class Newsletter(Struct, frozen=True):
    """One user's list, with the record that marks it as sent."""

    user_id: str
    """As requested. `send` has the account's id if that one was merged."""
    response: FeedResponse
    send: ServedList


class NewsletterService:
    """Builds lists from one read of all their users, and records them as sends."""

    def __init__(
        self, cache: ServingCache, recommendations: RecommendationService, metrics: Metrics
    ) -> None:
        self._cache, self._recommendations, self._metrics = cache, recommendations, metrics

    def send_lists(
        self, query: FeedQuery, user_ids: Sequence[str], *, exclude_sent: bool, send_id: str = ""
    ) -> list[Newsletter]:
        """Return the lists, once they are recorded. Only `exclude_sent` requires the store."""
        newsletters = self.build_lists(query, user_ids, exclude_sent=exclude_sent, send_id=send_id)
        if exclude_sent:
            self.record_sends(newsletters)
            return newsletters
        if self._cache.store_is_up:
            with suppress(StoreUnavailableError):
                self.record_sends(newsletters)
                return newsletters
        self._metrics.record_error("log_served", "the store was unavailable for a send")
        return newsletters

    def build_lists(
        self, query: FeedQuery, user_ids: Sequence[str], *, exclude_sent: bool, send_id: str = ""
    ) -> list[Newsletter]:
        """Return a list for each of the distinct `user_ids`, and record nothing.

        `exclude_sent` omits the stories of earlier sends on the surface. A send with the same
        `send_id` is an earlier attempt at this one, and does not count.
        """
        surface = query.surface or DEFAULT_SEND_SURFACE
        query = replace(query, surface=surface, is_paginated=False, is_send=True)
        contexts = self._recommendations.load_contexts(query, user_ids)
        sends_by_user = self._load_sends(contexts, surface) if exclude_sent else {}
        send_id, newsletters = send_id or generate_request_id(), []
        for user_id, context in zip(user_ids, contexts, strict=True):
            id_prefix = SEND_PREFIX + xxh3_128_hexdigest(f"{send_id}\0{user_id}".encode())[:24]
            user_query = replace(query, user_id=user_id)
            if exclude_sent:
                earlier_sends = [
                    send
                    for send in sends_by_user.get(context.user.user_id, ())
                    if not send.request_id.startswith(id_prefix)
                ]
                user_query = _exclude_sends(user_query, earlier_sends, context.snapshot.catalogue)
            response = self._recommendations.serve_feed(context, user_query, id_prefix)
            newsletters.append(
                Newsletter(user_id, response, _build_send(context, response, surface))
            )
        return newsletters

    def record_sends(self, newsletters: Iterable[Newsletter]) -> None:
        """Store the lists as sent. Repeating it has no further effect on later sends."""
        sends = [newsletter.send for newsletter in newsletters if newsletter.send.article_ids]
        ingest_sends(self._cache.store, sends)

    def _load_sends(
        self, contexts: Sequence[ListContext], surface: str
    ) -> dict[str, list[ServedList]]:
        """Return each account's sends on `surface`. Of several attempts at one, the last counts."""
        if not self._cache.store_is_up:
            raise StoreUnavailableError("exclude_sent: the store with the earlier sends is down")
        sends = self._cache.store.sends.get_by_users({context.user.user_id for context in contexts})
        latest_sends = {send.request_id: send for send in sends if send.surface == surface}
        return map_reduce(latest_sends.values(), lambda send: send.user_id)


def _exclude_sends(query: FeedQuery, sends: list[ServedList], catalogue: Catalogue) -> FeedQuery:
    """Return `query` without the articles of `sends`, their duplicates and their stories."""
    keys = (hash_article_id(id) for send in sends for id in send.article_ids)
    rows = catalogue.get_known_rows(keys)
    # An article may have joined another story since its send, or have left the catalogue.
    story_ids = {catalogue.stories.ids[row] for row in rows}.union(
        *(send.story_ids for send in sends)
    )
    return replace(
        query, shown_keys=[catalogue.keys[row] for row in rows], shown_story_ids=story_ids
    )


def _build_send(context: ListContext, response: FeedResponse, surface: str) -> ServedList:
    items, user = response.articles, context.user
    return ServedList(
        response.request_id,
        user.user_id,
        context.now,
        tuple(item.id for item in items),
        tuple(range(len(items))),
        response.generation,
        strategy=response.strategy,
        experiment=user.experiment,
        variant=user.variant,
        surface=surface,
        story_ids=tuple(item.story_id for item in items),
    )

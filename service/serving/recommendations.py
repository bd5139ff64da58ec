"""The request path: load the user, run a pipeline, build the response, log what was served."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal

from indexer.repositories.experiments import EXPERIMENTS, assign_variant
from indexer.repositories.rules import RULES
from newsstand.catalogue import Catalogue
from newsstand.data.lifecycle import is_public
from newsstand.data.records import ServedList
from newsstand.data.requests import FeedRequest, Filters, RankingPolicy
from newsstand.data.rules import Rule
from newsstand.data.surfaces import parse_surface
from newsstand.errors import StoreUnavailableError
from newsstand.features.candidates import Candidates
from newsstand.logging_config import REQUEST_ID
from newsstand.models.blend import RANK_TASK
from newsstand.pipeline.explanation import explain_candidates, explain_feed
from newsstand.pipeline.feed import Feed, build_feed
from newsstand.pipeline.rank import rank_candidates
from newsstand.reranking.ad_slots import get_ad_slots, get_article_positions
from newsstand.reranking.editorial import ActiveRuleSet
from newsstand.retrieval.preference_search import match_preferences
from newsstand.retrieval.vector_search import search_in_memory
from newsstand.settings.ads import AdSettings
from newsstand.users.context import UserContext
from service.auth.signer import Signer
from service.cache.catalogue_snapshot import CatalogueSnapshot, get_fingerprint
from service.cache.serving_cache import ServingCache
from service.metrics.collector import Metrics
from service.serving.pagination import decode_cursor, encode_cursor
from service.serving.queries import FeedQuery, ListContext
from service.serving.responses import (
    AdSlot,
    FeedResponse,
    build_feed_items,
    build_response,
)
from service.serving.stories import explain_stories
from service.serving.users import Account, RequestUser, build_anonymous_user, load_accounts

_NO_ADS = AdSettings()
_TRENDING_POLICY = RankingPolicy(ranking="trending")
_NEWEST_POLICY = RankingPolicy(ranking="newest")
_TOP_LIST_REASONS = {"trending": "Among the most read", "latest": "Among the newest"}

logger = logging.getLogger(__name__)


class RecommendationService:
    """Serves feeds, rankings, and trending and latest lists. `on_served` receives lists to log."""

    def __init__(
        self,
        cache: ServingCache,
        ads: AdSettings,
        signer: Signer,
        metrics: Metrics,
        on_served: Callable[[ServedList], None],
    ) -> None:
        self._cache, self._ads, self._signer = cache, ads, signer
        self._metrics, self._on_served = metrics, on_served
        self._compute_lock = threading.Lock()
        self._rule_set = ActiveRuleSet({}, cache.snapshot.pool, time.time())

    def get_feed(
        self, query: FeedQuery, request_id: str = "", rules: Mapping[str, Rule] | None = None
    ) -> FeedResponse:
        """Return one page of the user's feed. `rules` replaces the stored rules, for previews."""
        return self.serve_feed(self.load_context(query, rules), query, request_id)

    def serve_feed(
        self, context: ListContext, query: FeedQuery, request_id: str = ""
    ) -> FeedResponse:
        """Return one page of the feed of the user in `context`, and log it."""
        snapshot, now, user, rule_set = (
            context.snapshot,
            context.now,
            context.user,
            context.rule_set,
        )
        fingerprints = decode_cursor(self._signer, query.user_id, query.cursor)
        catalogue, offset = snapshot.catalogue, len(fingerprints)
        request = FeedRequest(
            now,
            query.limit,
            user.user_id,
            user.policy,
            context_keys=[*snapshot.get_keys_by_fingerprint(fingerprints), *query.excluded_keys],
            offset=offset,
            preferences=user.preferences,
            shown_story_ids=query.shown_story_ids,
        )
        feed = self._run_feed_pipeline(context, query, request)

        is_hidden = context.is_hidden_from_user
        explanations = explain_feed(feed, user.policy, is_hidden) if query.explain else {}
        items = build_feed_items(catalogue, feed.items, now, explanations)
        for pin in feed.pins:
            items[pin.row].placed = pin.action
        for row in feed.update_rows:
            items[row].update = True
        request_id = query.build_request_id(request_id)
        response = build_response(catalogue, feed.strategy, items, request_id, user)
        ads = self._ads if query.is_paginated else _NO_ADS
        for index, position in get_ad_slots(ads, offset, len(items)):
            response.items.insert(index, AdSlot(position))
        if query.explain:
            explain_stories(response, feed, catalogue, now, is_hidden)
        if query.is_paginated and (len(items) == query.limit or (rule_set.caps and items)):
            fingerprints += tuple([get_fingerprint(catalogue.keys[row]) for row in items])
            response.next_cursor = encode_cursor(self._signer, query.user_id, fingerprints)

        if not query.policy:
            if not query.is_send:
                positions = get_article_positions(ads, offset, len(items))
                self.log_served(response, catalogue, user, now, positions, feed.exploration_rows)
            self._metrics.record_feed(
                response.strategy, {"identify": context.load_seconds, **feed.stage_seconds}
            )
        return response

    def rank_articles(self, query: FeedQuery, article_ids: Sequence[str]) -> FeedResponse:
        """Return `article_ids` by descending score, without the unknown, expired and hidden.

        The fallback keeps the caller's order.
        """
        context = self.load_context(query)
        snapshot, now, user = context.snapshot, context.now, context.user
        catalogue, ids, profile = (
            snapshot.catalogue,
            [*dict.fromkeys(article_ids)],
            user.context.profile,
        )
        if not user.is_fallback:
            try:
                catalogue = snapshot.get_catalogue_with(
                    ids, profile.recent_reads + profile.recent_dislikes
                )
            except StoreUnavailableError:
                user.is_fallback = True
        is_hidden = context.is_hidden_from_user
        rows = [
            row
            for row in map(catalogue.find_row, ids)
            if row is not None
            and is_public(catalogue.articles[row], now)
            and not is_hidden(catalogue.articles[row])
            and query.filters.matches(catalogue.articles[row], now)
        ]

        scored_rows, explanations, matches = [(row, 0.0) for row in rows], {}, []
        if rows:
            with self.fall_back_on_error("rank", user):
                candidates = Candidates(catalogue, user.context, rows, now)
                if user.policy.is_reranked:
                    matches = match_preferences(catalogue, candidates.mask, user.preferences)
                scored_rows = rank_candidates(candidates, user.policy, matches)
                if query.explain:
                    explanations = explain_candidates(
                        candidates, user.policy, RANK_TASK, is_hidden, matches
                    )
        items = build_feed_items(catalogue, scored_rows, now, explanations)
        strategy = "personal" if user.context.has_history or matches else "popular"
        request_id = query.build_request_id(REQUEST_ID.get())
        response = build_response(catalogue, strategy, items, request_id, user)
        self.log_served(response, snapshot.catalogue, user, now, range(len(items)), [])
        return response

    def get_trending(self, query: FeedQuery) -> FeedResponse:
        """Return the most read articles."""
        return self.serve_top_list(self.load_context(query), query, "trending", REQUEST_ID.get())

    def serve_top_list(
        self,
        context: ListContext,
        query: FeedQuery,
        order: Literal["trending", "latest"],
        request_id: str = "",
        strategy: str = "",
    ) -> FeedResponse:
        """Return the most read or the newest articles that the user has not read, and log them.

        Of the editorial rules, only blocks apply. `strategy` defaults to `order`.
        """
        pool, now, user = context.get_pool(query.filters), context.now, context.user
        request = FeedRequest(
            now,
            query.limit,
            policy=_TRENDING_POLICY if order == "trending" else _NEWEST_POLICY,
            blocked_keys=context.rule_set.blocked_keys,
            context_keys=query.excluded_keys,
            shown_story_ids=query.shown_story_ids,
        )
        scored_rows, catalogue = build_feed(pool, user.context, request).items, pool.catalogue
        if order == "latest":  # Deferred and backfill articles are appended out of order.
            scored_rows.sort(key=lambda item: -catalogue.columns["published_at"][item.row])
        items = build_feed_items(catalogue, scored_rows, now)
        if query.explain:
            for item in items.values():
                item.reasons = [_TOP_LIST_REASONS[order]]
        request_id = query.build_request_id(request_id)
        response = build_response(catalogue, strategy or order, items, request_id)
        self.log_served(response, catalogue, user, now, range(len(items)), [])
        return response

    def load_context(
        self, query: FeedQuery, rules: Mapping[str, Rule] | None = None
    ) -> ListContext:
        """Return what the lists of one request share, with one read of the user."""
        return self.load_contexts(query, [query.user_id], rules)[0]

    def load_contexts(
        self, query: FeedQuery, user_ids: Sequence[str], rules: Mapping[str, Rule] | None = None
    ) -> list[ListContext]:
        """Return the context of each of `user_ids`, with one read of them all."""
        snapshot, now, accounts = self._cache.snapshot, time.time(), {}
        if any(user_ids):
            with self.fall_back_on_error("identify"):
                accounts = load_accounts(
                    self._cache, snapshot.generation, user_ids, follows_merge=query.follows_merge
                )
        users = [self._build_user(snapshot, query, id, accounts.get(id), now) for id in user_ids]
        load_seconds = (time.time() - now) / len(users)
        rule_set, contexts = self.get_rule_set(snapshot, now, rules), []
        for user in users:
            filters = Filters((*query.token_selectors, *user.preferences.build_mute_filter()))
            contexts.append(ListContext(snapshot, now, rule_set, user, load_seconds, filters))
        return contexts

    def _build_user(
        self,
        snapshot: CatalogueSnapshot,
        query: FeedQuery,
        user_id: str,
        account: Account | None,
        now: float,
    ) -> RequestUser:
        """Return the user with their ranking policy. The fallback is a user with no history."""
        generation, user = snapshot.generation, None
        with self.fall_back_on_error("identify"):
            if account:
                user = account.to_request_user(generation)
            elif not user_id:
                is_hidden = partial(self.get_rule_set(snapshot, now).is_hidden, now=now)
                user = build_anonymous_user(snapshot.catalogue, query.recent, now, is_hidden)
                user.is_fallback = not self._cache.store_is_up
        user = user or RequestUser(user_id, UserContext(generation), is_fallback=True)
        assignment = (
            None
            if query.policy
            else assign_variant(self._cache.get_documents(EXPERIMENTS), user.user_id)
        )
        policy = assignment.policy if assignment else query.policy
        if policy and (not policy.model or policy.model in generation.user_models):
            user.policy = policy
            if assignment:
                user.experiment, user.variant = assignment.experiment, assignment.variant
        return user

    def get_rule_set(
        self, snapshot: CatalogueSnapshot, now: float, rules: Mapping[str, Rule] | None = None
    ) -> ActiveRuleSet:
        """Return the rules active at `now`: of `rules` if given, else of the stored rules."""
        if rules is not None:
            return ActiveRuleSet(rules, snapshot.pool, now)
        rule_set, rules, pool = self._rule_set, self._cache.get_documents(RULES), snapshot.pool
        if not rule_set.is_valid_for(rules, pool, now):
            rule_set = self._rule_set = ActiveRuleSet(rules, pool, now)
        return rule_set

    def _run_feed_pipeline(
        self, context: ListContext, query: FeedQuery, request: FeedRequest
    ) -> Feed:
        """Return the feed. The fallback is the trending order, under the same rules."""
        snapshot, user, rule_set = context.snapshot, context.user, context.rule_set
        pool = context.get_pool(query.filters)
        # A batch would cost the search engine a query per user.
        uses_store = self._cache.store_is_up and not query.is_send
        retriever = snapshot.retrieve if uses_store else search_in_memory
        # Concurrent threads would contend for the GIL at every array operation.
        lock = self._compute_lock if snapshot.retrieves_in_memory else nullcontext()
        with self.fall_back_on_error("feed", user), lock:
            return build_feed(pool, user.context, request, retriever, rule_set)
        request = replace(request, policy=_TRENDING_POLICY)
        # Without candidate batches, since explaining them would rerun the code that failed.
        return replace(
            build_feed(pool, user.context, request, rules=rule_set), candidate_batches=[]
        )

    @contextmanager
    def fall_back_on_error(self, stage: str, user: RequestUser | None = None) -> Iterator[None]:
        """Log, count and suppress any exception, so that the code after the block runs."""
        try:
            yield
        except Exception:
            logger.exception("Stage %s failed; serving the fallback", stage)
            self._metrics.record_error(stage)
            if user:
                user.is_fallback = True

    def log_served(
        self,
        response: FeedResponse,
        catalogue: Catalogue,
        user: RequestUser,
        now: float,
        positions: Sequence[int],
        exploration_rows: list[int],
    ) -> None:
        """Log the list of a user for whom data may be stored. `positions` are its articles'."""
        if user.user_id and positions:
            self._on_served(
                ServedList(
                    response.request_id,
                    user.user_id,
                    now,
                    tuple([item.id for item in response.articles]),
                    tuple(positions),
                    catalogue.generation.id,
                    catalogue.generation.blends.version,
                    response.strategy,
                    user.experiment,
                    user.variant,
                    tuple([catalogue.articles[row].id for row in exploration_rows]),
                    parse_surface(response.request_id),
                )
            )

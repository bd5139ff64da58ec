"""The feed pipeline: retrieve, rank and re-rank, going deeper until the page is full."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from newsstand.catalogue import CandidatePool
from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.models.blend import FEED_TASK
from newsstand.numeric.arrays import IntArray
from newsstand.ranking.scorers import score_candidates
from newsstand.reranking.calibration import calibrate_order
from newsstand.reranking.deduplication import SkippedItem
from newsstand.reranking.editorial import ActiveRuleSet, PinnedItem
from newsstand.reranking.exploration import add_exploration_items, position_exploration_items
from newsstand.reranking.page_builder import PageBuilder, ScoredItem, create_deduplicator
from newsstand.reranking.preferences import promote_preferences
from newsstand.reranking.score_adjustment import adjust_scores
from newsstand.reranking.session_category import iter_with_category_minimum
from newsstand.reranking.updates import DevelopmentFinder, promote_updates
from newsstand.retrieval.candidate_generator import CandidateGenerator
from newsstand.retrieval.preference_search import PreferenceMatches
from newsstand.retrieval.vector_search import VectorRetriever, search_in_memory
from newsstand.users.context import UserContext
from newsstand.users.interests import Interests

_MAX_DEFERRED_ITEMS = 1000


@dataclass(slots=True)
class Feed:
    strategy: str
    """"personal", or "popular" if neither the user's history nor their preferences were used."""
    items: list[ScoredItem]
    """In page order, including the pins and the exploration items."""
    pins: list[PinnedItem]
    skipped: list[SkippedItem]
    superseding_rows: list[int]
    """The items that took the position of an earlier article of their story."""
    update_rows: set[int]
    """The items that are developments of an article that the user read."""
    exploration_rows: list[int]
    candidate_batches: list[Candidates]
    """Each batch that was scored."""
    stage_seconds: dict[str, float]
    boosts: Mapping[int, float]
    rows_promoted_by_caps: list[int]
    interests: Interests | None
    """The interests that the page was calibrated to, if any."""
    preference_matches: list[PreferenceMatches]
    session_matches: PreferenceMatches | None


def build_feed(
    pool: CandidatePool,
    user: UserContext,
    request: FeedRequest,
    retriever: VectorRetriever = search_in_memory,
    rules: ActiveRuleSet | None = None,
) -> Feed:
    """Return one page of at most `request.limit` articles from `pool`."""
    # Pins and exploration items take their positions first; ranking fills the remainder.
    request, pins = rules.apply_rules(pool, user, request) if rules else (request, [])
    deduplicator = create_deduplicator(pool.catalogue, user.profile, request)
    developments = DevelopmentFinder(pool, user.profile, request, deduplicator)
    update_rows = developments.find_updates()
    generator = CandidateGenerator(user, request, retriever, update_rows)
    page = PageBuilder(
        pool.catalogue,
        request.limit,
        deduplicator,
        request.caps,
        developments.find_replacement,
        request.shown_story_ids,
    )
    exploration = add_exploration_items(pool, request, generator, page)
    batches: list[Candidates] = []
    seconds = dict.fromkeys(("match", "rank", "deduplicate"), 0.0)

    start_time = perf_counter()
    # 1. Retrieve.
    for rows in _iter_needed_batches(pool, generator, page):
        retrieved_time = perf_counter()
        # 2. Rank.
        candidates = Candidates(pool.catalogue, user, rows, request.now)
        scores = score_candidates(candidates, request.policy, FEED_TASK)
        # 3. Re-rank: boosts, category diversity, and the user's interests, preferences and stories.
        scores = adjust_scores(scores, candidates, request)
        order: IntArray = np.argsort(-scores, kind="stable")
        scores_by_position = scores[order].tolist()
        if generator.interests and not batches:
            order = calibrate_order(order, scores, candidates, generator.interests, request)
        if generator.preference_matches and not batches:
            order = promote_preferences(
                order, candidates, generator.preference_matches, request.boosts
            )
        if update_rows and not batches:
            order = promote_updates(order, candidates.rows, update_rows)
        ranked_time = perf_counter()
        # 4. Select: skip duplicates, repeated stories and capped articles.
        ranked_rows = candidates.rows[order].tolist()
        if (matches := generator.session_matches) and not batches:
            level = generator.get_personalization(pool)
            ranked_rows = iter_with_category_minimum(
                ranked_rows, page, candidates, matches, level, request
            )
        page.add_ranked(ranked_rows, scores_by_position)

        batches.append(candidates)
        seconds["match"] += retrieved_time - start_time
        seconds["rank"] += ranked_time - retrieved_time
        start_time = perf_counter()
        seconds["deduplicate"] += start_time - ranked_time

    page.add_deferred("same_story")
    page.add_deferred("superseded")
    # 5. Position the exploration items and the pins.
    items = position_exploration_items(pool, page, exploration)
    for pin in pins:
        items.insert(pin.position, ScoredItem(pin.row, 0.0))
    strategy = (
        "personal" if generator.is_personalized or generator.preference_matches else "popular"
    )
    return Feed(
        strategy,
        items,
        pins,
        list(page.skipped.values()),
        page.superseding_rows,
        set(deduplicator.filter_updates([item.row for item in items])),
        list(exploration),
        batches,
        seconds,
        request.boosts,
        page.rows_promoted_by_caps,
        generator.interests,
        generator.preference_matches,
        generator.session_matches,
    )


def _iter_needed_batches(
    pool: CandidatePool, generator: CandidateGenerator, page: PageBuilder
) -> Iterator[list[int]]:
    """Yield batches of rows until `page` is full: live ones, then those for backfill."""
    for rows in filter(None, map(page.filter_uncapped, generator.iter_candidate_batches(pool))):
        yield rows
        if not page.remaining_capacity:
            return
        if page.deferred_count > _MAX_DEFERRED_ITEMS:  # One story fills the pool.
            break
    page.add_deferred("similar")
    if page.remaining_capacity and pool.is_live:
        yield from _iter_needed_batches(pool.backfill_pool, generator, page)

"""Exploration: a random fraction of a page's positions goes to cold-start articles."""

import random

from newsstand.catalogue import CandidatePool
from newsstand.data.requests import FeedRequest
from newsstand.reranking.page_builder import PageBuilder, ScoredItem
from newsstand.retrieval.candidate_generator import CandidateGenerator
from newsstand.timestamps import MINUTE

_MAX_COLD_START_CANDIDATES = 50
_FIRST_EXPLORATION_POSITION = 3
_SEED_WINDOW_SECONDS = 10 * MINUTE


def add_exploration_items(
    pool: CandidatePool, request: FeedRequest, generator: CandidateGenerator, page: PageBuilder
) -> dict[int, int]:
    """Add cold-start articles to the empty `page`. Return their target positions by row."""
    if not request.policy.is_reranked or len(pool) <= request.limit:
        return {}
    # Seeded by user and time window, so that a reload returns the same page.
    rng = random.Random(
        f"{request.user_id} {request.now // _SEED_WINDOW_SECONDS} {len(request.context_keys)}"
    )
    positions = [
        position
        for position in range(_FIRST_EXPLORATION_POSITION, request.limit)
        if rng.random() < pool.catalogue.settings.exploration
    ]
    if positions:
        cold_start_rows = pool.get_cold_start_rows(
            min(_MAX_COLD_START_CANDIDATES, len(pool) // 10 + 1)
        )
        eligible_rows = list(generator.filter_eligible(pool, cold_start_rows))
        rows = rng.sample(eligible_rows, min(len(positions), len(eligible_rows)))
        page.add_ranked(generator.mark_retrieved(pool, rows), [0.0] * len(rows))
    return {item.row: position for item, position in zip(page.items, positions, strict=False)}


def position_exploration_items(
    pool: CandidatePool, page: PageBuilder, positions: dict[int, int]
) -> list[ScoredItem]:
    """Return the page's items, with the exploration items moved from the front to `positions`.

    Each takes the score of the item that it displaces, and stays ahead of any backfill article.
    """
    items = page.items[len(positions) :]
    for row, target_position in positions.items():
        position = min(target_position, len(pool.intersect_rows(item.row for item in items)))
        items.insert(position, ScoredItem(row, items[: position + 1][-1].score if items else 0.0))
    return items

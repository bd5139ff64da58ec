"""Compiling or loading the JIT kernels before the first request needs them."""

import numpy as np

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.table import CounterTable
from newsstand.data.records import Article, Event
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.models.generation import Generation
from newsstand.models.topics import TOPIC_CODE_DTYPE, compute_expectations
from newsstand.pipeline.feed import build_feed
from newsstand.pipeline.rank import rank_candidates
from newsstand.retrieval.interest_search import search_by_interests
from newsstand.retrieval.text_search import warm_up_text_search
from newsstand.users.context import UserContext
from newsstand.users.impression_history import add_impression, get_impression_counts
from newsstand.users.interests import estimate_interests


def warm_up_kernels(generation: Generation, pool: CandidatePool) -> None:
    """Run every kernel of a request. `pool` may be empty, so most run on two sample articles."""
    catalogue, now = Catalogue(generation, pool.catalogue.settings, CounterTable()), pool.now
    articles = [Article(id, id, published_at=now - 1) for id in "ab"]
    catalogue.add([(item, generation.make_placeholder_encoding(item)) for item in articles])
    sample_pool = CandidatePool.from_catalogue(catalogue, now)
    user = UserContext.from_store(generation, None, [Event("", "view", "", now, ("a",))])
    for policy in RankingPolicy(), RankingPolicy(ranking="formula", duplicate_threshold=0.5):
        build_feed(sample_pool, user, FeedRequest(now, policy=policy))
        rank_candidates(Candidates(catalogue, user, [0, 1], now), policy)
    catalogue.compute_inner_products(sample_pool.rows[:0], np.zeros(0))
    catalogue.compute_word_products(sample_pool.rows[:0], np.zeros(0))
    if catalogue.projection_table:
        vector = np.zeros(generation.dimensions)
        catalogue.projection_table.find_shortlist(sample_pool.mask, None, vector, 1)
    get_impression_counts(add_impression(b"", [], now), sample_pool.rows, now)

    # These also build what the real catalogue computes on demand.
    warm_up_text_search(pool.catalogue)
    if model := generation.topic_model:
        codes = np.zeros(2, TOPIC_CODE_DTYPE)
        codes["weights"] = 255
        if interests := estimate_interests(codes, np.ones(2), model.prior, 1):
            search_by_interests(pool, interests, 1)
        compute_expectations(codes, model.prior)

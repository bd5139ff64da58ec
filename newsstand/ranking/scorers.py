"""Scoring candidates. Scores are on a log scale, so a boost is added to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from newsstand.counters.table import DAILY_SCALE_INDEX, HOURLY_SCALE_INDEX, READS
from newsstand.data.requests import RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.features.extractors.popularity import compute_coverage
from newsstand.features.matrix import compute_features
from newsstand.features.registry import get_group_columns
from newsstand.models.blend import FEED_TASK, BlendModel
from newsstand.numeric.arrays import FloatArray
from newsstand.timestamps import HOUR

_DISLIKE_PENALTY = 4.0
_COVERAGE_WEIGHT = 0.7


class Scorer(NamedTuple):
    """One ranking method, bound to its candidates. Every array has shape (candidates,)."""

    compute_scores: Callable[[], FloatArray]
    compute_terms: Callable[[], dict[str, FloatArray]]
    """Each feature group's contribution, for explanations."""


def score_candidates(candidates: Candidates, policy: RankingPolicy, task: str) -> FloatArray:
    """Return the scores for `task` (`FEED` or `RANK`), shape (candidates,). Higher is better."""
    scores = select_scorer(candidates, policy, task).compute_scores()
    return scores - _compute_dislike_penalty(candidates) if policy.is_personalized else scores


def select_scorer(candidates: Candidates, policy: RankingPolicy, task: str) -> Scorer:
    """Return the scorer that `policy` names, or the heuristic if that one cannot be used."""
    generation = candidates.catalogue.generation
    model = policy.model or generation.serving_model
    compute_terms = partial(compute_heuristic_terms, candidates, model)
    match policy.ranking:
        case "blend" if blend := generation.blends.by_task.get(task):
            if model != generation.serving_model:
                candidates = candidates.with_user_model(model)
            return Scorer(
                lambda: blend.predict(compute_features(candidates, blend.groups, task)),
                partial(_compute_blend_terms, candidates, blend, task),
            )
        case "relevance" if model and (candidates.user.has_history or task != FEED_TASK):
            return Scorer(
                partial(candidates.compute_relevance, model), partial(compute_terms, model)
            )
        case "newest":
            return Scorer(lambda: -candidates.ages / HOUR, partial(compute_terms, "freshness"))
        case "trending":
            return Scorer(
                partial(_score_trending, candidates, task), partial(compute_terms, "popularity")
            )
        case "random":
            seed = [int(candidates.now * 1000), candidates.profile.read_count]
            return Scorer(
                lambda: np.random.default_rng(seed).random(len(candidates)), compute_terms
            )
    return Scorer(lambda: np.sum(list(compute_terms().values()), axis=0), compute_terms)


def compute_heuristic_terms(
    candidates: Candidates, model: str, only_group: str = ""
) -> dict[str, FloatArray]:
    """Return the terms that rank until a blend is trained, each of shape (candidates,).

    They are keyed by feature group. If `only_group` is among them, it alone is returned.
    """
    reads = candidates.decayed_counts[:, READS]
    terms = {
        "popularity": np.log1p(reads[:, HOURLY_SCALE_INDEX] + 0.05 * reads[:, DAILY_SCALE_INDEX]),
        "freshness": -0.5 * np.log1p(candidates.ages / (3 * HOUR)),
        "coverage": _COVERAGE_WEIGHT * compute_coverage(candidates)[0],
    }
    if model and candidates.user.has_history:
        relevance = candidates.compute_relevance(model)
        terms[model] = (relevance - relevance.mean()) / (relevance.std() or 1)
    return {only_group: terms[only_group]} if only_group in terms else terms


def _compute_blend_terms(
    candidates: Candidates, blend: BlendModel, task: str
) -> dict[str, FloatArray]:
    features = compute_features(candidates, blend.groups, task)
    return {
        group: blend.compute_contribution(features, get_group_columns(blend.groups, (group,)))
        for group in blend.groups
    }


def _score_trending(candidates: Candidates, task: str) -> FloatArray:
    scale = HOURLY_SCALE_INDEX if task == FEED_TASK else DAILY_SCALE_INDEX
    return np.asarray(np.log(candidates.decayed_counts[:, READS, scale] + 1e-9))


def _compute_dislike_penalty(candidates: Candidates) -> FloatArray | float:
    """Dislikes are too rare to train on, so similarity to one has a fixed penalty."""
    disliked_rows = candidates.catalogue.get_recent_rows(
        candidates.profile.recent_dislikes, candidates.now
    )
    if not disliked_rows:
        return 0.0
    max_cosines: FloatArray = candidates.compute_cosines(disliked_rows).max(axis=1).clip(min=0)
    return _DISLIKE_PENALTY * max_cosines**2

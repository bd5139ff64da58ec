"""The promotion gate, which tests whether a new generation is worse than the active one."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from msgspec import structs

from newsstand.catalogue import EncodingTable
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.requests import RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.metrics.ranking import compute_auc
from newsstand.metrics.statistics import compute_paired_p_value
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.generation import Generation
from newsstand.models.training_report import PromotionResult
from newsstand.ranking.scorers import score_candidates
from newsstand.replay import Replay
from newsstand.settings.feed import FeedSettings

_MIN_IMPRESSIONS = 100
_FINAL_IMPRESSION_COUNT = 2000
_MAX_AUC_DROP = 0.01
_SIGNIFICANCE_LEVEL = 0.01


def check_final_generation(
    final: Generation,
    baseline: Generation,
    log: InteractionLog,
    encodings: EncodingTable,
    settings: FeedSettings,
) -> PromotionResult | None:
    """Return why `final`, the generation to be published, is worse than `baseline`, or None.

    The held-out comparison sees the models before they are refitted on the full log. This one
    finds a refit that has failed, although training on these impressions favours `final`.
    """
    if lost_blends := tuple(sorted(baseline.blends.by_task.keys() - final.blends.by_task.keys())):
        return PromotionResult(0, 0.0, 0.0, is_worse=True, lost_blends=lost_blends)
    impressions = log.labeled_impressions[-_FINAL_IMPRESSION_COUNT:]
    if not (impressions and baseline.encoder):
        return None
    result = compare_generations(final, baseline, log, encodings, settings, impressions[0].time)
    return structs.replace(result, is_held_out=False) if result and result.is_worse else None


def compare_generations(
    candidate: Generation,
    baseline: Generation,
    log: InteractionLog,
    encodings: EncodingTable,
    settings: FeedSettings,
    start_time: float,
) -> PromotionResult | None:
    """Return the AUC comparison on the impressions from `start_time` on, or None if too few.

    Impressions that `baseline` was trained on are excluded. Only the articles that a user saw
    are ranked: `baseline` selected those, so there is no feedback on any others.
    """
    trained_until = max(baseline.trained_until, baseline.blends.trained_until)
    impressions = [
        impression
        for impression in log.labeled_impressions
        if impression.time >= start_time
        and impression.time > trained_until
        and len(impression.seen_ids) > len(impression.clicks)
    ]
    if len(impressions) < _MIN_IMPRESSIONS:
        return None
    log = log.restrict_to_impressions(impressions)
    baseline_encodings = (
        encodings
        if baseline.encoder is candidate.encoder
        else EncodingTable(baseline, log.articles)
    )
    candidate_replay = Replay(candidate, log, encodings, settings, impressions)
    baseline_replay = Replay(
        baseline, log, baseline_encodings, settings, impressions, counters_from=candidate_replay
    )
    auc_pairs = [
        pair
        for pair in zip(_iter_aucs(candidate_replay), _iter_aucs(baseline_replay), strict=True)
        if None not in pair
    ]
    if len(auc_pairs) < _MIN_IMPRESSIONS:
        return None
    candidate_aucs, baseline_aucs = np.array(auc_pairs, float).T
    is_worse = (
        baseline_aucs.mean() - candidate_aucs.mean() > _MAX_AUC_DROP
        and compute_paired_p_value(candidate_aucs, baseline_aucs) < _SIGNIFICANCE_LEVEL
    )
    return PromotionResult(
        len(auc_pairs), float(candidate_aucs.mean()), float(baseline_aucs.mean()), bool(is_worse)
    )


def _iter_aucs(replay: Replay) -> Iterator[float | None]:
    """Yield each impression's AUC averaged over both tasks, or None if it has only one class."""
    for impression, user in replay:
        candidates = Candidates(
            replay.catalogue, user, replay.get_rows(impression.seen_ids), impression.time
        )
        labels = np.array(
            [article.id in impression.clicks for article in candidates.articles], bool
        )
        aucs = (
            compute_auc(score_candidates(candidates, RankingPolicy(), task), labels)
            for task in (FEED_TASK, RANK_TASK)
        )
        yield fmean(aucs) if labels.any() and not labels.all() else None

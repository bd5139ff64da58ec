"""An evaluation run: train on the earlier part of a log, then replay the later part."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from newsstand.data.impressions import Impression
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.evaluation.ablation import Ablation
from newsstand.evaluation.accumulator import HISTORY_BUCKETS, MetricAccumulator, get_history_bucket
from newsstand.evaluation.results import EvaluationResult, ImpressionCounts, Prediction
from newsstand.evaluation.split import TrainTestSplit
from newsstand.features.candidates import Candidates
from newsstand.features.matrix import compute_features
from newsstand.metrics.statistics import compute_fold_means, compute_paired_p_value
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.user_models import USER_MODELS
from newsstand.numeric.arrays import FloatArray
from newsstand.pipeline.feed import build_feed
from newsstand.ranking.scorers import score_candidates
from newsstand.replay import Replay
from newsstand.settings import Settings
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from newsstand.users.context import UserContext

BASELINES = {
    "random": RankingPolicy(ranking="random"),
    "newest": RankingPolicy(ranking="newest"),
    "trending": RankingPolicy(ranking="trending"),
}
BLEND, BLEND_WITHOUT_COUNTERS = "blend", "blend without counters"

_PROGRESS_INTERVAL_IMPRESSIONS = 1000
_MAX_ABLATION_IMPRESSIONS = 5000


def evaluate(
    split: TrainTestSplit,
    source: str,
    model_names: Sequence[str],
    settings: Settings,
    options: TrainingOptions,
    on_prediction: Callable[[Prediction], object] = lambda _: None,
) -> EvaluationResult:
    """Return the metrics of the baselines, the blend and the user models in `model_names`.

    A user model ranks by its inner product alone. `on_prediction` is called per test impression.
    """
    result = train(
        split.training_log.copy_without_cache(), settings, options, extra_model_names=model_names
    )
    options.on_progress("Refitting the blends without each feature group")
    ablation = Ablation(result, options.apply_preset(settings).blend, options.seed)
    result.encodings.add(split.full_log.articles)
    impressions = split.test_impressions
    replay = Replay(result.generation, split.full_log, result.encodings, settings.feed, impressions)

    model_policies = {
        name: RankingPolicy(name, "relevance") for name in USER_MODELS if name in model_names
    }
    evaluator = Evaluator(replay, BASELINES | model_policies | {BLEND: RankingPolicy()}, ablation)
    ablation_stride = math.ceil(len(impressions) / _MAX_ABLATION_IMPRESSIONS)
    for index, (impression, user) in enumerate(replay):
        if index % _PROGRESS_INTERVAL_IMPRESSIONS == 0:
            options.on_progress(f"Testing: {index:,} of {len(impressions):,} impressions")
        is_ablated = index % ablation_stride == 0
        on_prediction(evaluator.evaluate_impression(impression, user, is_ablated=is_ablated))

    return EvaluationResult(
        source=source,
        preset=options.preset,
        seed=options.seed,
        counts=ImpressionCounts(
            tested=len(impressions),
            without_click=sum(not impression.clicks for impression in impressions),
            only_clicks=sum(
                bool(impression.served_ids)
                and impression.clicks.keys() >= set(impression.served_ids)
                for impression in impressions
            ),
            by_history={
                bucket: count
                for bucket in HISTORY_BUCKETS
                if (count := evaluator.bucket_counts[bucket])
            },
        ),
        rankers={
            name: accumulator.get_result(evaluator.was_live)
            for name, accumulator in evaluator.accumulators.items()
        },
        p_values=evaluator.compute_p_values(),
        ablation=ablation.get_result(),
        training=result.report,
    )


class Evaluator:
    """Has every ranker score each test impression and build a feed at the impression's time."""

    def __init__(
        self, replay: Replay, policies: dict[str, RankingPolicy], ablation: Ablation
    ) -> None:
        self._replay, self._policies, self._ablation = replay, policies, ablation
        names = [*policies, BLEND_WITHOUT_COUNTERS] if ablation.blend_without_counters else policies
        self.accumulators = {name: MetricAccumulator() for name in names}
        self.bucket_counts: Counter[str] = Counter()
        self.was_live = np.zeros(len(replay.catalogue), bool)
        """By catalogue row, whether the article was live at any test impression."""

    def evaluate_impression(
        self, impression: Impression, user: UserContext, *, is_ablated: bool
    ) -> Prediction:
        """Record every ranker's metrics for `impression`, and return the scores and feeds."""
        catalogue, bucket = self._replay.catalogue, get_history_bucket(user.profile.read_count)
        self.bucket_counts[bucket] += 1
        prediction = Prediction(impression.id, {}, {})
        if impression.served_ids:
            rows = self._replay.get_rows(impression.served_ids)
            candidates = Candidates(catalogue, user, rows, impression.time)
            for name, scores in self._score_candidates(candidates).items():
                self.accumulators[name].add_list(impression, scores, bucket)
                prediction.scores[name] = scores.tolist()
            if is_ablated:
                self._ablation.add(RANK_TASK, impression, candidates)

        pool = self._replay.get_pool(impression)
        self.was_live |= pool.mask
        feeds = {
            name: build_feed(
                pool, user, FeedRequest(impression.time, 10, impression.user_id, policy)
            )
            for name, policy in self._policies.items()
        }
        for name, feed in feeds.items():
            prediction.feeds[name] = [catalogue.articles[item.row].id for item in feed.items]
        for name, feed in feeds.items():
            rows = [item.row for item in feed.items]
            self.accumulators[name].add_feed(
                impression, catalogue, rows, bucket, user.profile, prediction.feeds["trending"]
            )
        if is_ablated and (batches := feeds[BLEND].candidate_batches):
            self._ablation.add(FEED_TASK, impression, batches[0])
        return prediction

    def compute_p_values(self) -> dict[str, dict[str, float]]:
        """Return the p-value of a paired t-test of per-fold AUC, for each pair of rankers."""
        fold_means = {
            name: compute_fold_means(np.array(accumulator.paper_metrics["AUC"]))
            for name, accumulator in self.accumulators.items()
            if accumulator.paper_metrics
        }
        return {
            first: {
                second: compute_paired_p_value(fold_means[first], fold_means[second])
                for second in fold_means
                if second != first
            }
            for first in fold_means
        }

    def _score_candidates(self, candidates: Candidates) -> dict[str, FloatArray]:
        scores = {
            name: score_candidates(candidates, policy, RANK_TASK)
            for name, policy in self._policies.items()
        }
        if blend := self._ablation.blend_without_counters:
            scores[BLEND_WITHOUT_COUNTERS] = blend.predict(
                compute_features(candidates, blend.groups, RANK_TASK)
            )
        return scores

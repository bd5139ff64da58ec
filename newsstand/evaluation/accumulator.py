"""Accumulation of one ranker's per-impression metrics."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.data.impressions import Impression
from newsstand.evaluation.results import MetricEstimate, RankerResult
from newsstand.metrics.ranking import ClickRanks
from newsstand.metrics.statistics import compute_ci_half_width
from newsstand.numeric.arrays import BoolArray, FloatArray
from newsstand.timestamps import HOUR
from newsstand.users.profile import UserProfile

Metric = Callable[[ClickRanks], float]

PAPER_POSITION_COUNT = 20
PAPER_METRICS: dict[str, Metric] = {
    "AUC": ClickRanks.compute_auc,
    "MRR": ClickRanks.compute_first_click_mrr,
    "nDCG": ClickRanks.compute_ndcg,
}
BENCHMARK_METRICS: dict[str, Metric] = {
    "AUC": ClickRanks.compute_auc,
    "MRR": ClickRanks.compute_all_clicks_mrr,
    "nDCG@5": partial(ClickRanks.compute_ndcg, k=5),
    "nDCG@10": partial(ClickRanks.compute_ndcg, k=10),
}
# The maximum read count of each bucket.
HISTORY_BUCKETS = {"0": 0, "1–9": 9, "10–49": 49, "50–199": 199, "200+": np.inf}


def get_history_bucket(read_count: int) -> str:
    """Return the key of `HISTORY_BUCKETS` whose range contains `read_count`."""
    return next(bucket for bucket, limit in HISTORY_BUCKETS.items() if read_count <= limit)


class MetricAccumulator:
    """Collects one ranker's metric values, one per impression, in time order."""

    def __init__(self) -> None:
        self.paper_metrics: dict[str, list[float]] = defaultdict(list)
        self._benchmark_metrics: dict[str, list[float]] = defaultdict(list)
        self._feed_metrics: dict[str, list[float]] = defaultdict(list)
        self._metrics_by_bucket: dict[str, dict[str, list[float]]] = {
            bucket: defaultdict(list) for bucket in HISTORY_BUCKETS
        }
        self._recommended_rows: set[int] = set()

    def add_list(self, impression: Impression, scores: FloatArray, bucket: str) -> None:
        """Record the list metrics of `scores`, shape (len(impression.served_ids),)."""
        labels = np.array([article_id in impression.clicks for article_id in impression.served_ids])
        ranks = top_ranks = ClickRanks(scores, labels)
        if impression.ordered and len(scores) > PAPER_POSITION_COUNT:
            top_ranks = ClickRanks(scores[:PAPER_POSITION_COUNT], labels[:PAPER_POSITION_COUNT])
        if top_ranks.has_both_classes:
            for name, metric in PAPER_METRICS.items():
                self.paper_metrics[name].append(metric(top_ranks))
        if ranks.has_both_classes:
            for name, metric in BENCHMARK_METRICS.items():
                self._benchmark_metrics[name].append(metric(ranks))
            self._metrics_by_bucket[bucket]["AUC"].append(self._benchmark_metrics["AUC"][-1])

    def add_feed(
        self,
        impression: Impression,
        catalogue: Catalogue,
        rows: list[int],
        bucket: str,
        profile: UserProfile,
        trending_ids: Collection[str],
    ) -> None:
        """Record the metrics of the feed of `rows`. `trending_ids` is the trending top ten."""
        articles = [catalogue.articles[row] for row in rows]
        self._recommended_rows.update(rows)
        if impression.clicks:
            is_hit = any(article.id in impression.clicks for article in articles)
            self._feed_metrics["hit@10"].append(is_hit)
            self._metrics_by_bucket[bucket]["hit@10"].append(is_hit)
            if impression.clicks.keys().isdisjoint(trending_ids):
                self._feed_metrics["hit@10 outside trending"].append(is_hit)
        read_counts = profile.category_affinities
        read_total = sum([count for count in read_counts.values() if count > 0])
        if articles and read_total:
            self._feed_metrics["interest match"].append(
                sum(
                    min(count / len(articles), max(read_counts.get(category, 0), 0) / read_total)
                    for category, count in Counter(article.category for article in articles).items()
                )
            )
        if len(rows) > 1:
            unit_vectors = catalogue.get_unit_vectors(np.array(rows))
            cosines = unit_vectors @ unit_vectors.T
            self._feed_metrics["diversity"].append(
                1 - (cosines.sum() - cosines.trace()) / (cosines.size - len(rows))
            )
            self._feed_metrics["age in hours"].append(
                sum(impression.time - article.effective_published_at for article in articles)
                / len(rows)
                / HOUR
            )

    def get_result(self, was_live: BoolArray) -> RankerResult:
        """Return the metric estimates, with coverage as a fraction of the rows that were live."""
        return RankerResult(
            _compute_estimates(self.paper_metrics),
            _compute_estimates(self._benchmark_metrics),
            _compute_estimates(self._feed_metrics),
            int(was_live[list(self._recommended_rows)].sum()) / int(was_live.sum())
            if self._feed_metrics and was_live.any()
            else None,
            {
                bucket: {name: float(np.mean(values)) for name, values in metrics.items()}
                for bucket, metrics in self._metrics_by_bucket.items()
                if metrics
            },
        )


def _compute_estimates(metrics: dict[str, list[float]]) -> dict[str, MetricEstimate]:
    arrays = {name: np.array(values, float) for name, values in metrics.items() if values}
    return {
        name: MetricEstimate(float(values.mean()), compute_ci_half_width(values))
        for name, values in arrays.items()
    }

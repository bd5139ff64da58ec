"""Leave-one-group-out ablation of the blends, measured on the test impressions."""

from collections import defaultdict

import numpy as np

from newsstand.data.impressions import Impression
from newsstand.features.candidates import Candidates
from newsstand.features.matrix import compute_features
from newsstand.features.registry import FEATURE_GROUPS, get_available_groups, get_group_columns
from newsstand.metrics.ranking import compute_auc
from newsstand.models.blend import FEED_TASK, RANK_TASK, BlendModel
from newsstand.numeric.arrays import FloatArray
from newsstand.settings.training import BlendSettings
from newsstand.training.blend import fit_blend, fit_proxy_blend
from newsstand.training.run import TrainingResult


class Ablation:
    """Compares each task's proxy blend with proxy blends that each omit one feature group."""

    def __init__(self, result: TrainingResult, settings: BlendSettings, seed: int) -> None:
        datasets = result.ranking_datasets
        self._full_blends = {
            task: fit_proxy_blend(datasets[task], blend.groups, settings, seed)
            for task, blend in result.generation.blends.by_task.items()
        }
        self._ablated_blends = {
            task: {
                omitted_group: fit_proxy_blend(datasets[task], groups, settings, seed)
                for omitted_group in blend.groups
                if (groups := [group for group in blend.groups if group != omitted_group])
            }
            for task, blend in self._full_blends.items()
        }
        self._metric_drops: dict[str, dict[str, list[float]]] = {
            task: defaultdict(list) for task in self._full_blends
        }
        self.blend_without_counters: BlendModel | None = None
        """A rank-task blend comparable with published benchmarks, which use no live counters."""
        if RANK_TASK in self._full_blends and (
            static_groups := [
                group
                for group in datasets[RANK_TASK].groups
                if not FEATURE_GROUPS[group].uses_counters
                and group in get_available_groups(result.generation)
            ]
        ):
            self.blend_without_counters = fit_blend(
                datasets[RANK_TASK], static_groups, settings, seed
            )

    def add(self, task: str, impression: Impression, candidates: Candidates) -> None:
        """Record how much each omitted group lowers the task's metric on `candidates`."""
        labels = np.array([article.id in impression.clicks for article in candidates.articles])
        if task not in self._full_blends or not impression.clicks or labels.all():
            return

        def compute_metric(scores: FloatArray) -> float:
            if task == FEED_TASK:
                return float(labels[np.argsort(-scores, kind="stable")[:10]].any())
            return compute_auc(scores, labels)

        full_blend = self._full_blends[task]
        features = compute_features(candidates, full_blend.groups, task)
        full_metric = compute_metric(full_blend.predict(features))
        for omitted_group, blend in self._ablated_blends[task].items():
            scores = blend.predict(features[:, get_group_columns(full_blend.groups, blend.groups)])
            self._metric_drops[task][omitted_group].append(full_metric - compute_metric(scores))

    def get_result(self) -> dict[str, dict[str, float]]:
        """Return the mean drop in hit@10 (feed) or AUC (rank), by task and omitted group."""
        return {
            task: {group: float(np.mean(drops)) for group, drops in drops_by_group.items()}
            for task, drops_by_group in self._metric_drops.items()
        }

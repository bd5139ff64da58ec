"""The blend stage of a training run: select features on the latest lists, then fit on all.

Only the latest lists get every feature group, which would take twice the memory for all of them.
"""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from newsstand.catalogue import EncodingTable
from newsstand.data.impressions import Impression
from newsstand.data.interaction_log import InteractionLog
from newsstand.features.registry import get_available_groups
from newsstand.models.blend import FEED_TASK, RANK_TASK, BlendModel, BlendSet
from newsstand.models.generation import Generation
from newsstand.models.training_report import TrainingReport
from newsstand.replay import Replay
from newsstand.settings import Settings
from newsstand.training.blend import (
    MIN_IMPRESSIONS,
    build_blend_report,
    fit_blend,
    fit_proxy_blend,
    select_groups,
)
from newsstand.training.options import TrainingOptions
from newsstand.training.promotion_gate import compare_generations
from newsstand.training.ranking_data import RankingDataset, RankingDatasetBuilder, collect_lists

_VALIDATION_FRACTION = 0.25
_MAX_VALIDATION_IMPRESSIONS = 8000
_MAX_SELECTION_IMPRESSIONS = 20_000
"""Including those for validation."""


@dataclass(frozen=True)
class BlendTrainer:
    """Fits the blends of `generation`, and records their validation in `report`."""

    generation: Generation
    log: InteractionLog
    encodings: EncodingTable
    settings: Settings
    options: TrainingOptions
    report: TrainingReport

    def fit(
        self, impressions: Sequence[Impression], active_generation: Generation | None
    ) -> tuple[BlendSet, dict[str, RankingDataset]]:
        """Return the blends, and by task the latest lists with all feature groups."""
        configured_groups = self.settings.blend.groups
        groups = [
            group
            for group in get_available_groups(self.generation)
            if group in configured_groups or not configured_groups
        ]
        latest_builders = self._collect_lists(
            impressions[-_MAX_SELECTION_IMPRESSIONS:], dict.fromkeys((FEED_TASK, RANK_TASK), groups)
        )
        latest_datasets = {task: builder.build() for task, builder in latest_builders.items()}
        validation_count = min(
            math.ceil(len(impressions) * _VALIDATION_FRACTION), _MAX_VALIDATION_IMPRESSIONS
        )
        validation_start = impressions[-validation_count].time
        groups_by_task = {
            task: self._select_groups(*split)
            for task, dataset in latest_datasets.items()
            if (split := _split_dataset(dataset, validation_start))
        }

        builders = self._collect_lists(impressions[:-_MAX_SELECTION_IMPRESSIONS], groups_by_task)
        baseline = active_generation if active_generation and active_generation.encoder else None
        blends, validation_blends = {}, {}
        for task in groups_by_task:
            builders[task].extend(latest_datasets[task])
            dataset = builders.pop(task).build()
            self.options.on_progress(f"Fitting the {task} blend on {len(dataset):,} lists")
            validation_blends[task] = self._validate(dataset, validation_start, bool(baseline))
            blends[task] = fit_blend(
                dataset, dataset.groups, self.settings.blend, self.options.seed
            )
        if baseline:
            self.options.on_progress("Comparing with the active generation")
            self.report.promotion_result = compare_generations(
                replace(self.generation, blends=BlendSet(by_task=validation_blends)),
                baseline,
                self.log,
                self.encodings,
                self.settings.feed,
                validation_start,
            )
        blend_set = BlendSet(secrets.token_hex(4) if blends else "", self.log.end_time, blends)
        return blend_set, {task: latest_datasets[task] for task in blends}

    def _collect_lists(
        self, impressions: Sequence[Impression], groups_by_task: Mapping[str, Sequence[str]]
    ) -> dict[str, RankingDatasetBuilder]:
        builders = {
            task: RankingDatasetBuilder(task, groups, self.options.seed)
            for task, groups in groups_by_task.items()
        }
        if impressions and builders:
            self.options.on_progress(f"Replaying {len(impressions):,} impressions for the blends")
            collect_lists(
                Replay(self.generation, self.log, self.encodings, self.settings.feed, impressions),
                builders,
                self.options.seed,
            )
        return builders

    def _select_groups(
        self, train_set: RankingDataset, validation_set: RankingDataset
    ) -> Sequence[str]:
        settings, required_groups = self.settings.blend, [self.generation.serving_model]
        if settings.groups:
            return train_set.groups
        return select_groups(train_set, validation_set, required_groups, settings, self.options)

    def _validate(
        self, dataset: RankingDataset, validation_start: float, is_full_size: bool
    ) -> BlendModel:
        """Return a blend fitted without the latest lists, and report how it ranks those."""
        split = _split_dataset(dataset, validation_start)
        assert split, "dataset must contain the lists that feature selection split"
        train_set, validation_set = split
        # Only the promotion gate needs a full-size blend.
        fit_model = fit_blend if is_full_size else fit_proxy_blend
        blend = fit_model(train_set, dataset.groups, self.settings.blend, self.options.seed)
        self.report.blends[dataset.task] = build_blend_report(blend, len(dataset), validation_set)
        return blend


def _split_dataset(
    dataset: RankingDataset, time: float
) -> tuple[RankingDataset, RankingDataset] | None:
    """Return the lists before `time` and those from it on, or None if there are too few."""
    index = int(np.searchsorted(dataset.times, time))
    if len(dataset) < MIN_IMPRESSIONS or not 0 < index < len(dataset):
        return None
    return dataset.slice_lists(0, index), dataset.slice_lists(index, len(dataset))

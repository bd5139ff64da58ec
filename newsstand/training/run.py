"""A complete training run, with temporal splits that prevent leakage between its stages.

Base models are fitted on the earliest data. Blends are fitted on a later slice, the probe set,
and validated on its latest part. Then, as in the Netflix Prize, the user models and the blends
are refitted with the later data included.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from newsstand.catalogue import EncodingTable
from newsstand.data.impressions import Impression
from newsstand.data.interaction_log import InteractionLog
from newsstand.errors import InvalidInputError
from newsstand.features.registry import FEATURE_GROUPS
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.generation import Generation
from newsstand.models.training_report import TrainingReport
from newsstand.models.user_models import USER_MODELS
from newsstand.models.user_models.recurrent import RecurrentUserModel
from newsstand.settings import Settings
from newsstand.timestamps import DAY
from newsstand.training.base_models import UserModelTrainer, fit_encoder, with_duplicate_threshold
from newsstand.training.blend import (
    MIN_IMPRESSIONS,
)
from newsstand.training.blend_stage import BlendTrainer
from newsstand.training.latent_factors import LATENT_FACTOR_MODELS, fit_latent_factor_maps
from newsstand.training.options import TrainingOptions
from newsstand.training.ranking_data import RankingDataset
from newsstand.training.topics import fit_topic_model

_PROBE_FRACTION = 0.8


@dataclass(frozen=True)
class TrainingResult:
    """A trained generation, with its report and the intermediate data that callers reuse."""

    generation: Generation
    report: TrainingReport
    encodings: EncodingTable
    ranking_datasets: dict[str, RankingDataset] = field(default_factory=dict)
    """By task, the latest lists of the probe set, with all feature groups."""


def train(
    log: InteractionLog,
    settings: Settings,
    options: TrainingOptions,
    active_generation: Generation | None = None,
    extra_model_names: Sequence[str] = (),
) -> TrainingResult:
    """Return a new generation trained on `log`, compared with `active_generation` if given.

    `extra_model_names` names additional user models to fit. The blends do not use them.
    """
    start_time, settings = time.monotonic(), options.apply_preset(settings)
    if unknown_groups := set(settings.blend.groups) - set(FEATURE_GROUPS):
        raise InvalidInputError(
            f"blend.groups: unknown feature group {min(unknown_groups)!r}; "
            f"use {', '.join(FEATURE_GROUPS)}"
        )
    report = TrainingReport(len(log.articles), len(log.events_by_user))
    generation = replace(
        fit_encoder(log.articles, settings, options, report.notes),
        serving_model=settings.reader.model,
        history_start=max(log.end_time - settings.reader.history_days * DAY, 0),
    )
    options.on_progress(f"Encoding {len(log.articles):,} articles")
    encodings = EncodingTable(generation, log.articles)
    if options.preset == "paper":
        generation = with_duplicate_threshold(
            generation, log.articles, encodings, settings, options
        )
        report.duplicate_threshold = generation.duplicate_threshold
    else:
        options.on_progress("Clustering the articles into topics")
        topic_model = fit_topic_model(log, encodings, options.make_rng("topics"))
        generation = replace(generation, topic_model=topic_model)

    datasets: dict[str, RankingDataset] = {}
    impressions = _select_probe_impressions(log.labeled_impressions, _PROBE_FRACTION, settings)
    if len(impressions) >= MIN_IMPRESSIONS:
        generation = _with_base_models(
            generation, log.truncate_before(impressions[0].time), encodings, settings, options
        )
        blend_trainer = BlendTrainer(generation, log, encodings, settings, options, report)
        blends, datasets = blend_trainer.fit(impressions, active_generation)
        generation = replace(generation, blends=blends)
    for task, task_label in (FEED_TASK, "the feed"), (RANK_TASK, "/v1/rank"):
        if task not in generation.blends.by_task:
            report.notes.append(
                f"Too few clicks on the candidates of {task_label} to fit a blend, "
                "so it uses the heuristic formula."
            )

    options.on_progress("Fitting the user models on the full log")
    trainer = UserModelTrainer(generation, log, encodings, settings)
    if not trainer.dataset.has_enough_data and issubclass(
        USER_MODELS[settings.reader.model], RecurrentUserModel
    ):
        generation = replace(generation, serving_model="average")
        report.notes.append(
            f"Too few events to fit {settings.reader.model}, so the serving model is average."
        )
    groups = [group for blend in generation.blends.by_task.values() for group in blend.groups]
    model_names = (
        generation.serving_model,
        *settings.reader.others,
        *_get_required_models(groups),
        *extra_model_names,
    )
    generation = replace(
        trainer.with_user_models(generation, model_names, options),
        # Not refitted: new factors would be rotated relative to those the trees were fitted on.
        latent_factor_maps={
            name: factor_map
            for name, factor_map in generation.latent_factor_maps.items()
            if name in groups
        },
        trained_until=log.end_time,
    )
    report.read_count, report.impression_count = len(trainer.dataset.rows), len(log.impressions)
    report.seconds = time.monotonic() - start_time
    return TrainingResult(generation, report, encodings, datasets)


def refit_blends(
    log: InteractionLog, generation: Generation, settings: Settings, options: TrainingOptions
) -> TrainingResult | None:
    """Return `generation` with new blends, or None if there are too few new impressions.

    The base models are unchanged, so only impressions after `generation.trained_until` are used.
    """
    settings = options.apply_preset(settings)
    impressions = _select_probe_impressions(
        [
            impression
            for impression in log.labeled_impressions
            if impression.time > generation.trained_until
        ],
        1,
        settings,
    )
    if len(impressions) < 4 * MIN_IMPRESSIONS:
        return None
    result = TrainingResult(generation, TrainingReport(), EncodingTable(generation, log.articles))
    trainer = BlendTrainer(generation, log, result.encodings, settings, options, result.report)
    blends, _ = trainer.fit(impressions, generation)
    blends = replace(blends, by_task=generation.blends.by_task | blends.by_task)
    return replace(result, generation=replace(generation, blends=blends))


def _with_base_models(
    generation: Generation,
    log: InteractionLog,
    encodings: EncodingTable,
    settings: Settings,
    options: TrainingOptions,
) -> Generation:
    """Return a copy of `generation` with every base model that a blend may use, fitted on `log`."""
    groups = list(settings.blend.groups or (*settings.reader.others, *LATENT_FACTOR_MODELS))
    trainer = UserModelTrainer(generation, log, encodings, settings)
    factor_maps = fit_latent_factor_maps(
        groups, trainer.article_vectors, trainer.dataset, options.seed
    )
    model_names = generation.serving_model, *_get_required_models(groups)
    return replace(
        trainer.with_user_models(generation, model_names, options), latent_factor_maps=factor_maps
    )


def _get_required_models(groups: Sequence[str]) -> list[str]:
    return [name for group in groups if (name := FEATURE_GROUPS[group].required_model)]


def _select_probe_impressions(
    impressions: Sequence[Impression], fraction: float, settings: Settings
) -> Sequence[Impression]:
    """Return the latest `fraction` of `impressions`, at most `blend.probe_lists` of them."""
    count = min(int(len(impressions) * fraction), settings.blend.probe_lists)
    return impressions[len(impressions) - count :]

"""Training of a blend on its probe set, and the selection of its feature groups."""

from collections.abc import Sequence

import lightgbm
import numpy as np
from msgspec import structs

from newsstand.features.registry import FEATURE_GROUPS, get_feature_names, get_group_columns
from newsstand.metrics.ranking import compute_auc
from newsstand.models.blend import FEED_TASK, RANK_TASK, BlendModel
from newsstand.models.training_report import BlendReport
from newsstand.numeric.arrays import FloatArray
from newsstand.settings.training import BlendSettings
from newsstand.training.options import TrainingOptions
from newsstand.training.ranking_data import RankingDataset

MIN_IMPRESSIONS = 300

# The validation loss reduction that a group must give per unit of its serving cost. The feed
# task pays that cost for many more candidates than the rank task does.
_MIN_GAIN_PER_COST = {FEED_TASK: 0.002, RANK_TASK: 0.0005}
# Always selected: they cost little, and a feed needs them even if a small probe set shows no gain.
_REQUIRED_GROUPS = ("freshness", "popularity")
_SELECTION_SETTINGS = {"trees": 100, "leaves": 16, "shrinkage": 0.15, "feature_sampling": 0.5}
# A proxy blend subsamples neither rows nor columns, since that noise would exceed a group's gain.
_PROXY_SETTINGS = {
    "trees": 30,
    "leaves": 12,
    "shrinkage": 0.33,
    "sampling": 1,
    "feature_sampling": 1,
}
_MAX_PROXY_ROWS = 80_000
_BASE_LIST_COUNT = 40_000


def fit_blend(
    dataset: RankingDataset, groups: Sequence[str], settings: BlendSettings, seed: int
) -> BlendModel:
    """Return boosted trees that maximize the weighted listwise softmax likelihood of clicks."""
    label_weights = dataset.compute_label_weights(settings.objective)
    list_weights = np.repeat(np.add.reduceat(label_weights, dataset.starts), dataset.sizes)

    def compute_derivatives(scores: FloatArray, _: object) -> tuple[FloatArray, FloatArray]:
        """Return the loss's gradient and diagonal Hessian, each of shape (row_count,)."""
        probabilities = _compute_softmax(dataset, scores)
        return (
            list_weights * probabilities - label_weights,
            list_weights * probabilities * (1 - probabilities) + 1e-6,
        )

    parameters = {
        "objective": compute_derivatives,
        "num_leaves": min(settings.leaves, max(len(dataset) // settings.lists_a_leaf, 4)),
        # With more lists, the same number of trees would underfit.
        "learning_rate": settings.shrinkage * max(len(dataset) / _BASE_LIST_COUNT, 1) ** 0.5,
        "bagging_fraction": settings.sampling,
        "bagging_freq": 1,
        "feature_fraction": settings.feature_sampling,
        "min_sum_hessian_in_leaf": 5,
        "lambda_l2": 20,
        "max_bin": 63,
        "bin_construct_sample_cnt": 10_000,
        "enable_bundle": False,
        # A quarter faster, and with many lists no less accurate.
        "use_quantized_grad": len(dataset) > _BASE_LIST_COUNT,
        "num_grad_quant_bins": 16,
        "use_missing": False,
        "force_col_wise": True,
        "deterministic": True,
        "feature_pre_filter": False,
        "seed": seed,
        "verbose": -1,
    }
    booster = lightgbm.train(
        parameters, lightgbm.Dataset(dataset.get_columns(groups), dataset.labels), settings.trees
    )
    return BlendModel(tuple(groups), booster.model_to_string())


def fit_proxy_blend(
    dataset: RankingDataset, groups: Sequence[str], settings: BlendSettings, seed: int
) -> BlendModel:
    """Return a small, fast blend fitted on the latest lists, for comparing sets of groups."""
    start = int(np.searchsorted(dataset.starts, len(dataset.labels) - _MAX_PROXY_ROWS))
    return fit_blend(
        dataset.slice_lists(start, len(dataset)),
        groups,
        structs.replace(settings, **_PROXY_SETTINGS),
        seed,
    )


def select_groups(
    train_set: RankingDataset,
    validation_set: RankingDataset,
    required_groups: Sequence[str],
    settings: BlendSettings,
    options: TrainingOptions,
) -> list[str]:
    """Return the feature groups that remain after backward elimination.

    A group's gain is the rise in validation loss when its columns are set to their medians. Each
    round removes the worse half of those with too little gain for their cost, and refits: one of
    two redundant groups then shows its gain. Forward selection would need ten times the fits.
    """
    settings = structs.replace(settings, **_SELECTION_SETTINGS)
    click_weights = validation_set.compute_label_weights(settings.objective)[validation_set.labels]

    def compute_loss(scores: FloatArray) -> float:
        losses = -np.log(_compute_softmax(validation_set, scores)[validation_set.labels])
        return float(np.average(losses, weights=click_weights.astype(losses.dtype)))

    def compute_gains_per_cost(groups: tuple[str, ...]) -> dict[str, float]:
        blend = fit_blend(train_set, groups, settings, options.seed)
        features = np.asfortranarray(validation_set.get_columns(groups))
        scores = blend.predict(features)
        loss, gains = compute_loss(scores), {}
        for group in groups:
            if group not in (*_REQUIRED_GROUPS, *required_groups):
                term = blend.compute_contribution(features, get_group_columns(groups, (group,)))
                gains[group] = (compute_loss(scores - term) - loss) / FEATURE_GROUPS[group].cost
        options.on_progress(f"blend: {len(groups)} feature groups, validation loss {loss:.4f}")
        return gains

    selected = tuple(train_set.groups)
    while True:
        gains = compute_gains_per_cost(selected)
        weak = [group for group in gains if gains[group] < _MIN_GAIN_PER_COST[train_set.task]]
        if not weak:
            return list(selected)
        removed = sorted(weak, key=gains.__getitem__)[: len(weak) // 2 + 1]
        selected = tuple(group for group in selected if group not in removed)


def build_blend_report(
    blend: BlendModel, impression_count: int, validation_set: RankingDataset
) -> BlendReport:
    """Return the blend's feature importances and its mean list AUC on `validation_set`."""
    gains = lightgbm.Booster(model_str=blend.trees).feature_importance("gain")
    importances = dict(
        zip(get_feature_names(blend.groups), (gains / (gains.sum() or 1)).tolist(), strict=True)
    )
    scores = blend.predict(validation_set.get_columns(blend.groups))
    boundaries = validation_set.starts[1:]
    aucs = list(
        map(compute_auc, np.split(scores, boundaries), np.split(validation_set.labels, boundaries))
    )
    return BlendReport(impression_count, list(blend.groups), float(np.mean(aucs)), importances)


def _compute_softmax(dataset: RankingDataset, scores: FloatArray) -> FloatArray:
    """Return the softmax of `scores` within each list, shape (row_count,)."""
    odds = np.exp(np.clip(scores, -30, 30))
    return np.asarray(odds / np.repeat(np.add.reduceat(odds, dataset.starts), dataset.sizes))

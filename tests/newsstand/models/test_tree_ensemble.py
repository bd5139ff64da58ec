import lightgbm
import numpy as np
import pytest

from newsstand.models.tree_ensemble import TreeEnsemble


@pytest.mark.parametrize(("leaf_count", "min_leaf_rows"), [(2, 1), (32, 1), (64, 1), (8, 10_000)])
def test_ensemble_scores_match_lightgbm(leaf_count, min_leaf_rows):
    rng = np.random.default_rng(0)
    features = np.c_[rng.normal(size=(2000, 5)), rng.integers(-1, 2, (2000, 2))].astype("f4")
    target = features.sum(axis=1) + features[:, 0] * features[:, 6]
    parameters = {"num_leaves": leaf_count, "min_data_in_leaf": min_leaf_rows, "use_missing": False}
    parameters |= {"feature_pre_filter": False, "verbose": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(features, target), 20)
    ensemble = TreeEnsemble.parse(booster.model_to_string())
    # LightGBM treats values within 1e-35 of zero as zero, so thresholds near zero are excluded.
    thresholds = ensemble.thresholds[
        np.isfinite(ensemble.thresholds) & (abs(ensemble.thresholds) > 1e-30)
    ]
    boundary_rows = np.repeat(
        np.r_[thresholds, np.nextafter(thresholds, np.inf)][:, None], 7, axis=1
    )

    for rows in features, features[:1], np.r_[features[:3], boundary_rows]:
        np.testing.assert_allclose(ensemble.predict(rows), booster.predict(rows), atol=1e-12)

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata

from newsstand.features.candidates import Candidates
from newsstand.features.matrix import compute_features
from newsstand.features.registry import get_feature_names
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.generation import Generation
from newsstand.models.label_priors import LabelPriors
from newsstand.timestamps import HOUR
from newsstand.users.context import UserContext
from tests.support.catalogues import NOW, build_catalogue, make_article


def compute_named_features(catalogue, user, groups, task):
    candidates = Candidates(catalogue, user, list(range(len(catalogue))), NOW)
    columns = compute_features(candidates, groups, task).T
    return dict(zip(get_feature_names(groups), columns, strict=True))


@pytest.mark.parametrize("count", [1, 7, 49, 85])
def test_relative_features_are_centred_for_feeds_and_ranks_for_lists(count):
    catalogue = build_catalogue([make_article(str(n), age=n % 5 * HOUR) for n in range(count)])
    user, groups = UserContext(catalogue.generation), ["freshness", "shown"]
    feed, rank = (
        compute_named_features(catalogue, user, groups, task) for task in (FEED_TASK, RANK_TASK)
    )
    assert feed["age vs others"] == pytest.approx(feed["age"] - feed["age"].mean(), abs=1e-5)
    assert rank["age vs others"] == pytest.approx((2 * rankdata(rank["age"]) - 1) / count - 1)
    # Trees would otherwise split on the rounding error, which depends on the list's length.
    assert not feed["since shown vs others"].any()


def test_label_features_keep_kinds_apart_and_are_zero_without_labels():
    priors = LabelPriors({"golf": 0.5}, {"golf": 0.1}, 0.01, {"author": {"golf": 0.2}})
    articles = [
        make_article("a", category="golf", tags=("golf", "rare"), attributes={"author": "golf"}),
        make_article("b", source="golf"),
    ]
    catalogue = build_catalogue(articles, replace(Generation(), label_priors=priors))
    user = UserContext(catalogue.generation)
    profile = user.profile
    profile.read_count, profile.attribute_affinities = 5, {"author": {"golf": 4}}
    profile.category_affinities, profile.tag_affinities = {"golf": 1}, {"golf": 2, "rare": -3}
    features = compute_named_features(
        catalogue, user, ["affinity", "labels", "attributes"], FEED_TASK
    )
    expected = {
        "category affinity": [0.1, 0],
        "source affinity": [0, 0],
        "best tag affinity": [0.2, 0],
        "worst tag affinity": [-0.3, 0],
        "category lift": np.log([0.7, 0.5]),
        "tag lift": [math.log(2.5 * 0.5), 0],
        "worst tag lift": [math.log(0.5), 0],
        "attribute 1 lift": [math.log(2.5), 0],
        "attribute 2 lift": [0, 0],
    }
    for name, values in expected.items():
        assert features[name] == pytest.approx(values), name

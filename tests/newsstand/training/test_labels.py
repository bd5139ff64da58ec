import numpy as np
import pytest
from msgspec import structs

from newsstand.features.candidates import Candidates
from newsstand.features.matrix import compute_features
from newsstand.features.registry import get_feature_names
from newsstand.models.generation import Generation
from newsstand.models.label_priors import LabelPriors
from newsstand.models.serialization import dump_models, load_models
from newsstand.settings import Settings
from newsstand.timestamps import HOUR
from newsstand.training.base_models import fit_encoder
from newsstand.training.options import TrainingOptions
from newsstand.users.context import UserContext
from tests.support.catalogues import NOW, build_catalogue, make_article, make_event
from tests.support.trained_dataset import get_newsroom


def compute_named_features(catalogue, user, group):
    candidates = Candidates(catalogue, user, list(range(len(catalogue))), NOW)
    features = compute_features(candidates, [group], "feed")
    return dict(zip(get_feature_names([group]), features.T, strict=True))


def test_frequent_tag_is_linearly_separable_after_reloading():
    articles = [
        structs.replace(article, tags=("premium",) if index % 4 == 0 else ())
        for index, article in enumerate(get_newsroom().articles[:400])
    ]
    settings = Settings().with_overrides({"encoder": {"static": "", "dimensions": 32, "epochs": 1}})
    generation = load_models(dump_models(fit_encoder(articles, settings, TrainingOptions(), [])))
    vectors = np.array([encoding.vector for encoding in generation.encode_articles(articles)])
    projections = vectors @ generation.encoder.weights["tag_vectors"][0]
    assert projections[::4].min() > np.delete(projections, np.s_[::4]).max()


def test_label_lift_compares_the_user_with_the_average_user():
    articles = [make_article(tag, tags=(tag,)) for tag in ("common", "rare", "unread")]
    priors = LabelPriors.from_reads([articles[0]] * 900 + [articles[1]] * 10)
    user = UserContext(Generation())
    user.profile.read_count, user.profile.tag_affinities = (
        10,
        {"common": 5, "rare": 5, "unread": -3},
    )
    catalogue = build_catalogue(articles, Generation(label_priors=priors))
    common, rare, unread = compute_named_features(catalogue, user, "labels")["tag lift"]
    assert unread < common < 0 < rare


def test_habits_compare_an_article_with_the_last_read():
    catalogue = build_catalogue([make_article(str(hours), age=hours * HOUR) for hours in (1, 2, 3)])
    user = UserContext.from_store(Generation(), None, [make_event("click", "2", age=0)])
    features = compute_named_features(catalogue, user, "habits")
    assert np.sign(features["newer than last read"]).tolist() == [1, 0, -1]
    assert features["age over usual age"][1] == pytest.approx(0)

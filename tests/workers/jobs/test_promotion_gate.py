"""The promotion gate checks the generation that would be published."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from newsstand.models.blend import BlendSet
from newsstand.settings import Settings
from newsstand.training.blend import fit_blend
from newsstand.training.options import TrainingOptions
from tests.support.trained_dataset import QUICK_SETTINGS, get_training_result, populate_store
from workers.jobs import retrain


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return populate_store(Settings(home=str(tmp_path_factory.mktemp("home"))))


def retrain_with_blends(context, monkeypatch, blends_by_task):
    """Retrain as if the held-out comparison had passed, and the final fit gave these blends."""
    result = get_training_result()
    # With trained_until=0, the gate excludes no impression as the baseline's training data.
    blends = replace(result.generation.blends, trained_until=0)
    baseline = replace(result.generation, trained_until=0, blends=blends)
    monkeypatch.setattr(context.model_registry, "load_if_valid", lambda _: baseline)
    final_result = replace(
        result,
        generation=replace(result.generation, blends=BlendSet(by_task=blends_by_task)),
        report=structs.replace(result.report),
    )
    monkeypatch.setattr(retrain, "train", lambda *_: final_result)
    return retrain.retrain_models(context, TrainingOptions())


def test_generation_that_lost_its_blends_is_rejected(context, monkeypatch):
    result = retrain_with_blends(context, monkeypatch, {})
    assert result.published_id is None
    assert "feed and rank" in str(result.report.promotion_result)


def test_generation_whose_final_fit_is_worse_is_rejected(context, monkeypatch):
    settings = Settings().with_overrides(QUICK_SETTINGS).blend
    mislabeled_blends = {
        task: fit_blend(
            replace(dataset, labels=np.roll(dataset.labels, 1)), dataset.groups, settings, 0
        )
        for task, dataset in get_training_result().ranking_datasets.items()
    }
    result = retrain_with_blends(context, monkeypatch, mislabeled_blends)
    assert result.published_id is None
    assert not result.report.promotion_result.is_held_out

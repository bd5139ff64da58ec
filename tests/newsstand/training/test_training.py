from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from msgspec import structs

from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event, event_sort_key
from newsstand.errors import CorruptDataError, InvalidInputError, UnsupportedFormatError
from newsstand.features.registry import FEATURE_GROUPS
from newsstand.models.blend import FEED_TASK, RANK_TASK, BlendSet
from newsstand.models.serialization import dump_blends, dump_models, load_blends, load_models
from newsstand.models.user_models import USER_MODELS
from newsstand.settings import Settings
from newsstand.training import blend_stage, ranking_data
from newsstand.training.blend import fit_blend, select_groups
from newsstand.training.loop import TrainingDivergedError
from newsstand.training.options import TrainingOptions
from newsstand.training.promotion_gate import compare_generations
from newsstand.training.ranking_data import RankingDataset
from newsstand.training.run import train
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events
from tests.support.trained_dataset import (
    QUICK_SETTINGS,
    get_events,
    get_newsroom,
    get_training_result,
)

TOPICS = {
    "sport": "goal match league coach",
    "food": "soup bread spice oven",
    "arts": "opera novel stage film",
}
SMALL_SETTINGS = Settings().with_overrides(
    {
        "encoder": {"static": "", "dimensions": 12, "epochs": 30},
        "reader": {"memory": 8, "batch": 8, "word_penalty": 1},
        "blend": {"probe_lists": 1},
    }
)
SIMULATION_SETTINGS = Settings().with_overrides(QUICK_SETTINGS)


def make_synthetic_log(*, impressions=True, categories=True, position_bias=False):
    """Each user clicks one topic or, with `position_bias`, position 0 with probability 0.5."""
    rng, topics = np.random.default_rng(0), list(TOPICS)
    articles = [
        Article(
            str(row),
            " ".join(rng.permutation(TOPICS[topics[row % 3]].split())[:3]),
            category=topics[row % 3] * categories,
            published_at=0,
        )
        for row in range(300)
    ]
    events = []
    for user in range(90):
        for session in range(8):
            time, request_id = 10_000.0 * session + user + 1, f"{user}-{session}"
            rows = rng.permutation(3 * rng.integers(100, size=3) + np.arange(3))
            preferred_row = next(row for row in rows if row % 3 == user % 3)
            clicked_row = rows[0] if position_bias and rng.random() < 0.5 else preferred_row
            if impressions:
                events.append(
                    Event(
                        f"i{request_id}",
                        "impression",
                        str(user),
                        time,
                        tuple(map(str, rows)),
                        request_id,
                    )
                )
            events.append(
                Event(
                    f"c{request_id}",
                    "click" if impressions else "view",
                    str(user),
                    time + 1,
                    (str(clicked_row),),
                    request_id,
                )
            )
    return InteractionLog.from_events(articles, sorted(events, key=event_sort_key))


def make_simulated_log():
    return InteractionLog.from_events(get_newsroom().articles, get_events())


def compute_topic_accuracy(result, log, model_name):
    """Return the fraction of users whose top-scored article has their preferred topic."""
    articles_by_id = {article.id: article for article in log.articles}
    hits = []
    for user_id, events in log.events_by_user.items():
        state = UserState()
        apply_events(result.generation, [(state, events)], articles_by_id, result.encodings)
        user_vector = UserContext(result.generation, state).get_user_vector(model_name)
        scores = {
            article_id: user_vector[encoding.word_indices].sum()
            if USER_MODELS[model_name].uses_bag_of_words
            else user_vector @ encoding.vector
            for article_id, encoding in result.encodings.items()
        }
        hits.append(int(max(scores, key=scores.get)) % 3 == int(user_id) % 3)
    return np.mean(hits)


@pytest.fixture(scope="module")
def all_models_result():
    return train(
        make_synthetic_log(), SMALL_SETTINGS, TrainingOptions(), extra_model_names=list(USER_MODELS)
    )


@pytest.mark.parametrize("model_name", USER_MODELS)
def test_user_model_learns_topic_preference(all_models_result, model_name):
    assert compute_topic_accuracy(all_models_result, make_synthetic_log(), model_name) > 0.95


@pytest.mark.parametrize("log_options", [{"impressions": False}, {"categories": False}])
def test_training_works_without_impressions_or_categories(log_options):
    log = make_synthetic_log(**log_options)
    result = train(log, SMALL_SETTINGS, TrainingOptions())
    assert compute_topic_accuracy(result, log, "gru") > 0.9
    assert compute_topic_accuracy(result, log, "bow") > 0.9


def test_training_without_events_falls_back_to_average_model():
    log = make_synthetic_log()
    result = train(InteractionLog.from_events(log.articles, []), SMALL_SETTINGS, TrainingOptions())
    assert result.generation.serving_model == "average"
    assert "heuristic formula" in " ".join(result.report.notes)
    assert compute_topic_accuracy(result, log, "average") > 0.95


def test_training_requires_at_least_one_article():
    log = InteractionLog.from_events([Article("a", "Hello", published_at=1)], [])
    assert train(log, SMALL_SETTINGS, TrainingOptions()).generation.dimensions == 12
    with pytest.raises(InvalidInputError, match="import some first"):
        train(InteractionLog.from_events([], []), SMALL_SETTINGS, TrainingOptions())


@pytest.mark.parametrize("model_name", ["gru", "bow"])
def test_position_bias_is_learned_separately_from_preference(model_name):
    result = train(make_synthetic_log(position_bias=True), SMALL_SETTINGS, TrainingOptions())
    bias = result.generation.user_models[model_name].weights["position_bias"]
    assert bias[0] > max(bias[1], bias[2]) + 0.1


def test_training_is_deterministic_for_a_seed():
    log, expected = make_simulated_log(), get_training_result().generation
    same_seed, other_seed = (
        train(log, SIMULATION_SETTINGS, TrainingOptions(seed)).generation for seed in (0, 1)
    )
    assert dump_models(same_seed) == dump_models(expected) != dump_models(other_seed)
    assert same_seed.blends.by_task == expected.blends.by_task


def test_training_stops_early_when_validation_loss_plateaus():
    messages = []
    settings = SMALL_SETTINGS.with_overrides({"reader": {"epochs": 200, "learning_rate": 0.05}})
    train(
        make_synthetic_log(position_bias=True),
        settings,
        TrainingOptions(on_progress=messages.append),
    )
    assert 2 < sum(message.startswith("gru: epoch") for message in messages) < 50


def test_divergence_raises_error():
    settings = SMALL_SETTINGS.with_overrides({"reader": {"learning_rate": 1e30}})
    with pytest.raises(TrainingDivergedError, match="learning_rate"):
        train(make_synthetic_log(), settings, TrainingOptions())


def test_paper_preset_has_published_hyperparameters():
    settings = TrainingOptions(preset="paper").apply_preset(Settings())
    assert (settings.encoder.dimensions, settings.reader.memory) == (500, 200)
    assert (settings.reader.optimizer, settings.reader.learning_rate, settings.reader.batch) == (
        "rmsprop",
        0.005,
        20,
    )
    blend = settings.blend
    assert (blend.trees, blend.leaves, blend.shrinkage, blend.sampling) == (200, 20, 0.18, 0.9)
    assert blend.lists_a_leaf == blend.feature_sampling == 1


def test_every_feature_group_can_be_blended_and_serialized():
    groups = [name for name in FEATURE_GROUPS if name not in USER_MODELS or name in ("gru", "bow")]
    groups.remove("attributes")  # The simulated articles have none.
    settings = SIMULATION_SETTINGS.with_overrides({"blend": {"groups": groups}})
    generation = train(make_simulated_log(), settings, TrainingOptions()).generation
    loaded = load_models(dump_models(generation))
    blends = load_blends(dump_blends(generation.blends))
    assert set(blends.by_task[RANK_TASK].groups) == set(groups)
    assert set(blends.by_task[FEED_TASK].groups) == set(groups) - {"similar-lists"}
    assert blends == generation.blends
    assert set(loaded.latent_factor_maps) == {"factors", "rbm"}
    assert dump_models(loaded) == dump_models(generation)


def test_log_with_only_views_trains_only_feed_blend():
    views = [structs.replace(event, type="view") for event in get_events() if event.is_read]
    log = InteractionLog.from_events(get_newsroom().articles, views)
    result = train(log, SIMULATION_SETTINGS, TrainingOptions())
    assert list(result.generation.blends.by_task) == [FEED_TASK]


def test_selection_on_the_latest_lists_still_fits_on_all_lists(monkeypatch):
    expected = get_training_result().report.blends
    monkeypatch.setattr(blend_stage, "_MAX_SELECTION_IMPRESSIONS", 500)
    result = train(make_simulated_log(), SIMULATION_SETTINGS, TrainingOptions())
    for task, report in result.report.blends.items():
        assert len(result.ranking_datasets[task]) <= 500 < report.impression_count
        assert report.impression_count == expected[task].impression_count
        assert report.validation_auc == pytest.approx(expected[task].validation_auc, abs=0.03)
    assert result.report.blends.keys() == expected.keys()


def test_large_pool_gets_a_feed_blend_although_retrieval_misses_most_clicks(monkeypatch):
    settings = SIMULATION_SETTINGS.with_overrides(
        {"feed": {"matched": 1, "trending": 1, "newest": 1}}
    )
    log = make_simulated_log()
    assert FEED_TASK not in train(log, settings, TrainingOptions()).report.blends
    monkeypatch.setattr(ranking_data, "_MIN_SAMPLED_POOL_SIZE", 20)
    assert train(log, settings, TrainingOptions()).report.blends[FEED_TASK].validation_auc > 0.65


def test_selection_keeps_predictive_group_and_drops_noise():
    rng, groups = np.random.default_rng(0), ["freshness", "likeness", "shown"]
    feature_count = sum(len(FEATURE_GROUPS[group].all_names) for group in groups)
    features = rng.normal(size=(3000, 8, feature_count)).astype("f4")
    utilities = 2 * features[:, :, -1] + rng.gumbel(size=(3000, 8))
    labels = utilities == utilities.max(axis=1, keepdims=True)
    dataset = RankingDataset(
        FEED_TASK,
        groups,
        features.reshape(-1, feature_count),
        labels.ravel(),
        np.full(labels.size, np.nan),
        np.full(3000, 8),
        np.arange(3000.0),
    )
    selected = select_groups(
        dataset.slice_lists(0, 1500),
        dataset.slice_lists(1500, 3000),
        [],
        Settings().blend,
        TrainingOptions(),
    )
    assert selected == ["freshness", "shown"]


def test_user_models_round_trip_through_serialization(all_models_result):
    loaded = load_models(dump_models(all_models_result.generation))
    for name, model in all_models_result.generation.user_models.items():
        assert type(loaded.user_models[name]) is type(model)
        np.testing.assert_equal(loaded.user_models[name].weights, model.weights)


def test_corrupt_or_newer_model_file_is_rejected(all_models_result):
    data = dump_models(all_models_result.generation)
    middle = len(data) // 2
    for corrupt_data in (
        b"",
        data[:middle],
        data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :],
    ):
        with pytest.raises(CorruptDataError, match="damaged"):
            load_models(corrupt_data)
    newer_tensors = safetensors.numpy.load(data) | {"file/format": np.array([99])}
    with pytest.raises(UnsupportedFormatError, match="upgrade"):
        load_models(safetensors.numpy.save(newer_tensors))


def test_promotion_gate_rejects_worse_generation_and_accepts_equal():
    log, result = make_simulated_log(), get_training_result()
    # With trained_until=0, the gate excludes no impression as the baseline's training data.
    active = replace(
        result.generation,
        trained_until=0,
        blends=replace(result.generation.blends, trained_until=0),
    )
    mislabeled_blends = {
        task: fit_blend(
            replace(dataset, labels=np.roll(dataset.labels, 1)),
            dataset.groups,
            SIMULATION_SETTINGS.blend,
            0,
        )
        for task, dataset in result.ranking_datasets.items()
    }

    def run_gate(candidate, baseline):
        start_time = log.labeled_impressions[-400].time
        return compare_generations(
            candidate, baseline, log, result.encodings, SIMULATION_SETTINGS.feed, start_time
        )

    assert run_gate(replace(active, blends=BlendSet(by_task=mislabeled_blends)), active).is_worse
    assert not run_gate(active, active).is_worse
    # This baseline was trained on all the impressions, so none is left to compare on.
    assert run_gate(active, result.generation) is None

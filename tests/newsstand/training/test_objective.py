import numpy as np
import pytest
from msgspec import structs

from newsstand.data.impressions import compute_read_weight, extract_reads
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event, event_sort_key
from newsstand.features.registry import FEATURE_GROUPS
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.user_models import USER_MODELS, SequenceBatch
from newsstand.settings import Settings
from newsstand.training.blend import fit_blend, select_groups
from newsstand.training.objective import apply_dwell_weights
from newsstand.training.options import TrainingOptions
from newsstand.training.pairwise_data import NegativeSampler, build_pairwise_dataset
from newsstand.training.ranking_data import RankingDataset
from newsstand.training.run import train
from newsstand.training.user_models import fit_user_model

# The dwell seconds of topics 0 and 1, and whether the objective must rank topic 0 higher.
DWELL_CASES = [
    ("clicks", (60, 1), True),
    ("reading_time", (60, 1), True),
    ("reading_time", (120, 20), True),
    ("clicks", (120, 20), False),
    ("unweighted", (60, 1), False),
]
ARTICLE_COUNT = 40
PIPELINE_SETTINGS = Settings().with_overrides(
    {
        "encoder": {"dimensions": 4, "epochs": 1},
        "reader": {"memory": 4, "epochs": 1, "others": []},
        "blend": {"trees": 5, "groups": ["freshness", "popularity"]},
    }
)


def make_two_topic_log(dwell_by_topic, *, has_impressions=True):
    """Each user reads topics 0 and 1 equally often. An article's topic is its row modulo 2."""
    rng = np.random.default_rng(0)
    articles = [Article(f"{row:02}", "Title", published_at=0) for row in range(ARTICLE_COUNT)]
    events = []
    for user in range(60):
        for session, topic in enumerate(rng.permutation([0, 1] * 6)):
            time, id = 10_000.0 * session + user + 1, f"{user}-{session}"
            ids = tuple(
                articles[2 * rng.integers(ARTICLE_COUNT // 2) + offset].id for offset in (0, 1)
            )
            read_type, read_ids = "click" if has_impressions else "view", (ids[topic],)
            if has_impressions:
                events.append(Event(f"i{id}", "impression", str(user), time, ids, ordered=False))
            events += [
                Event(f"c{id}", read_type, str(user), time + 1, read_ids),
                Event(f"v{id}", "view", str(user), time + 200, read_ids, "", dwell_by_topic[topic]),
            ]
    return InteractionLog.from_events(articles, sorted(events, key=event_sort_key))


def make_pairwise_dataset(log, objective):
    histories = (
        (extract_reads(events), log.impressions_by_user[user_id])
        for user_id, events in log.events_by_user.items()
    )
    row_by_id = {article.id: row for row, article in enumerate(log.articles)}
    return build_pairwise_dataset(histories, row_by_id, objective)


def make_ranking_dataset(dwell_by_topic, list_count=2000):
    """Each list has both topics, clicked alternately. The last `shown` column is the topic."""
    groups = ["freshness", "shown"]
    feature_count = sum(len(FEATURE_GROUPS[group].all_names) for group in groups)
    topics = np.tile([0, 1], list_count)
    features = np.zeros((len(topics), feature_count), np.float32)
    features[:, 0] = np.arange(len(topics)) // 4 % 2  # LightGBM rejects all-constant features.
    features[:, -1] = topics
    labels = np.resize([True, False, False, True], len(topics))
    dwell_seconds = np.where(labels, np.array(dwell_by_topic, float)[topics], np.nan)
    sizes, times = np.full(list_count, 2), np.arange(float(list_count))
    return RankingDataset(FEED_TASK, groups, features, labels, dwell_seconds, sizes, times)


def test_read_weight_rises_linearly_to_one():
    weights = [compute_read_weight(seconds) for seconds in (0, 5, 15, 900, None)]
    assert weights == [0.25, 0.5, 1, 1, 1]


def test_reading_time_weights_are_bounded_and_have_mean_one():
    dwell_seconds = np.array([0, 5, 30, 180, 1e7, np.nan])
    weights = apply_dwell_weights(np.ones(6), dwell_seconds, "reading_time")
    assert weights == pytest.approx([5 / 80, 5 / 80, 30 / 80, 180 / 80, 180 / 80, 1])


@pytest.mark.parametrize("objective", ["clicks", "reading_time"])
def test_objective_has_no_effect_without_dwell_times(objective):
    log, dataset = make_two_topic_log((None, None)), make_ranking_dataset((None, None))
    np.testing.assert_array_equal(
        make_pairwise_dataset(log, objective).pairs["weight"],
        make_pairwise_dataset(log, "unweighted").pairs["weight"],
    )
    np.testing.assert_array_equal(dataset.compute_label_weights(objective), dataset.labels)


def test_paper_preset_is_unweighted():
    settings = Settings().with_overrides({"blend": {"objective": "reading_time"}})
    assert TrainingOptions(preset="paper").apply_preset(settings).blend.objective == "unweighted"


@pytest.mark.parametrize("has_impressions", [True, False])
@pytest.mark.parametrize(("objective", "dwell_by_topic", "expects_preference"), DWELL_CASES)
def test_user_model_ranks_long_read_topic_higher(
    objective, dwell_by_topic, expects_preference, has_impressions
):
    log = make_two_topic_log(dwell_by_topic, has_impressions=has_impressions)
    dataset = make_pairwise_dataset(log, objective)
    vectors = np.random.default_rng(0).normal(0, 0.05, (ARTICLE_COUNT, 8)).astype(np.float32)
    vectors[::2, 0] += 1
    vectors[1::2, 1] += 1
    model = fit_user_model(
        USER_MODELS["gru"],
        vectors,
        dataset,
        NegativeSampler(dataset, np.zeros(ARTICLE_COUNT), 1e9),
        structs.replace(Settings().reader, memory=4, batch=4, learning_rate=0.02),
        TrainingOptions(),
    )
    user_count = len(dataset.lengths)
    sequences = SequenceBatch(dataset.rows, dataset.lengths, np.arange(user_count), dataset.lengths)
    states = model.compute_states(model.get_initial_states(user_count), vectors, sequences)
    scores = model.compute_user_vectors(states) @ vectors.T
    margin = scores[:, ::2].mean() - scores[:, 1::2].mean()
    assert margin > 0.5 if expects_preference else abs(margin) < 0.25


@pytest.mark.parametrize(("objective", "dwell_by_topic", "expects_preference"), DWELL_CASES)
def test_blend_ranks_long_read_topic_higher(objective, dwell_by_topic, expects_preference):
    dataset = make_ranking_dataset(dwell_by_topic)
    settings = structs.replace(Settings().blend, objective=objective, trees=60, feature_sampling=1)
    train_set, validation_set = dataset.slice_lists(0, 1000), dataset.slice_lists(1000, 2000)
    selected_groups = select_groups(train_set, validation_set, [], settings, TrainingOptions())
    assert ("shown" in selected_groups) == expects_preference
    scores = fit_blend(dataset, dataset.groups, settings, 0).predict(dataset.features[:2])
    margin = scores[0] - scores[1]
    assert margin > 0.5 if expects_preference else abs(margin) < 0.1


def test_ranking_datasets_have_dwell_times_on_clicked_rows_only():
    result = train(make_two_topic_log((60, 1)), PIPELINE_SETTINGS, TrainingOptions())
    assert set(result.ranking_datasets) == {FEED_TASK, RANK_TASK}
    for dataset in result.ranking_datasets.values():
        assert set(dataset.dwell_seconds[dataset.labels]) == {60, 1}
        assert np.isnan(dataset.dwell_seconds[~dataset.labels]).all()

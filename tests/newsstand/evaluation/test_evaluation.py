import json
from itertools import permutations

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec import structs
from scipy import stats
from sklearn.metrics import ndcg_score, roc_auc_score

from indexer.factory import open_store
from newsstand.data.dataset import Dataset
from newsstand.data.impressions import Impression
from newsstand.data.records import Event, event_sort_key
from newsstand.evaluation.accumulator import MetricAccumulator
from newsstand.evaluation.report import render_html_report
from newsstand.evaluation.run import evaluate
from newsstand.evaluation.split import TrainTestSplit
from newsstand.metrics.ranking import ClickRanks
from newsstand.metrics.statistics import compute_ci_half_width
from newsstand.settings import Settings
from newsstand.training.options import TrainingOptions
from service.cli import main
from tests.support.deployments import settings_to_environment
from tests.support.trained_dataset import QUICK_SETTINGS, get_events, get_newsroom


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=2, max_size=6))
def test_metrics_match_reference_and_average_over_ties(rows):
    scores, labels = np.array([row[0] for row in rows], float), np.array([row[1] for row in rows])
    assume(labels.any() and not labels.all())
    orders = [list(order) for order in permutations(range(len(rows)))]
    click_ranks_by_order = [
        np.flatnonzero(labels[order]) + 1 for order in orders if (np.diff(scores[order]) <= 0).all()
    ]

    ranks = ClickRanks(scores, labels)
    assert ranks.compute_auc() == pytest.approx(roc_auc_score(labels, scores))
    assert ranks.compute_ndcg() == pytest.approx(ndcg_score([labels], [scores]))
    assert ranks.compute_ndcg(2) == pytest.approx(ndcg_score([labels], [scores], k=2))
    assert ranks.compute_first_click_mrr() == pytest.approx(
        np.mean([1 / ranks[0] for ranks in click_ranks_by_order])
    )
    assert ranks.compute_all_clicks_mrr() == pytest.approx(
        np.mean([1 / ranks for ranks in click_ranks_by_order])
    )


def test_confidence_interval_is_t_interval_over_ten_folds():
    values = np.random.default_rng(0).random(200)
    fold_means = values.reshape(10, 20).mean(axis=1)
    low, high = stats.t.interval(0.99, 9, fold_means.mean(), stats.sem(fold_means))
    assert compute_ci_half_width(values) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(("ordered", "expected_count"), [(True, 1), (False, 2)])
def test_accumulator_truncates_only_ordered_lists_and_skips_single_class(ordered, expected_count):
    accumulator, article_ids = MetricAccumulator(), [str(index) for index in range(30)]
    for clicked_ids in {"3"}, {"25"}, set(), set(article_ids):
        impression = Impression(
            "l", "u", 0, ordered, article_ids, clicks=dict.fromkeys(clicked_ids)
        )
        accumulator.add_list(impression, -np.arange(30.0), "0")
    assert len(accumulator.paper_metrics["AUC"]) == expected_count
    auc = accumulator.get_result(np.zeros(0, bool)).benchmark["AUC"]
    assert auc.mean == pytest.approx((26 / 29 + 4 / 29) / 2)


def run_evaluation(dataset):
    predictions, settings = {}, Settings().with_overrides(QUICK_SETTINGS)

    def record_prediction(prediction):
        predictions[prediction.impression_id] = prediction

    split = TrainTestSplit.from_dataset(dataset)
    evaluation = evaluate(
        split, "<simulated>", ["gru", "bow"], settings, TrainingOptions(), record_prediction
    )
    return evaluation, predictions


@pytest.fixture(scope="module")
def dataset():
    return get_newsroom().dataset(test_share=0.1)


@pytest.fixture(scope="module")
def evaluation_run(dataset):
    return run_evaluation(dataset)


def test_all_rankers_are_reported_and_blend_beats_random(evaluation_run):
    evaluation, predictions = evaluation_run
    results = evaluation.rankers
    assert list(results) == [
        "random",
        "newest",
        "trending",
        "bow",
        "gru",
        "blend",
        "blend without counters",
    ]
    assert results["blend"].paper["AUC"].mean > results["random"].paper["AUC"].mean + 0.05
    assert results["blend"].feed["hit@10"].mean > 2 * results["random"].feed["hit@10"].mean
    assert results["random"].coverage > results["trending"].coverage
    assert (
        evaluation.counts.tested == len(predictions) == sum(evaluation.counts.by_history.values())
    )
    assert 0 < evaluation.counts.without_click < evaluation.counts.tested
    expected_groups = set(QUICK_SETTINGS["blend"]["groups"]) - {"similar-lists"}
    assert set(evaluation.ablation["feed"]) == expected_groups


def add_conversions(events):
    """Return `events` with a conversion after every tenth read, every other without an article."""
    conversions = [
        Event(f"sale-{read.id}", "conversion", read.user_id, read.time, read.article_ids[: n % 2])
        for n, read in enumerate([event for event in events if event.is_read][::10])
    ]
    return sorted([*events, *conversions], key=event_sort_key)


def test_future_data_and_conversions_do_not_change_predictions(dataset, evaluation_run):
    _, original = evaluation_run
    clicked_request_ids = {event.request_id for event in dataset.test if event.type == "click"}
    impressions = [
        event
        for event in dataset.test
        if event.type == "impression" and event.request_id in clicked_request_ids
    ]
    pivot = impressions[len(impressions) // 2]
    events = [
        structs.replace(event, article_ids=pivot.article_ids[-1:], user_id=pivot.user_id)
        if event.time >= pivot.time and event.is_read
        else event
        for event in dataset.test
    ]
    articles = [
        structs.replace(article, title="Unheard of words")
        if article.effective_published_at > pivot.time
        else article
        for article in dataset.articles
    ]

    _, perturbed = run_evaluation(
        Dataset(articles, add_conversions(dataset.train), add_conversions(events))
    )

    assert perturbed[pivot.request_id] == original[pivot.request_id]
    assert perturbed[impressions[-1].request_id] != original[impressions[-1].request_id]


def test_training_log_excludes_test_period(dataset):
    split = TrainTestSplit.from_dataset(dataset)
    assert (
        max(article.effective_published_at for article in split.training_log.articles)
        < split.test_impressions[0].time
    )
    assert len(split.training_log.articles) < len(split.full_log.articles)
    assert split.training_log.end_time < split.test_impressions[0].time


def test_html_report_is_self_contained_with_charts_and_escaped_text(evaluation_run):
    html = render_html_report(evaluation_run[0])
    assert html.count("<section>") == 6
    assert "&lt;simulated&gt;" in html
    assert not any(markup in html for markup in ("src=", "href=", "<script"))


def test_evaluate_command_defaults_to_stored_log(tmp_path):
    settings = Settings(home=str(tmp_path)).with_overrides(QUICK_SETTINGS)
    open_store(settings).articles.put_many(get_newsroom().articles)
    open_store(settings).events.add_many(get_events())
    arguments = ["evaluate", "--models", "average", "--json", "--predictions", tmp_path / "p.jsonl"]

    result = CliRunner().invoke(
        main, list(map(str, arguments)), env=settings_to_environment(settings)
    )

    evaluation, lines = json.loads(result.stdout), (tmp_path / "p.jsonl").read_text().splitlines()
    prediction = json.loads(lines[0])
    impressions = {event.request_id: event for event in get_events() if event.type == "impression"}
    impression = impressions[prediction["impression_id"]]
    assert len(lines) == evaluation["counts"]["tested"]
    assert len(prediction["scores"]["average"]) == len(impression.article_ids)
    assert len(prediction["feeds"]["blend"]) == 10
    assert "Feed hit@10" in (tmp_path / "evaluation.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "too few clicks"), (["--models", "gpt"], "no model 'gpt'")]
)
def test_evaluate_command_reports_invalid_input(tmp_path, arguments, message):
    result = CliRunner().invoke(
        main, ["evaluate", *arguments], env={"NEWSSTAND_HOME": str(tmp_path)}
    )
    assert result.exit_code in (1, 2)
    assert message in result.stderr

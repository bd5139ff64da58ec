import json
from collections import Counter, defaultdict
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from indexer.factory import open_store
from newsstand.data.records import event_sort_key
from newsstand.data.schemas import ArticleInput, EventInput
from newsstand.errors import InvalidInputError, NotFoundError
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig, Page
from newsstand.simulator.text import TOPICS
from newsstand.timestamps import DAY, HOUR
from service.cli import main

END_TIME = 1_800_000_000.0
DEFAULT_CONFIG = NewsroomConfig(end=END_TIME, readers=1500, days=3)
SMALL_CONFIG = NewsroomConfig(end=END_TIME, readers=60, days=1)
TINY_COMMAND = ["simulate", "--readers", "20", "--articles-per-day", "30", "--days", "1"]


@pytest.fixture(scope="module")
def newsroom():
    return Newsroom(DEFAULT_CONFIG)


@pytest.fixture(scope="module")
def events(newsroom):
    return list(newsroom.events())


def iter_seen_items(events):
    """Yield (position, article id, clicked, the user's earlier reads) for each item seen."""
    clicks = {(event.request_id, event.article_ids[0]) for event in events if event.type == "click"}
    reads = defaultdict(tuple)
    for event in events:
        if event.is_read:
            reads[event.user_id] += event.article_ids
            continue
        for position, id in enumerate(event.article_ids):
            yield position, id, (event.request_id, id) in clicks, reads[event.user_id]


def compute_ctr_lift(events, condition):
    """Return the CTR of the items that satisfy `condition`, divided by the CTR of the others."""
    outcomes = {True: [], False: []}
    for position, id, clicked, reads in iter_seen_items(events):
        outcomes[bool(condition(position, id, reads))].append(clicked)
    return np.mean(outcomes[True]) / np.mean(outcomes[False])


def test_seed_determines_articles_and_events():
    newsroom, same_seed, other_seed = (
        Newsroom(SMALL_CONFIG),
        Newsroom(SMALL_CONFIG),
        Newsroom(replace(SMALL_CONFIG, seed=1)),
    )
    same_seed.published(END_TIME, END_TIME + 3 * DAY)
    assert newsroom.articles == same_seed.articles != other_seed.articles
    assert (
        list(newsroom.events())
        == list(newsroom.events())
        == list(same_seed.events())
        != list(other_seed.events())
    )


def test_event_log_is_sorted_and_consistent(newsroom, events):
    assert events == sorted(events, key=event_sort_key)
    assert len({event.id for event in events}) == len(events)
    assert DEFAULT_CONFIG.start <= events[0].time < events[-1].time < END_TIME
    published = {article.id: article.published_at for article in newsroom.articles}
    impressions = {}
    for event in events:
        assert all(published[id] <= event.time for id in event.article_ids)
        if event.type == "impression":
            assert len(set(event.article_ids)) == len(event.article_ids)
            impressions[event.request_id] = event
        else:
            assert event.dwell_seconds > 0
        if event.type == "click":
            assert event.user_id == impressions[event.request_id].user_id
            assert event.article_ids[0] in impressions[event.request_id].article_ids
    assert {event.type for event in events} == {"impression", "click", "view"}


def test_dataset_splits_log_by_time():
    newsroom = Newsroom(SMALL_CONFIG)
    dataset = newsroom.dataset(test_share=0.25)
    assert dataset.train + dataset.test == list(newsroom.events())
    assert dataset.train[-1].time < END_TIME - 6 * HOUR <= dataset.test[0].time


def test_entities_are_shared_only_within_a_story():
    newsroom = Newsroom(NewsroomConfig(end=END_TIME, articles_per_day=15_000, days=1))
    assert len(newsroom.articles) == 30_000
    stories = defaultdict(list)
    for article in newsroom.articles:
        stories[newsroom.story_of(article.id)].append(article)
        assert not set("{|}$") & set(article.title + article.summary + "".join(article.tags))
    locations = set()
    for duplicates in stories.values():
        (location,) = {(newsroom.topic_of(article.id), article.tags[1]) for article in duplicates}
        assert location not in locations
        locations.add(location)
        assert len({article.source for article in duplicates}) == len(duplicates)
        assert len({article.title for article in duplicates}) >= min(len(duplicates), 3)
    assert len(stories) / 30_000 == pytest.approx(1 - DEFAULT_CONFIG.retelling, abs=0.02)


def test_synonyms_increase_vocabulary_size():
    def get_title_vocabulary(synonyms):
        articles = Newsroom(replace(DEFAULT_CONFIG, synonyms=synonyms)).articles
        return {word for article in articles for word in article.title.split() if word.islower()}

    assert len(get_title_vocabulary(1)) > 1.5 * len(get_title_vocabulary(0))


def test_last_read_increases_ctr_of_next_topic(newsroom, events):
    next_topics = {topic.name: topic.next_topic for topic in TOPICS}

    def is_next_topic(_, id, reads):
        return reads and next_topics[newsroom.topic_of(reads[-1])] == newsroom.topic_of(id)

    assert compute_ctr_lift(events, is_next_topic) > 2
    assert (
        compute_ctr_lift(
            list(Newsroom(replace(DEFAULT_CONFIG, order_effects=0)).events()), is_next_topic
        )
        < 1.2
    )


def test_drift_reduces_interest_persistence(newsroom, events):
    def is_recent_topic(_, id, reads):
        return newsroom.topic_of(id) in map(newsroom.topic_of, reads[-10:])

    high_drift = Newsroom(replace(DEFAULT_CONFIG, drift=10, order_effects=0))
    assert compute_ctr_lift(events, is_recent_topic) > 1.5
    assert compute_ctr_lift(events, is_recent_topic) > 1.2 * compute_ctr_lift(
        list(high_drift.events()), is_recent_topic
    )


def test_duplicates_of_read_stories_have_low_ctr(newsroom, events):
    def is_duplicate_of_read(_, id, reads):
        return id not in reads and newsroom.story_of(id) in map(newsroom.story_of, reads[-20:])

    assert compute_ctr_lift(events, is_duplicate_of_read) < 0.3


def test_position_bias_increases_ctr_of_top_positions(events):
    def is_top_position(position, *_):
        return position < 3

    unbiased = list(Newsroom(replace(DEFAULT_CONFIG, position_bias=0)).events())
    assert compute_ctr_lift(events, is_top_position) > 1.4 * compute_ctr_lift(
        unbiased, is_top_position
    )


def test_activity_is_skewed(events):
    visit_counts = sorted(
        Counter(event.user_id for event in events if event.type == "impression").values()
    )
    assert sum(visit_counts[-DEFAULT_CONFIG.readers // 10 :]) > 0.35 * sum(visit_counts)


def test_closed_loop_continues_log_and_better_ranking_increases_engagement():
    def simulate_metrics(sign):
        newsroom = Newsroom(
            NewsroomConfig(end=END_TIME, readers=300, days=0.5, articles_per_day=100)
        )
        simulator = newsroom.audience()
        assert list(simulator.browse(END_TIME)) == list(newsroom.events())
        events, times = [], []
        for visits in simulator.visits(END_TIME + 3 * DAY):
            live_ids = [
                article.id for article in newsroom.published(visits[0].time - DAY, visits[0].time)
            ]
            pages = []
            for visit in visits:
                order = np.argsort(-sign * simulator.compute_click_logits(visit, live_ids))[:40]
                pages.append(
                    Page(visit, [live_ids[index] for index in order], f"page-{len(times)}")
                )
                times.append(visit.time)
            events += simulator.show(pages)
        assert times == sorted(times)
        assert all(END_TIME <= event.time < END_TIME + 3 * DAY for event in events)
        assert {id for event in events for id in event.article_ids} - {
            article.id for article in newsroom.articles
        }
        dwell_times = [event.dwell_seconds for event in events if event.type == "click"]
        scroll_depth = np.mean(
            [len(event.article_ids) for event in events if event.type == "impression"]
        )
        return np.array(
            [len(times), len(dwell_times) / len(times), np.mean(dwell_times), scroll_depth]
        )

    assert (simulate_metrics(1) / simulate_metrics(-1) > [1.1, 5, 1.2, 1.2]).all()


def test_invalid_pages_are_rejected_and_empty_pages_have_no_impression():
    simulator = Newsroom(SMALL_CONFIG).audience()
    visit = next(simulator.visits(END_TIME))[0]
    with pytest.raises(NotFoundError, match="not simulated"):
        simulator.show([Page(visit, ["unknown"], "a")])
    assert all(event.type == "view" for event in simulator.show([Page(visit, [], "a")]))
    with pytest.raises(InvalidInputError, match="at most one page"):
        simulator.show([Page(visit, [], "b")])


def test_simulation_runs_with_one_article_per_day():
    events = list(Newsroom(replace(SMALL_CONFIG, articles_per_day=1, days=4)).events())
    assert {len(event.article_ids) for event in events} == {1, 2}


def run_simulate(home, *arguments):
    return CliRunner().invoke(main, [*TINY_COMMAND, *arguments], env={"NEWSSTAND_HOME": str(home)})


def test_command_populates_empty_store_and_otherwise_requires_mix(tmp_path):
    assert "simulated" in run_simulate(tmp_path).output
    store = open_store(Settings(home=str(tmp_path)))
    initial_counts = store.count_records()
    assert initial_counts.articles == 60
    assert initial_counts.events > 20
    result = run_simulate(tmp_path)
    assert (result.exit_code, store.count_records()) == (1, initial_counts)
    assert "--mix" in result.output
    run_simulate(tmp_path, "--mix")
    assert store.count_records()[:2] == (2 * initial_counts.articles, 2 * initial_counts.events)


def test_command_writes_importable_files(tmp_path):
    home, directory = tmp_path / "home", tmp_path / "out"
    assert run_simulate(home, "--output", str(directory)).exit_code == 0
    for name, schema in [("articles.jsonl", ArticleInput), ("events.jsonl", EventInput)]:
        lines = (directory / name).read_text().splitlines()
        assert (
            len(
                {msgspec.convert(json.loads(line), schema).to_record(END_TIME).id for line in lines}
            )
            > 20
        )
    assert not home.exists()
    assert "already exists" in run_simulate(home, "--output", str(directory)).output


@pytest.mark.parametrize(("name", "value"), [("readers", "0"), ("days", "nan"), ("seed", "-1")])
def test_command_reports_out_of_range_option(tmp_path, name, value):
    result = run_simulate(tmp_path, f"--{name}", value)
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: {name}: expected a number")

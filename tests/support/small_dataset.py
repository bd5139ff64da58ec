"""A simulated dataset that trains very quickly, and assertions on its derived data."""

import time
from dataclasses import replace
from functools import cache
from itertools import count
from typing import get_args

import numpy as np

from indexer.repositories.identities import ingest_events
from indexer.repositories.model_registry import make_generation_id
from newsstand.catalogue import CandidatePool
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.pipeline.feed import build_feed
from newsstand.settings import Settings
from newsstand.settings.training import ModelName
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events, unpack_state
from service.cache.serving_cache import ServingCache
from workers.context import AppContext
from workers.jobs.activate import build_derived_data, publish_generation
from workers.jobs.process_changes import catch_up

MODEL_NAMES = get_args(ModelName)
SMALL_SETTINGS = {
    "encoder": {"static": "", "dimensions": 16, "epochs": 2},
    "reader": {"memory": 8, "epochs": 1},
    "feed": {"exploration": 0},
}

_click_counter = count()


@cache
def get_newsroom():
    return Newsroom(NewsroomConfig(readers=25, articles_per_day=30, days=3, end=time.time()))


@cache
def get_events():
    return list(get_newsroom().events())


def get_user_ids():
    return sorted({event.user_id for event in get_events() if event.is_read})


def get_latest_article_ids(article_count):
    return [article.id for article in get_newsroom().articles[-article_count:]]


@cache
def get_training_result(dimensions=16, model="gru", others=("bow",)):
    overrides = {
        "encoder": {"dimensions": dimensions},
        "reader": {"model": model, "others": others},
    }
    settings = Settings().with_overrides(SMALL_SETTINGS).with_overrides(overrides)
    return train(
        InteractionLog.from_events(get_newsroom().articles, get_events()),
        settings,
        TrainingOptions(),
    )


def build_generation(context, **model_options):
    """Add a ready generation without activating it. Return its id."""
    training_result = get_training_result(**model_options)
    generation = replace(training_result.generation, id=make_generation_id())
    context.model_registry.add(generation, training_result.report)
    build_derived_data(context, generation, training_result.encodings)
    return generation.id


def write_dataset(settings):
    context = AppContext(settings.with_overrides(SMALL_SETTINGS))
    context.store.articles.put_many(get_newsroom().articles)
    ingest_events(context.store, get_events())
    return context


def populate_store(settings, **model_options):
    context = write_dataset(settings)
    publish_generation(context, get_training_result(**model_options))
    return context


def make_article(id, template_index=0, **fields):
    """Return a new article with the text of the dataset's article at `template_index`."""
    template, now = get_newsroom().articles[template_index], time.time()
    text = {"title": template.title, "summary": template.summary, "category": template.category}
    return Article(id, **text | {"published_at": now - 1, "received_at": now} | fields)


def make_click(user_id, article_id, age_seconds=0.0, **fields):
    now = time.time()
    fields = {
        "id": f"click-{next(_click_counter):06}",
        "type": "click",
        "received_at": now,
    } | fields
    return Event(user_id=user_id, time=now - age_seconds, article_ids=(article_id,), **fields)


def run_pending_jobs(context):
    catch_up(context.store, context.model_registry.load_active())


def get_user_state(context, user_id):
    generation = context.model_registry.get_pointer().generation
    stored = context.store.users.load_states(generation, [user_id])[user_id]
    assert stored.pending_events == [], user_id
    return unpack_state(stored.state)


def assert_same_hidden_states(generation, actual, expected):
    assert actual.hidden_states.keys() == expected.hidden_states.keys()
    for name, hidden_state in expected.hidden_states.items():
        unpack = generation.user_models[name].unpack_state
        np.testing.assert_allclose(
            unpack(actual.hidden_states[name]), unpack(hidden_state), 1e-3, 1e-4
        )


def assert_equals_rebuild(context):
    """Assert that each stored vector and user state equals a rebuild from the source records."""
    store, generation = context.store, context.model_registry.load_active()
    articles = {article.id: article for article in store.articles.scan()}
    encodings = dict(
        zip(articles, generation.encode_articles(list(articles.values())), strict=True)
    )
    stored = store.generations.get_encodings(generation.id, articles)
    assert stored.keys() == encodings.keys()
    for id, encoding in encodings.items():
        np.testing.assert_allclose(stored[id].vector, encoding.vector, 1e-3, 1e-5, err_msg=id)
        assert stored[id].word_indices.tolist() == encoding.word_indices.tolist()

    histories = {}
    for event in store.events.scan():
        histories.setdefault(event.user_id, []).append(event)
    states = store.users.load_states(generation.id, histories)
    for user_id, history in histories.items():
        expected = UserState()
        apply_events(generation, [(expected, history)], articles, encodings)
        assert states[user_id].pending_events == [], user_id
        actual = unpack_state(states[user_id].state)
        assert actual.profile == unpack_state(expected.pack()).profile, user_id
        assert_same_hidden_states(generation, actual, expected)


def load_serving_cache(context):
    serving_cache = ServingCache(context.store, context.settings)
    serving_cache.update()
    assert not serving_cache.errors_by_step, serving_cache.errors_by_step
    return serving_cache


def get_feed(serving_cache, user_id, limit=10):
    """Return the article ids of the feed that `serving_cache` produces."""
    snapshot = serving_cache.snapshot
    generation = snapshot.generation
    stored = serving_cache.store.users.load_states(generation.id, [user_id]).get(user_id)
    user = UserContext(generation)
    if stored:
        user = UserContext.from_store(generation, stored.state, stored.pending_events)
    request = FeedRequest(snapshot.pool.now, limit, user_id, RankingPolicy(), set())
    page = build_feed(snapshot.pool, user, request, snapshot.retrieve)
    return [snapshot.catalogue.articles[row].id for row, _ in page.items]


def assert_same_feeds(first_context, second_context, user_ids=None):
    user_ids = user_ids or get_user_ids()
    caches = load_serving_cache(first_context), load_serving_cache(second_context)
    caches[1].snapshot.pool = CandidatePool.from_catalogue(
        caches[1].snapshot.catalogue, caches[0].snapshot.pool.now
    )
    feeds = [
        {user_id: get_feed(serving_cache, user_id) for user_id in user_ids}
        for serving_cache in caches
    ]
    assert feeds[0] == feeds[1]
    assert len(set(map(tuple, feeds[0].values()))) > len(user_ids) / 2
